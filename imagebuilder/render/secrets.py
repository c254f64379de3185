"""The variables that dockerfiles/build/site/with-site reads: public defaults, and this site's secret."""

import re
import shlex
from collections.abc import Mapping

from imagebuilder.lock.lockfile import Lock
from imagebuilder.site.mirrors import Site, without_login
from imagebuilder.site.settings import Settings
from imagebuilder.spec.sources import PYPI, PYTORCH_INDEX, source_named

LIKE_A_LOGIN = re.compile(r"[@?]|://[^/]*/.*[^/]{16}")


def public_sources() -> str:
    public = Site(Settings())
    return _script(
        {"CONDA_CHANNEL": public.conda_channel, "GITHUB": public.github, "PYTORCH_INDEX": PYTORCH_INDEX}
    )


def site_secret(site: Site, lock: Lock) -> str:
    return _script(_variables(site, lock))


def may_hold_a_login(site: Site, lock: Lock) -> bool:
    """Some mirrors carry a token in their path, so any long part of one counts."""
    variables = _variables(site, lock)
    return bool(variables["SITE_LOGINS"]) or any(
        LIKE_A_LOGIN.search(text or "") for text in variables.values()
    )


def _variables(site: Site, lock: Lock) -> dict[str, str | None]:
    sources = sorted(
        {PYPI, *(source_named(pin.source) for pin in lock.packages.wheels + lock.packages.build)}
    )
    return {
        **{source.variable: site.index(source) for source in sources},
        **site.proxies,
        "CONDA_CHANNEL": site.conda_channel,
        "GITHUB": site.github,
        "APT_MIRROR": site.settings.apt_mirror and without_login(site.settings.apt_mirror),
        "SITE_LOGINS": site.netrc + site.logins_by_variable(sources),
    }


def _script(variables: Mapping[str, str | None]) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items() if value)
