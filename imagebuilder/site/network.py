"""Gives uv, rattler, requests and git the site's CA, proxies and logins, and gets programs through them."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
lazy import asyncio

lazy import rattler
lazy from rattler.exceptions import FetchRepoDataError, GatewayError, InstallerError, SolverError
lazy from rattler.networking import AuthenticationMiddleware, RetryMiddleware

from imagebuilder.errors import NotReady
from imagebuilder.paths import Cached, cache_folder
from imagebuilder.site.mirrors import Site, channel
from imagebuilder.temporary import scratch_folder


@contextmanager
def site_network(site: Site, favoured: str | None = None) -> Iterator[None]:
    """All four read these variables; rattler reads nothing else.

    Of several logins for one host they get that of the favoured URL, or else of the conda mirror.
    """
    with ExitStack() as stack:
        stack.callback(_restore, dict(os.environ))
        os.environ.update(site.proxies)
        if bundle := site.settings.ca_bundle:
            os.environ.update(SSL_CERT_FILE=bundle, REQUESTS_CA_BUNDLE=bundle, GIT_SSL_CAINFO=bundle)
        if site.netrc:
            netrc = stack.enter_context(scratch_folder()) / ".netrc"
            netrc.write_text(site.netrc_favouring(favoured or site.settings.conda_mirror), encoding="utf-8")
            os.environ["NETRC"] = str(netrc)
        yield


def _restore(variables: dict[str, str]) -> None:
    """Without emptying it first, since another thread may be starting a program."""
    os.environ.update(variables)
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]


def conda_access() -> tuple[rattler.Client, rattler.Gateway]:
    """Call it within `site_network`."""
    client = rattler.Client([RetryMiddleware(), AuthenticationMiddleware()], timeout=120)
    return client, rattler.Gateway(Cached.CONDA_INDEX.folder, client=client)


def conda_program(name: str, site: Site, versions: str = "*") -> Path:
    """From conda-forge's package of that name, in the user's cache. Only the first call needs the network."""
    spec = f"{name} {versions}"
    prefix = cache_folder() / "programs" / f"{name}-{hashlib.sha256(spec.encode()).hexdigest()[:8]}"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            try:
                with site_network(site):
                    asyncio.run(_install(spec, prefix, site))
            except (FetchRepoDataError, GatewayError, InstallerError, SolverError) as error:
                raise NotReady(
                    f"{name} cannot be installed from conda-forge: {site.redact(str(error)).strip()}",
                    f"Put {spec.removesuffix(' *')} on PATH, or check the network and --conda-mirror.",
                ) from None
            (prefix / ".complete").touch()
    return prefix / "bin" / name


async def _install(spec: str, prefix: Path, site: Site) -> None:
    client, gateway = conda_access()
    here = rattler.VirtualPackage.detect()
    records = await rattler.solve([channel(site.conda_channel)], [spec], gateway, virtual_packages=here)
    await rattler.install(records, prefix, prefix.parent / "packages", show_progress=False, client=client)
