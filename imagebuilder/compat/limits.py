"""The limits in tables/limits.toml, on a cell's versions, and in tables/hidden_limits.toml, on a lock's."""

import tomllib
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from imagebuilder.compat.facts import TABLES, default_gcc
from imagebuilder.compat.versions import cuda_of, in_range
from imagebuilder.spec.cell import Combination

_FIELD_BEHIND = {"gcc": "os", "oldest_gpu": "gpus", "newest_gpu": "gpus"}


class Limit(NamedTuple):
    when: Mapping[str, str]
    source: str
    why: str = ""
    fix: str = ""
    op: str = ""
    gpu: str = ""  # applies only to a cell that lists it
    without_nccl: bool = False  # applies only on a base image that has no NCCL
    requirement: str = ""
    cuda: str = ""

    @property
    def blamed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(_FIELD_BEHIND.get(name, name) for name in self.when))


@cache
def limits() -> Mapping[str, list[Limit]]:
    table = tomllib.loads((TABLES / "limits.toml").read_text(encoding="utf-8"))
    return {kind: [Limit(**entry) for entry in entries] for kind, entries in table.items()}


@cache
def applying(
    kind: Literal["conflict", "doubt", "omission", "pin", "preference", "tolerance"],
    versions: Combination,
    os: str | None = None,
) -> tuple[Limit, ...]:
    values = {
        "cuda": versions.cuda,
        "torch": versions.torch,
        "torch_cuda": versions.torch_build and cuda_of(versions.torch_build),
        "deepspeed": versions.deepspeed,
        "gcc": default_gcc().get(os or ""),
        "oldest_gpu": versions.gpus[0] if versions.gpus else None,
        "newest_gpu": versions.gpus[-1] if versions.gpus else None,
    }
    return tuple(
        limit._replace(why=limit.why.format_map(values))
        for limit in limits()[kind]
        if all((value := values[name]) and in_range(value, bounds) for name, bounds in limit.when.items())
    )


class Clash(NamedTuple):
    old: str
    fixed_in: str
    new: str
    broke_in: str
    why: str
    source: str
    since: str = "0"

    @property
    def cap(self) -> str:
        return f"{self.new}<{self.broke_in}"

    @property
    def floor(self) -> str:
        return f"{self.old}>={self.fixed_in}"

    def has_old(self, versions: Mapping[str, str]) -> bool:
        return self.old in versions and in_range(versions[self.old], f">={self.since},<{self.fixed_in}")

    def is_among(self, versions: Mapping[str, str]) -> bool:
        return self.has_old(versions) and in_range(versions.get(self.new, "0"), f">={self.broke_in}")


@cache
def _hidden_limits() -> Mapping[str, list[dict[str, Any]]]:
    return tomllib.loads((TABLES / "hidden_limits.toml").read_text(encoding="utf-8"))


@cache
def known_clashes() -> list[Clash]:
    found = [Clash(**entry) for entry in _hidden_limits()["clash"]]
    for series in _hidden_limits()["series"]:
        name, source = series["package"], series["source"]
        for first, torch in series["torch"].items():
            found.append(Clash("torch", torch, name, first, f"{name} was compiled for a newer torch", source))
            found.append(
                Clash(name, first, "torch", torch, f"{name} was compiled for an older torch", source)
            )
    return found


def clashes(versions: Mapping[str, str]) -> list[Clash]:
    return [clash for clash in known_clashes() if clash.is_among(versions)]


def gaudi_caps(release: str, python: str) -> dict[str, str]:
    """Each requirement with its reason. The fork's branch is named after the release, and serves as well."""
    return {
        cap["requirement"]: f"the vendor's {cap['by']} requires it"
        for cap in _hidden_limits()["gaudi"]
        if release and in_range(release, cap["releases"]) and in_range(python, cap.get("python", ""))
    }
