"""Gives a cell that its stack's requirements refuse a matrix entry in which they lock."""

from collections.abc import Callable
from dataclasses import replace

from imagebuilder.compat import report
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.pick import Machines
from imagebuilder.compat.versions import major, minor_release
from imagebuilder.errors import NotReady, Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.shared import sharing
from imagebuilder.pipeline.cells import require_possible
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Cell, Combination, Stack
from imagebuilder.spec.sources import PYPI
from imagebuilder.spec.wording import shown
lazy from imagebuilder.pipeline.cell_search import CellSearch, Setback


def with_resolving_entry(
    conflict: Conflict, cell: CheckedCell, site: Site, say: Callable[[str], None]
) -> Refused:
    """The conflict as it is, if no cell helps. `say` hears each step."""
    setback = Setback(cell, conflict)
    if not (setback.blames_versions or setback.blames_python) or not (advice := _advice(cell, site, say)):
        return conflict
    fix = f"{advice}\n{conflict.fix}"
    return Conflict(conflict.message, fix, proof=conflict.proof, packages=conflict.packages)


def require_resolvable(cell: CheckedCell, site: Site, say: Callable[[str], None]) -> None:
    """As `require_possible`. Where only the stack stands against the cell, an index is asked for another."""
    bare = Cell(Stack(cell.stack.name), cell.asked)
    if (
        cell.problems
        and all(problem.blamed for problem in cell.problems)
        and not _machines(cell).check(bare).problems
        and (advice := _advice(cell, site, say))
    ):
        reasons = [f"  - {problem.message} {problem.fix}" for problem in cell.problems]
        raise Refused("\n".join([f"{report.title(cell)} cannot work:", *reasons]), advice)
    require_possible([cell])


def _advice(cell: CheckedCell, site: Site, say: Callable[[str], None]) -> str:
    if cell.versions.accelerator.vendor_supplies_torch:
        return ""
    try:
        with sharing():
            choice = (search := _search(cell, site, say)).best()
    except NotReady:
        return ""  # the refusal stands without it
    if not choice:
        return ""
    found = _on_the_same_base(choice.cell, cell.versions, search)
    if cell.matrix and cell.matrix.exists():
        lead = f"This entry resolves. In {shown(cell.matrix)}, give it to {cell.stack.name} instead:"
    else:
        lead = f"This entry resolves. Write a matrix.yaml with `stacks:`, then `  {cell.stack.name}:`, then:"
    lines = [lead, f"    {entry_of(found)}"]
    if major(found.versions.release) > major(cell.versions.release):
        lines.append(f"It needs driver {found.derived.min_driver} or later.")
    return "\n".join(lines)


def _on_the_same_base(found: CheckedCell, before: Combination, search: CellSearch) -> CheckedCell:
    """Neither the OS nor the toolkit's patch changes a lock."""
    same_toolkit = minor_release(found.versions.release) == minor_release(before.release)
    kept = search.changed(found, os=before.os, cuda=before.cuda if same_toolkit else found.versions.cuda)
    return found if kept.problems else kept


def entry_of(cell: CheckedCell) -> str:
    """With every version spelt out, so that no default of the matrix changes it."""
    return report.as_entry(replace(cell.versions, gpus=cell.asked.gpus or cell.versions.gpus))


def _search(cell: CheckedCell, site: Site, say: Callable[[str], None]) -> CellSearch:
    v = cell.versions

    def rank(other: CheckedCell) -> tuple[bool, ...]:
        """The cell's own torch, then what its drivers run, then what any site can fetch."""
        return (
            (other.versions.torch, other.versions.torch_build) != (v.torch, v.torch_build),
            major(other.versions.release) > major(v.release),
            other.derived.torch_source != PYPI.alias,
        )

    kept = Combination(gpus=cell.asked.gpus or v.gpus, cpu_baseline=v.cpu_baseline)
    return CellSearch(
        Cell(cell.stack, kept, cell.origin, cell.matrix),
        _machines(cell),
        site,
        rank,
        say,
        needs=frozenset(name for name in ("torch", "deepspeed") if getattr(v, name)),
        first_python=v.python,
        known_to_fail=v,
    )


def _machines(cell: CheckedCell) -> Machines:
    return Machines(cell.base.name, cell.real_os, cell.driver)
