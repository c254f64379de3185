"""A lock: what was asked for, and every package that answers it. It holds no URL."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import tomli_w

from imagebuilder.errors import BadInput, require_known_format
from imagebuilder.outputs import write_atomically
from imagebuilder.spec.accelerators import GAUDI, NVIDIA, Accelerator
from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.packages import pip_name_of

FORMAT = 2
SINCE_FORMAT_2 = ("overrides", "indexes", "direct", "recipes")  # a request without them stays format 1
HEADER = "# Written by `imagebuilder lock`. Each line: name, version, build, SHA-256, source, bytes.\n"
PIN_LINE = re.compile(r"\w[\w.-]* \w[\w.!+-]* [\w.+-]+ [0-9a-f]{64} \w[\w./-]* \d+")


@dataclass(frozen=True)
class Request:
    python: str
    cuda: str = ""  # major.minor of the slim base's toolkit, where conda-forge has one
    cudnn: str = ""  # for a toolkit with no torch beside it
    fork_ref: str = ""  # on Gaudi, where Python and torch are the vendor's
    vendor_torch: str = ""
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    sources: dict[str, str] = field(default_factory=dict)
    ops: tuple[str, ...] = ()  # only those that need packages of their own
    indexes: tuple[str, ...] = ()  # the aliases of those that dependency files name
    direct: tuple[str, ...] = ()  # as lock/fingerprints.py tells them apart
    recipes: tuple[str, ...] = ()
    # It has the addresses and recipes themselves, which no lock holds.
    stack: Stack | None = field(default=None, compare=False, repr=False)
    versions: Combination | None = field(default=None, compare=False, repr=False)  # for a setup.py to see

    @property
    def asked(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("stack", "versions")}

    @property
    def accelerator(self) -> Accelerator:
        """Format 1 has no key for it."""
        return GAUDI if self.fork_ref else NVIDIA

    def wants(self, name: str) -> str:
        """The requirement for that package, or empty text."""
        return next((each for each in self.pip if pip_name_of(each) == name), "")


@dataclass(frozen=True, order=True)
class Pin:
    name: str
    version: str = ""
    build: str = ""  # the rest of the file's name: "py3-none-any.whl", "tar.gz", "h12_0.conda"
    sha256: str = ""
    source: str = ""  # an alias: "pypi", "pytorch-cu126", "conda-forge/noarch"; or "git", "url", "path"
    size: int = 0

    @property
    def is_wheel(self) -> bool:
        return self.build.endswith(".whl")

    @property
    def conda_path(self) -> str:
        return f"{self.source.partition('/')[2]}/{self.name}-{self.version}-{self.build}"

    @property
    def conda_build(self) -> str:
        return self.build.removesuffix(".conda").removesuffix(".tar.bz2")


type Solve = Callable[[Sequence[str]], tuple[Pin, ...]]  # from conda's specs to their packages


@dataclass(frozen=True)
class Packages:
    tools: tuple[Pin, ...] = ()  # micromamba and uv, for the build only
    conda: tuple[Pin, ...] = ()  # /opt/conda
    python: tuple[Pin, ...] = ()  # conda packages in /opt/env
    toolkit: tuple[Pin, ...] = ()  # the slim base's nvcc
    cutlass: tuple[Pin, ...] = ()  # headers, for the build only
    wheels: tuple[Pin, ...] = ()  # and source archives
    build: tuple[Pin, ...] = ()  # wheels that compiling those archives needs
    direct: tuple[Pin, ...] = ()  # from no index; a repository's `build` is its commit, a folder's "folder"


@dataclass(frozen=True)
class Project:
    """The rest of what is known of a package from no index."""

    address: str  # its fingerprint
    backend: str = ""  # a wheel has none
    backend_path: tuple[str, ...] = ()
    subdirectory: str = ""
    editable: bool = False
    extension: bool = False  # compiled against torch, here or before
    build: tuple[Pin, ...] = ()  # its own, so that it changes nothing that others are compiled with


@dataclass(frozen=True)
class Lock:
    request: Request
    packages: Packages
    backends: Mapping[str, str] = frozendict()  # source archive -> its build backend
    deepspeed_ops: tuple[str, ...] = ()  # the ops that this release's source defines
    fork_commit: str = ""  # empty if Habana's repository could not be reached
    extensions: tuple[str, ...] = ()  # source archives that compile against torch, named as such or not
    projects: Mapping[str, Project] = frozendict()  # for each of `packages.direct`


def write_lock(path: Path, lock: Lock) -> None:
    request = _given(lock.request.asked)
    document = {
        "format": FORMAT if request.keys() & SINCE_FORMAT_2 else 1,
        "fork_commit": lock.fork_commit,
        "deepspeed_ops": lock.deepspeed_ops,
        "extensions": lock.extensions,
        "backends": dict(lock.backends),
        "request": request,
        "packages": _given({section: _lines(pins) for section, pins in vars(lock.packages).items()}),
        "projects": {
            name: _given(vars(project) | {"build": _lines(project.build)})
            for name, project in lock.projects.items()
        },
    }
    write_atomically(path, HEADER + tomli_w.dumps(_given(document)))


def _given(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value}


def _lines(pins: Sequence[Pin]) -> list[str]:
    return [" ".join(map(str, astuple(pin))) for pin in pins]


def _with_tuples(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}


def read_lock(path: Path) -> Lock:
    try:
        document = _parsed(path.read_text(encoding="utf-8-sig"))
        require_known_format(path, document["format"], FORMAT)
        lock = Lock(
            Request(**_with_tuples(document["request"])),
            Packages(**{section: tuple(map(_pin, lines)) for section, lines in document["packages"].items()}),
            document.get("backends", {}),
            tuple(document.get("deepspeed_ops", ())),
            document.get("fork_commit", ""),
            tuple(document.get("extensions", ())),
            {
                name: Project(**_with_tuples(table | {"build": list(map(_pin, table.get("build", ())))}))
                for name, table in document.get("projects", {}).items()
            },
        )
        if odd := lock.projects.keys() ^ {pin.name for pin in lock.packages.direct}:
            raise ValueError(f"{min(odd)} is not under both `direct` and `projects`")
        return lock
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise BadInput(
            f"{path} is not a valid lock: {error}",
            "Restore it from version control, or delete it and run `imagebuilder lock`.",
        ) from None


@lru_cache(64)
def _parsed(text: str) -> dict[str, Any]:
    """Cells that differ only in GPUs, or in fields that install nothing, have the same lock."""
    return tomllib.loads(text)


@lru_cache(8192)
def _pin(line: str) -> Pin:
    if not PIN_LINE.fullmatch(line):
        raise ValueError(f"the line {line!r} is not a name, version, build, SHA-256, source and size")
    name, version, build, sha256, source, size = line.split()
    return Pin(name, version, build, sha256, source, int(size))
