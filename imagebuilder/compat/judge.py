"""Completes a cell and runs every rule over it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Protocol

from imagebuilder.compat import gaudi, nvidia
from imagebuilder.compat.checked import CheckedCell, Derived, Findings, Note, Problem, Unknown
from imagebuilder.compat.conda import conda_rules
from imagebuilder.compat.extensions import known_extensions, obstacles
from imagebuilder.compat.packages import package_rules
from imagebuilder.compat.wishes import wish_rules
from imagebuilder.spec.accelerators import GAUDI, NVIDIA, BaseKind
from imagebuilder.spec.cell import BASE_NAMES, Cell, Combination, Stack
from imagebuilder.spec.gpus import capabilities


class AcceleratorRules(Protocol):
    """What the module of an accelerator has."""

    PINNED_BY_RELEASE: tuple[str, ...]  # packages, beside torch's, that its tables know

    def releases(self) -> Collection[str]: ...
    def settle(self, cell: Cell, judge: Callable[[Combination], CheckedCell]) -> Combination: ...
    def derive(self, v: Combination, stack: Stack, base: BaseKind) -> Derived: ...
    def rules(self, cell: CheckedCell) -> Findings: ...


RULES: dict[str, AcceleratorRules] = {NVIDIA.name: nvidia, GAUDI.name: gaudi}


def check_cell(
    cell: Cell, base: str = BASE_NAMES[0], driver: str | None = None, real_os: str | None = None
) -> CheckedCell:
    """`real_os` replaces the cell's OS on the slim base. The completed versions depend on `cell` alone."""
    return _judge(cell, _settle(cell, BASE_NAMES[0], None, None), base, driver, real_os)


def check_combination(cell: Cell, base: str, driver: str | None, real_os: str | None) -> CheckedCell:
    """For a question that belongs to no matrix: what it leaves open is chosen to suit the base and driver."""
    return _judge(cell, _settle(cell, base, driver, real_os), base, driver, real_os)


def _settle(cell: Cell, base: str, driver: str | None, real_os: str | None) -> Combination:
    cell = replace(cell, versions=replace(cell.versions, gpus=capabilities(cell.versions.gpus)))
    own = RULES[cell.versions.accelerator.name]
    return own.settle(cell, lambda v: _judge(cell, v, base, driver, real_os))


def _judge(cell: Cell, v: Combination, base: str, driver: str | None, real_os: str | None) -> CheckedCell:
    own, kind = RULES[v.accelerator.name], v.accelerator.base(base)
    checked = CheckedCell(
        stack=cell.stack,
        versions=v,
        base=kind,
        derived=own.derive(v, cell.stack, kind),
        origin=cell.origin,
        matrix=cell.matrix,
        asked=cell.versions,
        driver=driver,
        real_os=real_os,
    )
    findings = [*own.rules(checked), *package_rules(checked), *conda_rules(checked), *wish_rules(checked)]
    findings += obstacles(known_extensions(cell.stack, v), v)
    return replace(
        checked,
        problems=tuple(f for f in findings if isinstance(f, Problem)),
        unknown=tuple(f.message for f in findings if isinstance(f, Unknown)),
        notes=tuple(f.message for f in findings if isinstance(f, Note)),
    )
