"""The tables under tables/, as typed values. Rows are in rising order of version."""

import csv
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from imagebuilder.compat.checked import Findings, Problem, Unknown
from imagebuilder.compat.versions import minor_release, newest, newest_patch, numbers

TABLES = Path(__file__).parent / "tables"


class Fact(NamedTuple):
    """A table cell: "9.1" is sure, "9.1?" is unverified, and "?" is not known at all."""

    value: str
    sure: bool

    @classmethod
    def read(cls, text: str) -> Fact:
        return cls(text.rstrip("?"), not text.endswith("?"))

    @property
    def certain(self) -> str | None:
        return self.value if self.sure else None


_READERS: Mapping[type, Callable[[str], Any]] = {str: str, int: int, bool: "yes".__eq__, Fact: Fact.read}


class Toolkit(NamedTuple):
    cuda: str
    min_driver: str
    branch: Fact
    admits: Fact
    gcc_max: int
    sm_min: Fact
    sm_max: Fact
    tags: Fact
    conda_forge: Fact


class Image(NamedTuple):
    tag: Fact
    os: str
    cudnn: str  # "8", "9" or "none"
    nccl: Fact


class TorchBuild(NamedTuple):
    build: Fact
    pypi: bool
    python: Fact
    gpus: Fact
    cudnn: Fact
    nccl: Fact
    torchvision: Fact
    torchaudio: Fact


class GaudiImage(NamedTuple):
    os: Fact
    torch: str
    python: Fact
    deepspeed_ref: Fact
    deepspeed: Fact
    optimum_habana: str


class Op(NamedTuple):
    releases: str = ""
    training: str = ""
    min_gpu: str = ""
    min_cpu: str = ""
    implies: str = ""
    never: str = ""


class Needs(NamedTuple):
    """Of some releases of a package, on some Pythons."""

    releases: str
    python: str
    wheel: bool
    torch: Fact
    triton: str
    numpy: str
    cuda: str


class Namesake(NamedTuple):
    is_really: str
    fix: str


def rows(path: Path) -> Iterator[dict[str, str]]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return csv.DictReader(line for line in lines if not line.startswith("#"))


def _typed[Row: tuple[Any, ...]](kind: type[Row], row: Mapping[str, str]) -> Row:
    """Each field comes from the column of its name."""
    return kind(*(_READERS[type_](row[name]) for name, type_ in kind.__annotations__.items()))


def _nested[Row: tuple[Any, ...]](kind: type[Row], table: str, inner: str) -> dict[str, dict[str, Row]]:
    """By the column that the table is named after, then by `inner`."""
    found: dict[str, dict[str, Row]] = {}
    for row in rows(TABLES / f"{table}.csv"):
        found.setdefault(row[table], {})[Fact.read(row[inner]).value] = _typed(kind, row)
    return found


@cache
def toolkits() -> Mapping[str, Toolkit]:
    return {row["cuda"]: _typed(Toolkit, row) for row in rows(TABLES / "toolkits.csv")}


@cache
def toolkit_like(cuda: str) -> Toolkit | None:
    """This toolkit or, if it is not listed, the newest of its X.Y, which shares its compiler's limits."""
    return toolkits().get(cuda) or toolkits().get(newest_patch(minor_release(cuda), toolkits()) or "")


@cache
def images() -> Mapping[str, list[Image]]:
    """By CUDA version."""
    table: dict[str, list[Image]] = {}
    for row in rows(TABLES / "images.csv"):
        tag = Fact.read(row["tag"])
        cuda, *_, os = tag.value.split("-")
        cudnn = Fact.read(row["cudnn"]).value.split(".")[0]
        table.setdefault(cuda, []).append(Image(tag, os, cudnn, Fact.read(row["nccl"])))
    return table


@cache
def torch_builds() -> Mapping[str, Mapping[str, TorchBuild]]:
    """By torch version, then by build. The build "" is there if the release may have unlisted ones."""
    return _nested(TorchBuild, "torch", "build")


@cache
def gaudi_images() -> Mapping[str, Mapping[str, GaudiImage]]:
    """By Gaudi release, then by OS."""
    return _nested(GaudiImage, "gaudi", "os")


@cache
def deepspeed_releases() -> tuple[str, ...]:
    return tuple(row["deepspeed"] for row in rows(TABLES / "deepspeed.csv"))


@cache
def ops() -> Mapping[str, Op]:
    return {row["op"]: _typed(Op, row) for row in rows(TABLES / "ops.csv")}


@cache
def bound_packages() -> Mapping[str, list[Needs]]:
    table: dict[str, list[Needs]] = {}
    for row in rows(TABLES / "packages.csv"):
        table.setdefault(row["package"], []).append(_typed(Needs, row))
    return table


@cache
def namesakes() -> Mapping[str, Namesake]:
    return {row["package"]: _typed(Namesake, row) for row in rows(TABLES / "namesakes.csv")}


@cache
def default_gcc() -> Mapping[str, str]:
    return {row["os"]: row["gcc"] for row in rows(TABLES / "systems.csv")}


@cache
def first_cuda() -> Mapping[str, str]:
    """By GPU, for those that the oldest toolkits do not know."""
    return {row["gpu"]: row["first_cuda"] for row in rows(TABLES / "architectures.csv")}


def release_exists(
    name: str, field: str, version: str, listed: Collection[str], complete_to: str | None = None
) -> Findings:
    """A gap is refused. `listed` rises, and has none up to `complete_to` (by default, its end)."""
    if version in listed:
        return
    older = [v for v in listed if numbers(v) < numbers(version)]
    newer = [v for v in listed if numbers(v) > numbers(version)]
    if not newer:
        yield Unknown(f"{name} {version} is newer than the tables, which end at {newest(listed)}.")
    elif complete_to and numbers(version) > numbers(complete_to):
        yield Unknown(f"{name} {version} is not in the tables, which have gaps after {complete_to}.")
    elif not older:
        message = f"{name} {version} is older than any release that imagebuilder supports."
        yield Problem(message, f"Use {name} {minor_release(newer[0])} or later.", (field,))
    else:
        around = f"The releases around it are {older[-1]} and {newer[0]}."
        yield Problem(f"There is no {name} {version}.", around, (field,))
