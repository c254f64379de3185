"""Where this site finds a repository or a file that a stack names, and with which login."""

import os
import re
from urllib.parse import quote, urlsplit

from imagebuilder.errors import BadInput
from imagebuilder.site.mirrors import Login, Site, login_in, without_login
from imagebuilder.spec.direct import Direct

# The login is in variables, so that no command line or file holds it.
HELPER = '!f() {{ printf "username=%s\\npassword=%s\\n" "$LOGIN_{0}_USER" "$LOGIN_{0}_PASSWORD"; }}; f'


def download_address(direct: Direct, site: Site) -> tuple[str, Login | None]:
    rest = direct.address.partition("://")[2]
    for place, url in _mirrors(site):
        if rest.startswith(f"{place}/"):
            return without_login(url) + rest.removeprefix(place), login_in(url)
    return direct.address, login_in(_with_own_login(direct))


def git_variables(direct: Direct, site: Site, settings: list[tuple[str, str]]) -> dict[str, str]:
    """They give git these settings, the mirrors and the logins, for submodules too."""
    settings = list(settings)
    variables: dict[str, str] = {}
    for place, url in _mirrors(site):
        host, _, path = f"{place}/".partition("/")
        starts = [f"{start}{place}/" for start in ("https://", "http://", "git://", "ssh://git@")]
        settings += [
            (f"url.{without_login(url)}/.insteadOf", each) for each in (*starts, f"git@{host}:{path}")
        ]
    urls = [url for _, url in _mirrors(site)] + [_with_own_login(direct)]
    logins = [(without_login(url), login) for url in urls if (login := login_in(url))]
    for number, (url, (user, password)) in enumerate(reversed(logins)):
        # An empty helper drops those before it, among them the user's own, which would store the login.
        settings += [(f"credential.{url}.helper", ""), (f"credential.{url}.helper", HELPER.format(number))]
        variables |= {f"LOGIN_{number}_USER": user, f"LOGIN_{number}_PASSWORD": password}
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings, first):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables | {"GIT_CONFIG_COUNT": str(first + len(settings))}


def _mirrors(site: Site) -> list[tuple[str, str]]:
    """The most particular first."""
    github = {"github.com": site.settings.github_mirror} if site.settings.github_mirror else {}
    return sorted((github | site.settings.source_mirrors).items(), key=lambda item: -len(item[0]))


def _with_own_login(direct: Direct) -> str:
    """The address's host, with the login that its variables give. Empty if it names none."""

    def value(variable: re.Match[str]) -> str:
        if not os.environ.get(variable[1]):
            raise BadInput(f"{direct.title}: its address needs the variable {variable[1]}.", "Export it.")
        return quote(os.environ[variable[1]], safe="")

    if not direct.login:
        return ""
    url = urlsplit(direct.address)
    return f"{url.scheme}://{re.sub(r'\$\{(\w+)\}', value, direct.login)}@{url.netloc}"
