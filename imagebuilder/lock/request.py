"""Everything about a cell that decides its lock. A lock is stale when its cell's request has changed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Protocol

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.extensions import is_only_a_front
from imagebuilder.lock import gaudi, nvidia
from imagebuilder.lock.fingerprints import direct_line, recipe_line
from imagebuilder.lock.lockfile import Lock, Pin, Request, Solve
from imagebuilder.spec.accelerators import GAUDI, NVIDIA
from imagebuilder.spec.packages import pip_name_of
lazy from imagebuilder.lock.compiling import Resolved
lazy from imagebuilder.lock.wheels import WheelResolver
lazy from imagebuilder.site.mirrors import Site


class AcceleratorLocking(Protocol):
    """What the module of an accelerator has."""

    def with_own_needs(self, request: Request, cell: CheckedCell) -> Request: ...
    def caps(self, request: Request) -> dict[str, str]: ...
    def environment(self, request: Request, solve: Solve) -> tuple[Pin, ...]: ...
    def toolkit(self, lock: Lock, solve: Solve) -> tuple[Pin, ...]: ...
    def fork_commit(self, request: Request, site: Site) -> str: ...
    def resolve_wheels(
        self, request: Request, for_compiled: WheelResolver, resolver: WheelResolver, constraints: list[str]
    ) -> Resolved: ...


LOCKING: dict[str, AcceleratorLocking] = {NVIDIA.name: nvidia, GAUDI.name: gaudi}


def request_for(cell: CheckedCell) -> Request:
    stack = cell.stack
    assert cell.versions.python
    fronts = {each for each in stack.extensions if is_only_a_front(pip_name_of(each))}
    sources = {pip_name_of(name): alias for name, alias in stack.pip_sources.items()}
    # Asked for by name, a private package is never looked up on the public index.
    unasked = sources.keys() - set(map(pip_name_of, (*stack.pip, *stack.extensions)))
    of_the_stack = Request(
        python=cell.versions.python,
        conda=_sorted(stack.conda),
        pip=(*stack.pip, *fronts, *unasked),
        extensions=_sorted(set(stack.extensions) - fronts),
        constraints=(*cell.derived.pins, *stack.constraints),
        overrides=_sorted(stack.overrides),
        sources=sources,
        indexes=_sorted(stack.indexes),
        direct=_sorted(map(direct_line, stack.direct)),
        recipes=_sorted(filter(None, (recipe_line(name, entry) for name, entry in stack.recipes.items()))),
        stack=stack if stack.direct or stack.recipes else None,
        versions=cell.versions if stack.direct else None,
    )
    request = LOCKING[cell.versions.accelerator.name].with_own_needs(of_the_stack, cell)
    sources = dict(sorted(request.sources.items()))
    return replace(
        request, pip=_sorted(request.pip), constraints=_sorted(request.constraints), sources=sources
    )


def _sorted(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(texts)))
