"""The Python packages that a cell holds to a version or a range, and how a stack loosens them."""

from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.compat.asked import asks_of, from_pypi, parse
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.fit import triton_of
from imagebuilder.compat.limits import Limit, applying
from imagebuilder.compat.torch_build import listed_build
from imagebuilder.compat.versions import cuda_of, major
from imagebuilder.spec.cell import Combination, Stack

_BUILD = ("torch", "torch_build", "cuda")


class Held(NamedTuple):
    requirement: str
    why: str
    blamed: tuple[str, ...]
    is_fixed: bool = False  # no override lifts it


def held_by(cell: CheckedCell) -> Iterator[Held]:
    v, derived = cell.versions, cell.derived
    local = f"+{v.torch_build}" if v.torch_build else ""
    if v.torch:
        yield Held(f"torch=={v.torch}{local}", "pip would replace its torch", ("torch",), is_fixed=True)
    if v.deepspeed and from_pypi(cell.stack, "deepspeed"):
        yield Held(
            f"deepspeed=={v.deepspeed}", "pip would replace its DeepSpeed", ("deepspeed",), is_fixed=True
        )
    why = f"that one goes with torch {v.torch}"
    for name in ("torchvision", "torchaudio"):
        if version := getattr(derived, name):
            yield Held(f"{name}=={version}{local}", why, ("torch",))
    if build := listed_build(v):
        if triton := triton_of(v.torch or "", v.python):
            yield Held(f"triton{triton}", why, ("torch",))
        for library, fact in {"cudnn": build.cudnn, "nccl": build.nccl}.items():
            if fact.certain:
                yield Held(f"{library_package(library, v)}=={fact.certain}", why, _BUILD)
    for pin in applying("pin", v):
        yield Held(pin.requirement, pin.why, pin.blamed)


def companion(field: str, v: Combination, stack: Stack) -> str | None:
    """The verified torchvision, torchaudio, cudnn or nccl of its torch, unless the stack wants another.

    Another torchvision may fit the same torch, and the rules for bound packages then judge it.
    """
    build, asks = listed_build(v), asks_of(stack, v)
    version: str | None = getattr(build, field).certain if build else None
    if not version:
        return None
    if field in ("cudnn", "nccl"):
        return None if asks.lifts(f"{library_package(field, v)}=={version}") else version
    return None if asks.contradicting(f"{field}=={version}") else version


def library_package(library: str, v: Combination) -> str:
    return f"nvidia-{library}-cu{major(cuda_of(v.torch_build or ''))}"


def pins_for(v: Combination, stack: Stack) -> tuple[str, ...]:
    asks = asks_of(stack, v)
    pins = [limit.requirement for limit in applying("pin", v) if not asks.lifts(limit.requirement)]
    pins += [each.requirement for each in preferences(v, stack) if not asks.contradicting(each.requirement)]
    return tuple(dict.fromkeys(pins))


def preferences(v: Combination, stack: Stack) -> list[Limit]:
    """A package from an address has the one version that the stack chose."""
    installed = asks_of(stack, v).installed.keys() - {each.name for each in stack.direct}
    return [limit for limit in applying("preference", v) if parse(limit.requirement).name in installed]
