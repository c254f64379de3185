"""Turns the indexes that dependency files name into a build of torch, or an alias."""

import re
from functools import cache
from hashlib import sha256

lazy from packageurl.contrib.purl2url import get_repo_url

from imagebuilder.credentials import is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.sources import TORCH_FAMILY, pytorch_index, source_named

_URL = re.compile(
    r"(?P<scheme>https?://)(?P<login>[^/]*@)?(?P<host>[\w.\[\]:${}-]+)(?P<path>[/?][!-~]*)?", re.IGNORECASE
)
_TORCH = re.compile(
    r"(?P<folder>.*?)/(whl|pytorch-wheels)"
    r"(/(?P<build>(nightly|test)(/[\w.]+)?|cu\d+|cpu|xpu|rocm[\d.]+))?(/torch_(stable|nightly)\.html|/torch)?"
)
_LONGEST_ALIAS = 40


def use_index(
    needs: Needs, url: str, name: str = "", *, beside_pypi: bool = False, needs_login: bool = False
) -> str:
    """The alias under which packages are sought there; empty if PyPI has the same ones."""
    if variable := re.fullmatch(r"\$\{(\w+)\}", url):
        return _add(needs, _slug(variable[1]), "")
    if not (parts := _URL.fullmatch(url)):  # never quoted: it may hold a token
        fix = "Give an http or https URL. Name a wheel on this machine by its path, as a requirement."
        raise BadInput("this is not the URL of an index", fix)
    host, path = parts["host"].lower(), (parts["path"] or "").rstrip("/")
    if is_pypis(url):
        return ""
    if is_pytorchs(url):
        torch = _TORCH.fullmatch(path)
        assert torch
        if build := torch["build"] or "":
            needs.wish_torch_build(build, needed=not beside_pypi)
        return pytorch_index(build).alias if build.startswith("cu") else ""
    address = parts["scheme"].lower() + host + path
    if address in needs.aliases:
        return needs.aliases[address]
    alias = _slug(name)
    if not alias or not source_named(alias).is_private:
        alias = _alias_for(host, address)
    needs.aliases[address] = alias
    # Without its login, an index may say that it has no such package, and a public namesake would be taken.
    is_open = not (needs_login or parts["login"] or "${" in address or is_secret_variable("", address))
    return _add(needs, alias, address if is_open else "")


def tie_to_index(needs: Needs, package: str, alias: str) -> None:
    """The cell says where torch and its own dependencies come from."""
    if alias and package not in (*TORCH_FAMILY, "triton"):
        needs.pip_sources[package] = alias


def alias_of_host(url: str) -> str:
    """For an index whose URL only the site can give."""
    host = parts["host"].lower() if (parts := _URL.fullmatch(url)) else "local"
    return _alias_for(host, host)


def is_pypis(url: str) -> bool:
    return bool((parts := _URL.fullmatch(url)) and parts["host"].lower() == _pypi_host())


def is_pytorchs(url: str) -> bool:
    """Or a mirror of it. Other projects copy its shape, under their own name."""
    parts = _URL.fullmatch(url)
    if not parts or not (torch := _TORCH.fullmatch((parts["path"] or "").rstrip("/"))):
        return False
    is_bare = torch["build"] and not torch["folder"] and "flashinfer" not in parts["host"]
    return bool(is_bare) or "torch" in parts["host"] + torch[0]


def _add(needs: Needs, alias: str, url: str) -> str:
    if needs.indexes.setdefault(alias, url) != url:
        raise BadInput(f"another of the stack's files has a different index named {alias}", "Rename one.")
    return alias


def _alias_for(host: str, address: str) -> str:
    return f"{_slug(host)[: _LONGEST_ALIAS - 7].rstrip('-')}-{sha256(address.encode()).hexdigest()[:6]}"


def _slug(text: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()[:_LONGEST_ALIAS]))


@cache
def _pypi_host() -> str:
    return str(get_repo_url("pkg:pypi/pip")).split("/")[2]  # type: ignore[no-untyped-call]
