"""From the command line's selection to checked cells."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.judge import check_cell, check_combination
from imagebuilder.compat.machines import require_served_hosts
from imagebuilder.compat.report import refusal
from imagebuilder.compat.versions import is_prefix, minor_release, numbers
from imagebuilder.errors import BadInput, Refused
from imagebuilder.pipeline.broken_stacks import leave_out
from imagebuilder.spec.cell import Cell, Stack, combination
from imagebuilder.spec.matrix import Matrix, load_matrix
from imagebuilder.spec.wording import all_at_once, quoted, suggestion

_MOST_SHOWN = 20


@dataclass(frozen=True)
class Selection:
    matrix: Path | None = None
    stack: str | None = None
    all: bool = False
    versions: Mapping[str, str] = frozendict()  # field of Combination -> value
    gpus: tuple[str, ...] = ()  # as `gpu_types` gives them
    cell: str | None = None  # an id, as `list` prints it

    @property
    def is_bare_combination(self) -> bool:
        """For `check`: versions with no stack are judged on their own."""
        return bool(self.versions or self.gpus) and not (self.stack or self.all) and self.cell is None


def select_cells(
    selection: Selection,
    *,
    every: bool,
    base: str,
    real_os: str | None = None,
    driver: str | None = None,
    pip: Sequence[str] = (),
) -> list[CheckedCell]:
    """With `every` or --all, all the cells that match; otherwise the stack's first that does."""
    return _select(selection, every, lambda cell: check_cell(_with_pip(cell, pip), base, driver, real_os))


def cells_to_lock(selection: Selection) -> list[CheckedCell]:
    """A lock serves every base, so a cell only has to work on one."""
    return _select(selection, True, _on_any_base)


def cells_to_check(
    selection: Selection, base: str, real_os: str | None, driver: str | None, pip: Sequence[str]
) -> list[CheckedCell]:
    if not selection.is_bare_combination:
        return select_cells(selection, every=True, base=base, real_os=real_os, driver=driver, pip=pip)
    versions = combination(gpus=selection.gpus, **selection.versions)
    return [check_combination(Cell(Stack("combination", pip=tuple(pip)), versions), base, driver, real_os)]


def default_cell_ids(selection: Selection, base: str, real_os: str | None) -> frozenset[str]:
    """The first cell of each stack that the selection may choose from."""
    first = {cell.stack.name: cell for cell in reversed(load_matrix(selection.matrix, selection.stack).cells)}
    return frozenset(check_cell(cell, base, None, real_os).id for cell in first.values())


def require_possible(cells: Sequence[CheckedCell]) -> None:
    if refused := [refusal(cell) for cell in cells if cell.problems]:
        raise Refused("\n".join(refused))


def _select(selection: Selection, every: bool, check: Callable[[Cell], CheckedCell]) -> list[CheckedCell]:
    require_served_hosts(selection.gpus)
    every = every or selection.all or selection.cell is not None
    loaded = _load(selection, every)
    cells = [_with_notes(check(cell)) for cell in loaded.cells]
    if loaded.broken and not any(cell.id == selection.cell for cell in cells):
        leave_out(loaded.broken)
    _require_distinct(cells)
    cells = _with_older_patches_marked(cells)
    if selection.cell is not None:
        cells = [_with_id(cells, selection.cell, selection.stack)]
    matching = [cell for cell in cells if _matches(cell, selection)]
    if not matching:
        raise _no_match(selection, cells)
    return matching if every else [min(matching, key=lambda cell: cell.versions.gpus != selection.gpus)]


def _on_any_base(cell: Cell) -> CheckedCell:
    on_each = (check_cell(cell, base.name) for base in cell.versions.accelerator.bases)
    on_default = next(on_each)
    return next((each for each in chain([on_default], on_each) if not each.problems), on_default)


def _with_id(cells: Sequence[CheckedCell], wanted: str, stack: str | None) -> CheckedCell:
    if found := [cell for cell in cells if cell.id == wanted]:
        return min(found, key=lambda cell: bool(cell.problems))  # a refused twin may share the id
    raise BadInput(
        f"{stack or 'the matrix'} has no cell {wanted[:200]!r}",
        suggestion(wanted, (cell.id for cell in cells), "`imagebuilder list` shows each cell's id."),
    )


def _with_pip(cell: Cell, pip: Sequence[str]) -> Cell:
    return replace(cell, stack=replace(cell.stack, pip=(*cell.stack.pip, *pip))) if pip else cell


def _load(selection: Selection, every: bool) -> Matrix:
    loaded, stack = load_matrix(selection.matrix, selection.stack), selection.stack
    if stack is not None and stack not in loaded.names:
        raise BadInput(f"the matrix has no stack {quoted(stack)}", suggestion(stack, loaded.names))
    if not loaded.cells:
        raise all_at_once(loaded.broken.values())
    if stack is None and not every and len(loaded.names) > 1:
        raise BadInput(
            "no stack was chosen", f"Give --stack with one of {', '.join(loaded.names)}; or --all."
        )
    return loaded


def _with_notes(cell: CheckedCell) -> CheckedCell:
    return replace(cell, notes=(*cell.notes, *cell.stack.notes)) if cell.stack.notes else cell


def _require_distinct(cells: Sequence[CheckedCell]) -> None:
    first: dict[str, CheckedCell] = {}
    for cell in cells:
        other = first.setdefault(cell.id, cell)
        # The id leaves out cuDNN's major version, of which a CUDA release has one: the other is refused.
        if other is not cell and not (cell.problems or other.problems):
            raise BadInput(f"{other.origin} and {cell.origin} both give the cell {cell.id}", "Remove one.")


def _with_older_patches_marked(cells: Sequence[CheckedCell]) -> list[CheckedCell]:
    """The slim base has one toolkit for all patches of a release, so its version cannot tell them apart."""

    def all_but_the_patch(cell: CheckedCell) -> object:
        versions = replace(cell.versions, cuda=minor_release(cell.versions.cuda or ""), os=None)
        return cell.stack.name, cell.stack.base_image or cell.build_os, versions

    possible = [cell for cell in cells if cell.versions.cuda and not cell.problems]
    possible.sort(key=lambda cell: numbers(cell.versions.cuda or ""))
    newest = {all_but_the_patch(cell): cell.versions.cuda for cell in possible}
    older = {id(cell) for cell in possible if newest[all_but_the_patch(cell)] != cell.versions.cuda}
    return [replace(cell, has_newer_patch=True) if id(cell) in older else cell for cell in cells]


def _matches(cell: CheckedCell, selection: Selection) -> bool:
    return set(selection.gpus) <= set(cell.asked.gpus or cell.versions.gpus) and all(
        is_prefix(wanted, getattr(cell.versions, name) or "") for name, wanted in selection.versions.items()
    )


def _no_match(selection: Selection, cells: Sequence[CheckedCell]) -> BadInput:
    wanted = [f"{name} {value}" for name, value in selection.versions.items()]
    wanted += [f"GPU {gpu}" for gpu in selection.gpus]
    shown = [f"  {cell.id}" for cell in cells[:_MOST_SHOWN]]
    if len(cells) > _MOST_SHOWN:
        shown.append(f"  and {len(cells) - _MOST_SHOWN} more, which `imagebuilder list` shows")
    return BadInput(
        f"no cell of {selection.stack or 'the matrix'} has {', '.join(wanted)}",
        "\n".join(["These exist:", *shown, "To add one, start your own matrix with `imagebuilder init`."]),
    )
