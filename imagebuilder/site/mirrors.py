"""Where this site gets its packages. Logins are moved out of the URLs, so that no tool can print them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote, urlsplit

lazy from rattler import Channel, ChannelConfig

from imagebuilder.errors import BadInput
from imagebuilder.site.settings import PREFIX, Settings
from imagebuilder.spec.sources import PYPI, Source

GITHUB = "https://github.com"
SHORTEST_SECRET = 6

type Login = tuple[str, str]


def without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url).rstrip("/")


def channel(name_or_url: str) -> Channel:
    return Channel(name_or_url, ChannelConfig(root_dir="/"))  # the default, our folder, may not be UTF-8


@dataclass(frozen=True)
class Site:
    settings: Settings

    def with_indexes(self, indexes: Mapping[str, str]) -> Site:
        """Those that a stack's files name. The site's own URL for the alias, or login for the URL, wins."""
        given = self.settings.indexes
        own = {without_login(url): url for url in (self.settings.pip_index, *given.values()) if url}
        named = {alias: own.get(url, url) for alias, url in indexes.items() if url and alias not in given}
        return Site(self.settings.model_copy(update={"indexes": given | named}))

    def index(self, source: Source) -> str | None:
        """Its URL here. None is uv's own default, the public index."""
        url = self._index_as_given(source)
        return url and without_login(url)

    def _index_as_given(self, source: Source) -> str | None:
        if source == PYPI:
            return self.settings.pip_index
        for alias, url in self.settings.indexes.items():
            if Source(alias).variable == source.variable:
                return url
        if source.is_private:
            raise BadInput(
                f"The index '{source.alias}' has no URL on this machine.",
                f"Run `imagebuilder setup --index {source.alias}=URL`, or set {PREFIX}{source.variable}.",
            )
        return f"{getattr(self.settings, source.setting) or source.public_url}{source.subfolder}"

    @property
    def conda_channel(self) -> str:
        return without_login(self.settings.conda_mirror or channel("conda-forge").base_url)

    @property
    def github(self) -> str:
        return without_login(self.settings.github_mirror or GITHUB)

    @property
    def mirrors(self) -> dict[str, str]:
        """Every URL that this site has set, as given."""
        names = ("pip_index", "pytorch_index", "conda_mirror", "apt_mirror", "github_mirror")
        urls = {name: getattr(self.settings, name) for name in names}
        urls |= {f"index {alias}": url for alias, url in self.settings.indexes.items()}
        urls |= {f"mirror of {place}": url for place, url in self.settings.source_mirrors.items()}
        return {name: url for name, url in urls.items() if url}

    @property
    def proxies(self) -> dict[str, str]:
        values = {name: getattr(self.settings, name) for name in ("http_proxy", "https_proxy", "no_proxy")}
        return {spelt: value for name, value in values.items() if value for spelt in (name, name.upper())}

    def login(self, source: Source, url: str) -> Login | None:
        """The login in that index's own URL, if `url` is on the same host."""
        index = self._index_as_given(source) or ""
        return login_in(index) if urlsplit(index).hostname == urlsplit(url).hostname else None

    @property
    def netrc(self) -> str:
        """The logins as uv, curl, git, apt, requests and rattler all read them."""
        return self.netrc_favouring(self.settings.pip_index)

    def netrc_favouring(self, url: str | None) -> str:
        """A netrc has one login for each host. Only apt also reads paths, and takes the first that fits."""
        # The logins for sources stay on this machine.
        urls = [each for name, each in self.mirrors.items() if not name.startswith("mirror of ")]
        logins = {urlsplit(each).hostname: each for each in (*urls, url or "") if login_in(each)}
        apt = self.settings.apt_mirror or ""
        return _netrc_line(without_login(apt), apt) + "".join(
            _netrc_line(host or "", each) for host, each in logins.items()
        )

    def logins_by_variable(self, sources: Iterable[Source]) -> str:
        """More lines for a build's netrc, from which dockerfiles/build/fetch/netrc-for picks."""
        urls = {source.variable: self._index_as_given(source) for source in sources}
        urls |= {"CONDA_CHANNEL": self.settings.conda_mirror, "GITHUB": self.settings.github_mirror}
        return "".join(_netrc_line(variable, url or "") for variable, url in urls.items())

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
        with_logins = (url for url in (self.mirrors | self.proxies).values() if "@" in url)
        parts = (urlsplit(url if "://" in url else f"//{url}") for url in with_logins)
        given = {url.password or url.username or "" for url in parts}
        spellings = {text for text in (*given, *map(unquote, given)) if len(text) >= SHORTEST_SECRET}
        return sorted(spellings, key=len, reverse=True)


def login_in(url: str) -> Login | None:
    parts = urlsplit(url)
    return (unquote(parts.username), unquote(parts.password or "")) if parts.username else None


def _netrc_line(machine: str, url: str) -> str:
    if not (login := login_in(url)):
        return ""
    user, password = (
        text if re.fullmatch(r'[^\s"\\]+', text) else '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'
        for text in login
    )
    return f"machine {machine} login {user} password {password}\n"
