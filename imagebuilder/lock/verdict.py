"""What only a lock can tell of a cell: which of its packages compile against torch, and whether they fit."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from imagebuilder.compat.checked import CheckedCell, Problem, refused
from imagebuilder.compat.extensions import obstacles, recipes
from imagebuilder.compat.judge import RULES
from imagebuilder.compat.ops import plan_ops
from imagebuilder.compat.packages import unjudged
from imagebuilder.errors import Refused
from imagebuilder.lock.lockfile import Lock
from imagebuilder.lock.request import request_for
from imagebuilder.lock.store import existing_locks, own_lock_folder
from imagebuilder.paths import BUILT_IN
from imagebuilder.spec.matrix import load_cells
from imagebuilder.spec.packages import pip_name_of

MOST_NAMED = 10


def extensions_of(lock: Lock) -> list[str]:
    """Named as such, found by the resolver, or known from a recipe. DeepSpeed is not counted among them."""
    with_torch = {*map(pip_name_of, lock.request.extensions), *lock.extensions, *recipes()} - {"deepspeed"}
    direct = [
        name
        for name, each in lock.projects.items()
        if each.extension and each.backend and name != "deepspeed"
    ]
    return [pin.name for pin in lock.packages.wheels if not pin.is_wheel and pin.name in with_torch] + direct


def compile_problems(cell: CheckedCell, lock: Lock) -> list[Problem]:
    """Cells with other GPUs share a lock, and only the lock shows what came as a dependency."""
    extensions = extensions_of(lock)
    # A search for other versions would not see the lock, so none is blamed.
    problems = [replace(problem, blamed=()) for problem in obstacles(extensions, cell.versions)]
    if extensions and not cell.versions.torch:
        message = f"{', '.join(extensions)} must be compiled against torch, and the cell has none."
        problems.append(Problem(message, "Give the cell its `torch` in the matrix."))
    try:
        plan_ops(cell, lock.deepspeed_ops or None)
    except Refused as missing_op:
        problems.append(Problem(missing_op.message, missing_op.fix))
    return problems


def require_compilable(cell: CheckedCell, lock: Lock) -> None:
    if problems := compile_problems(cell, lock):
        raise refused(problems)


def with_packages_judged(cell: CheckedCell, added: Collection[str]) -> CheckedCell:
    """By the cell's lock if that is current. `added` are the requirements from the command line."""
    pinned = RULES[cell.versions.accelerator.name].PINNED_BY_RELEASE
    open_ones = [
        text for text in unjudged(cell, pinned) if text in added or text not in _covered_by_the_tables()
    ]
    if cell.problems or not open_ones:
        return cell
    _, lock = next(existing_locks(cell, own_lock_folder(cell)), (None, None))
    if lock and lock.request == request_for(cell):
        return replace(cell, problems=tuple(compile_problems(cell, lock)))
    more = f" and {len(open_ones) - MOST_NAMED} more" * (len(open_ones) > MOST_NAMED)
    doubt = (
        f"Not judged: {', '.join(open_ones[:MOST_NAMED])}{more}. Whether a release fits this cell "
        "shows only when `imagebuilder lock` resolves the stack."
    )
    return replace(cell, unknown=(*cell.unknown, doubt))


@cache
def _covered_by_the_tables() -> set[str]:
    """The pins in limits.toml were written for the built-in stacks' packages."""
    return {text for cell in load_cells(BUILT_IN / "matrix.yaml") for text in cell.stack.pip}
