"""Site settings: facts about this machine, from flags, then variables, then the user's settings file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlsplit

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from imagebuilder.errors import BadInput
from imagebuilder.outputs import write_atomically
from imagebuilder.paths import config_folder
from imagebuilder.spec.accelerators import SLIM_BASE
from imagebuilder.spec.cell import BASE_NAMES
from imagebuilder.spec.yamlfile import read_model

PREFIX = "IMAGEBUILDER_"
TABLES = ("indexes", "source_mirrors")
USUAL_VARIABLES = {
    "ca_bundle": ("SSL_CERT_FILE",),
    "pip_index": ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"),
    "http_proxy": ("http_proxy", "HTTP_PROXY"),
    "https_proxy": ("https_proxy", "HTTPS_PROXY"),
    "no_proxy": ("no_proxy", "NO_PROXY"),
}
# The shortest login that leaves a host: a password may hold / and @, and a path may hold @.
_URL = re.compile(
    r"(?P<scheme>\w+://)?(?:(?P<login>.*?)@)??(?P<host>[\w.-]+|\[[0-9a-fA-F:.]+\])(?P<rest>(?::\d+)?(?:/\S*)?)"
)


def _url(text: str) -> str:
    if not re.match(r"(https?|git)://", text):
        raise ValueError("must be a URL that starts with http:// or https://")
    return _with_encoded_login(text).rstrip("/")


def _proxy(text: str) -> str:
    return _with_encoded_login(text) if "@" in text else text


def _with_encoded_login(text: str) -> str:
    """People paste a password as it is, which no tool would read as they mean it."""
    if not (url := _URL.fullmatch(text)):
        raise ValueError("must be a URL such as https://user:password@host:port/path")
    if "@" in url["rest"] and "." not in url["host"] and url["host"] != "localhost":
        raise ValueError("has a login whose end is unclear; in the password, write / as %2F and @ as %40")
    login = quote(url["login"], safe="%:!$&'()*+,;=") + "@" if url["login"] else ""
    encoded = f"{url['scheme'] or ''}{login}{url['host']}{url['rest']}"
    try:
        _ = urlsplit(f"//{url['host']}{url['rest']}").port
    except ValueError:
        raise ValueError("has no valid host and port") from None
    return encoded


def _alias(text: str) -> str:
    if re.search("[/@]", text):
        raise ValueError("takes a short alias for each URL, as in `internal: https://host/simple`")
    return text


def _place(text: str) -> str:
    place = re.sub(r"^https?://", "", text).rstrip("/")
    if not re.fullmatch(r"\w[\w.-]*(:\d+)?(/[\w.~-]+)*", place):
        raise ValueError("takes HOST[/PATH]=URL for each place, with any login in the URL")
    return place


def _registry(text: str) -> str:
    registry = re.sub(r"^https?://", "", text).rstrip("/")
    if not re.fullmatch(r"[a-z0-9][\w.-]*(:\d+)?(/[\w.-]+)*", registry):
        raise ValueError("must be HOST[:PORT][/PATH]; use `docker login` for its password")
    return registry


Url = Annotated[str, AfterValidator(_url)]
Proxy = Annotated[str, AfterValidator(_proxy)]
Registry = Annotated[str, AfterValidator(_registry)]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    engine: Literal["docker", "podman"] | None = None  # else the one that is installed
    builder: str | None = None  # several have commas between them
    base: Literal[BASE_NAMES] = BASE_NAMES[0]  # type: ignore[valid-type]
    local_os: Literal["debian12"] | None = None  # set when `setup` made the slim base's OS image itself
    build_network: Literal["default", "host"] | None = None
    compression: Literal["zstd", "gzip"] = "zstd"
    ca_bundle: str | None = None
    http_proxy: Proxy | None = None
    https_proxy: Proxy | None = None
    no_proxy: str | None = None
    registry_mirror: Registry | None = None
    gaudi_mirror: Registry | None = None
    pip_index: Url | None = None
    pytorch_index: Url | None = None
    indexes: dict[Annotated[str, AfterValidator(_alias)], Url] = {}
    conda_mirror: Url | None = None
    apt_mirror: Url | None = None
    github_mirror: Url | None = None
    source_mirrors: dict[Annotated[str, AfterValidator(_place)], Url] = {}

    @property
    def builders(self) -> list[str | None]:
        """The first makes the image, and all of them compile. None is the engine's own."""
        return list(dict.fromkeys((self.builder or "").replace(",", " ").split())) or [None]

    @property
    def real_os(self) -> str | None:
        """The OS that builds use in place of the cell's, if any."""
        return self.local_os if self.base == SLIM_BASE.name else None


def settings_file() -> Path:
    return config_folder() / "settings.yaml"


def saved_settings() -> dict[str, Any]:
    path = settings_file()
    return read_model(path, Settings).model_dump(exclude_unset=True) if path.exists() else {}


def load_settings(flags: Mapping[str, Any] | None = None) -> Settings:
    usual = {
        name: os.environ[variable]
        for name, variables in USUAL_VARIABLES.items()
        for variable in reversed(variables)
        if os.environ.get(variable)
    }
    saved = saved_settings()
    names = Settings.model_fields.keys() - set(TABLES)
    own = {name: value for name in names if (value := os.environ.get(PREFIX + name.upper()))}
    from_variables = {
        variable.removeprefix(PREFIX + "INDEX_").lower().replace("_", "-"): url
        for variable, url in os.environ.items()
        if variable.startswith(PREFIX + "INDEX_")
    }
    pairs = (pair.partition("=") for pair in os.environ.get(PREFIX + "SOURCE_MIRRORS", "").split())
    tables = {"indexes": from_variables, "source_mirrors": {place: url for place, _, url in pairs}}
    given = {name: value for name, value in (flags or {}).items() if value is not None}
    try:
        settings = Settings(**_layered(usual, saved, own, tables, given))
    except ValidationError as invalid:
        error = invalid.errors()[0]  # its input is left out: it may hold a password
        name = str(error["loc"][0])
        raise BadInput(
            f"The setting {name} is wrong: {error['msg'].removeprefix('Value error, ')}.",
            f"Correct its flag or {PREFIX}{name.upper()}.",
        ) from None
    if settings.ca_bundle and not Path(settings.ca_bundle).is_file():
        raise BadInput(
            f"The CA bundle {settings.ca_bundle} is not a file.",
            f"Correct --ca-bundle, SSL_CERT_FILE, or ca_bundle in {settings_file()}.",
        )
    return settings


def save_settings(changes: Mapping[str, Any]) -> None:
    """Keeps what else the file holds; None or empty text removes a setting."""
    header = "# imagebuilder's site settings. `imagebuilder setup` rewrites this file.\n"
    write_atomically(
        settings_file(), header + yaml.safe_dump(_layered(saved_settings(), changes)), mode=0o600
    )


def _layered(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win, index by index too. An empty value takes a setting back to its default."""
    values = {name: value for layer in layers for name, value in layer.items()}
    for table in TABLES:
        urls = {key: url for layer in layers for key, url in (layer.get(table) or {}).items()}
        values[table] = {key: url for key, url in urls.items() if url}
    return {name: value for name, value in values.items() if value}
