"""Rules for a stack's pip requirements: none may contradict what the cell fixes."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown
from imagebuilder.compat.limits import Limit, applying
from imagebuilder.compat.versions import cuda_of, major, numbers
from imagebuilder.spec.cell import Combination, Stack


class Held(NamedTuple):
    requirement: str
    why: str
    blamed: tuple[str, ...]


def pins_for(v: Combination, stack: Stack) -> tuple[str, ...]:
    preferred = [limit for limit in _preferences(v, stack) if not contradicting(stack, limit.requirement, v)]
    return tuple(dict.fromkeys(limit.requirement for limit in (*applying("pin", v), *preferred)))


def why_pinned(cell: CheckedCell) -> dict[str, str]:
    limits = (*applying("pin", cell.versions), *_preferences(cell.versions, cell.stack))
    return {limit.requirement: limit.why for limit in limits if limit.requirement in cell.derived.pins}


def contradicting(stack: Stack, requirement: str, v: Combination) -> list[str]:
    """The stack's requirements that no version can meet along with this one."""
    held = _parse(requirement)
    return [str(wanted) for wanted in _asked_for(stack, held.name, v) if _disjoint(wanted, held)]


def package_rules(cell: CheckedCell) -> Findings:
    v, stack = cell.versions, cell.stack
    if not stack.pip:
        return
    for held in _held(cell):
        for wanted in contradicting(stack, held.requirement, v):
            yield Problem(
                f"The requirement {wanted} conflicts with the cell's {held.requirement}: {held.why}.",
                "Drop or loosen the requirement, or change the cell's versions.",
                ("gaudi", *held.blamed) if v.gaudi else held.blamed,
            )
    for limit in _preferences(v, stack):
        given_up = contradicting(stack, limit.requirement, v)
        yield Note(f"The pin {limit.requirement} {'is overridden' if given_up else 'is added'}: {limit.why}.")
    for name in ("torchvision", "torchaudio") if v.torch and not v.gaudi else ():
        if _asked_for(stack, name, v) and not getattr(cell.derived, name):
            yield Unknown(f"No {name} is verified for torch {v.torch}; the resolver chooses one.")


def _preferences(v: Combination, stack: Stack) -> list[Limit]:
    return [
        limit for limit in applying("preference", v) if _asked_for(stack, _parse(limit.requirement).name, v)
    ]


def _held(cell: CheckedCell) -> Iterator[Held]:
    v, derived = cell.versions, cell.derived
    local = f"+{v.torch_build}" if v.torch_build else ""
    cu = f"cu{major(cuda_of(v.torch_build))}" if v.torch_build else ""
    if v.torch:
        yield Held(f"torch=={v.torch}{local}", "pip would replace its torch", ("torch",))
    if v.deepspeed:
        yield Held(f"deepspeed=={v.deepspeed}", "pip would replace its DeepSpeed", ("deepspeed",))
    companions = {
        "torchvision": derived.torchvision and derived.torchvision + local,
        "torchaudio": derived.torchaudio and derived.torchaudio + local,
        f"nvidia-cudnn-{cu}": derived.torch_cudnn,
        f"nvidia-nccl-{cu}": derived.torch_nccl,
    }
    for name, version in companions.items():
        if version:
            yield Held(f"{name}=={version}", f"that one goes with torch {v.torch}", ("torch",))
    for pin in applying("pin", v):
        yield Held(pin.requirement, pin.why, pin.blamed)


def _asked_for(stack: Stack, name: str, v: Combination) -> list[Requirement]:
    """Markers are judged for the image, not for this machine."""
    return [
        requirement
        for requirement in _by_name(stack.pip).get(name, ())
        if not requirement.marker or requirement.marker.evaluate(_environment(v.python or ""))
    ]


def _environment(python: str) -> dict[str, str]:
    linux = {
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "os_name": "posix",
    }
    return {"python_version": python, "python_full_version": f"{python}.0", **linux}


@cache
def _by_name(requirements: tuple[str, ...]) -> dict[str, list[Requirement]]:
    found: dict[str, list[Requirement]] = {}
    for requirement in map(_parse, requirements):
        found.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    return found


@cache
def _parse(text: str) -> Requirement:
    return Requirement(text)


def _disjoint(wanted: Requirement, held: Requirement) -> bool:
    if exact := [clause.version for clause in held.specifier if clause.operator == "=="]:
        return not wanted.specifier.contains(exact[0], prereleases=True)
    both = held.specifier & wanted.specifier
    # If two ranges meet, they meet at or just above one of their bounds, or at the very bottom.
    bounds = [clause.version.rstrip(".*") for clause in both if clause.operator != "==="]
    above = [".".join(map(str, (*numbers(bound), 0, 0)[:3])) + ".1" for bound in bounds]
    return not any(both.contains(probe, prereleases=True) for probe in ("0", *bounds, *above))
