"""Reads what a source archive needs, and which ops DeepSpeed has, without running any of its code."""

import hashlib
import io
import re
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from email.parser import HeaderParser

from imagebuilder.errors import NotReady
from imagebuilder.lock.listing import opened
from imagebuilder.lock.shared import shared
from imagebuilder.lock.wheels import Found

WANTED = re.compile(
    r"[^/]+/(PKG-INFO|pyproject\.toml|setup\.py|[^/]+\.egg-info/requires\.txt|op_builder/(cpu/)?\w+\.py)"
)
OP_NAME = re.compile(r"""^    NAME = ["'](\w+)["']""", re.MULTILINE)

DEFAULT_BUILD_SYSTEM = {
    "requires": ("setuptools", "wheel"),
    "build-backend": "setuptools.build_meta:__legacy__",
}


@dataclass(frozen=True)
class Archive:
    requires: tuple[str, ...]
    build_requires: tuple[str, ...]
    backend: str
    ops: tuple[str, ...]
    setup: str  # the text of setup.py


def read_archive(found: Found) -> Archive:
    return shared(("archive", found.pin.sha256), lambda: _read(found))


def _read(found: Found) -> Archive:
    files = _metadata_files(_download(found), found.pin.build)
    requires = HeaderParser().parsestr(files.get("PKG-INFO", "")).get_all("Requires-Dist")
    if requires is None:  # older setuptools wrote them only here, with the extras after the first "["
        listing = next((text for name, text in files.items() if name.endswith("requires.txt")), "")
        requires = re.split(r"(?m)^\[", listing)[0].split()
    system = DEFAULT_BUILD_SYSTEM | tomllib.loads(files.get("pyproject.toml", "")).get("build-system", {})
    ops = {op for name, text in files.items() if name.endswith(".py") for op in OP_NAME.findall(text)}
    return Archive(
        requires=tuple(requires),
        build_requires=tuple(system["requires"]),
        backend=system["build-backend"],
        ops=tuple(sorted(ops)),
        setup=files.get("setup.py", ""),
    )


def _download(found: Found) -> bytes:
    with opened(found.source, found.url, found.login) as response:
        response.raise_for_status()
        content = response.content
    if hashlib.sha256(content).hexdigest() != found.pin.sha256:
        what = f"The source of {found.pin.name} {found.pin.version}"
        raise NotReady(f"{what} does not have the hash that its index lists.", "Check the mirror.")
    return content


def _metadata_files(content: bytes, kind: str) -> dict[str, str]:
    if kind == "zip":
        with zipfile.ZipFile(io.BytesIO(content)) as zipped:
            files = {name: zipped.read(name) for name in zipped.namelist() if WANTED.fullmatch(name)}
    else:
        with tarfile.open(fileobj=io.BytesIO(content)) as tar:
            files = {
                member.name: file.read()
                for member in tar
                if WANTED.fullmatch(member.name) and (file := tar.extractfile(member))
            }
    return {name.partition("/")[2]: data.decode(errors="replace") for name, data in files.items()}
