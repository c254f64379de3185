"""Where this site gets its packages. Logins are moved out of the URLs, so that no tool can print them."""

import re
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote, urlsplit

from imagebuilder.errors import BadInput
from imagebuilder.spec.settings import PREFIX, Settings

PYPI = "pypi"
PYTORCH_INDEX = "https://download.pytorch.org/whl"
GITHUB = "https://github.com"
SHORTEST_SECRET = 6


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url).rstrip("/")


def index_variable(source: str) -> str:
    return "INDEX_" + re.sub(r"[^A-Z0-9]", "_", source.upper())


@dataclass(frozen=True)
class Site:
    settings: Settings

    def index(self, source: str) -> str | None:
        """The URL behind a lock's source alias. None is uv's own default, the public index."""
        if source == PYPI:
            return self.settings.pip_index and without_login(self.settings.pip_index)
        for alias, url in self.settings.indexes.items():
            if index_variable(alias) == index_variable(source):
                return without_login(url)
        if source.startswith("pytorch-"):
            root = without_login(self.settings.pytorch_index or PYTORCH_INDEX)
            return f"{root}/{source.removeprefix('pytorch-')}"
        raise BadInput(
            f"The index '{source}' has no URL on this machine.",
            f"Run `imagebuilder setup --index {source}=URL`, or set {PREFIX}{index_variable(source)}.",
        )

    @property
    def conda_channel(self) -> str:
        from rattler import Channel

        return without_login(self.settings.conda_mirror or Channel("conda-forge").base_url)

    @property
    def github(self) -> str:
        return without_login(self.settings.github_mirror or GITHUB)

    @property
    def mirrors(self) -> dict[str, str]:
        """Every URL that this site has set, as given."""
        names = ("pip_index", "pytorch_index", "conda_mirror", "apt_mirror", "github_mirror")
        urls = {name: getattr(self.settings, name) for name in names}
        urls |= {f"index {alias}": url for alias, url in self.settings.indexes.items()}
        return {name: url for name, url in urls.items() if url}

    @property
    def proxies(self) -> dict[str, str]:
        values = {name: getattr(self.settings, name) for name in ("http_proxy", "https_proxy", "no_proxy")}
        return {spelt: value for name, value in values.items() if value for spelt in (name, name.upper())}

    @property
    def logins(self) -> dict[str, tuple[str, str]]:
        return {
            url.hostname: (unquote(url.username), unquote(url.password or ""))
            for url in map(urlsplit, self.mirrors.values())
            if url.hostname and url.username
        }

    @property
    def netrc(self) -> str:
        """The logins as uv, curl, git, apt, requests and rattler all read them."""

        def token(text: str) -> str:
            plain = re.fullmatch(r'[^\s"\\]+', text)
            return text if plain else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'

        return "".join(
            f"machine {host} login {token(user)} password {token(password)}\n"
            for host, (user, password) in self.logins.items()
        )

    def redact(self, text: str) -> str:
        """Mirrors are named, not spelt out: some carry their token in the path."""
        for name, url in sorted(self.mirrors.items(), key=lambda item: -len(item[1])):
            text = text.replace(without_login(url), f"<{name}>")
        for secret in self._secrets:
            text = text.replace(secret, "<secret>")
        return re.sub(r"(?<=://)[^/\s]*@", "", text)

    @cached_property
    def _secrets(self) -> list[str]:
        """Passwords, and tokens in a user's place. Taking out a very short one would garble other words."""
        urls = (
            urlsplit(url if "://" in url else f"//{url}")
            for url in (self.mirrors | self.proxies).values()
            if "@" in url
        )
        given = {url.password or url.username or "" for url in urls}
        spellings = {
            spelt for secret in given for spelt in (secret, unquote(secret)) if len(spelt) >= SHORTEST_SECRET
        }
        return sorted(spellings, key=len, reverse=True)
