"""Rules for packages that are bound to a release of torch, Triton or CUDA.

If the table lists releases that the stack allows and none fits, the cell is refused. If it lists none, the
rules say nothing.
"""

from collections.abc import Iterator
from functools import cache

from imagebuilder.compat import facts
from imagebuilder.compat.asked import Ask, asks_of, cannot_be_met, from_pypi
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown
from imagebuilder.compat.fit import Choice, Misfit, Setting, choose, needs_torch, releases_of, triton_of
from imagebuilder.compat.versions import cuda_of, major
from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY

MOST_TORCHES_NAMED = 6
_OF_TORCH = frozenset((*TORCH_FAMILY, "triton"))


def bound_to_torch(stack: Stack, v: Combination) -> bool:
    return any(name in _OF_TORCH or needs_torch(name) for name in _listed(stack, v))


def bound_rules(cell: CheckedCell) -> Findings:
    v = cell.versions
    for name, choice in _choices(cell):
        release = f"{name} {choice.version}"
        if choice.misfits:
            yield _refusal(cell, name, choice)
        elif choice.lifted:
            yield Unknown(
                f"{release} {_reasons(choice.lifted)}. An override sets that aside, and it may fail to load."
            )
        elif choice.outrun:
            yield Unknown(
                f"{name} {choice.outrun} does not support torch {v.torch}. A resolver would go back to "
                f"{choice.version}, which only sets no limit."
            )
        elif not choice.needs.torch.sure:
            yield Note(
                f"{release} is compiled for one release of torch, and its metadata does not say which."
            )
        else:
            source = "" if choice.needs.wheel else f" It has no wheel for Python {v.python}."
            yield Note(f"{release} is the newest listed release that the stack allows and that fits.{source}")


def vouched_for(cell: CheckedCell) -> list[str]:
    """Two such packages may pin a third differently, which only a resolver sees."""
    choices = dict(_choices(cell))
    alone = len(choices.keys() - _OF_TORCH) < 2
    sure = [name for name, choice in choices.items() if choice.needs.wheel and choice.needs.torch.sure]
    return [name for name in sure if alone or name in _OF_TORCH]


def _listed(stack: Stack, v: Combination) -> list[str]:
    names = asks_of(stack, v).installed.keys() & facts.bound_packages().keys()
    return sorted(name for name in names if from_pypi(stack, name))


def _choices(cell: CheckedCell) -> Iterator[tuple[str, Choice]]:
    v, stack = cell.versions, cell.stack
    asks = asks_of(stack, v)
    for name in _listed(stack, v):
        if name == "torch" or getattr(cell.derived, name, None) or not _table_covers(name, cell):
            continue  # the first two are judged with the rest of what the cell holds
        triton = triton_of(v.torch or "", v.python)
        numpy = [pin for pin in cell.derived.pins if pip_name_of(pin) == "numpy"]
        setting = Setting(
            v.torch or "",
            triton,
            v.python or "",
            str(major(cuda_of(v.torch_build) if v.torch_build else v.release)),
            (*numpy, *(ask.text for ask in asks.on("numpy"))),
            asks.overridden - {"torch"} if name in TORCH_FAMILY else asks.overridden,  # they would not load
        )
        torchs_own = (Ask("requirement", f"triton{triton}"),) if name == "triton" else ()
        if choice := choose(name, asks.on(name) + torchs_own, setting):
            yield name, choice


def _table_covers(name: str, cell: CheckedCell) -> bool:
    v = cell.versions
    torches = releases_of("torch")
    if not v.cuda or not any(v.python in row.python.split() for row in facts.bound_packages()["torch"]):
        return False
    # What a wheel is bound to says nothing of a build from source.
    if name in map(pip_name_of, cell.stack.extensions) and any(
        row.wheel for row in facts.bound_packages()[name]
    ):
        return False
    return v.torch in torches if v.torch else not needs_torch(name)


def _refusal(cell: CheckedCell, name: str, choice: Choice) -> Problem:
    asks = asks_of(cell.stack, cell.versions).on(name)
    wanted = " and ".join(ask.cited(cell.stack) for ask in asks)
    message = f"No release fits {wanted}: {name} {choice.version} {_reasons(choice.misfits)}."
    fix = "Change the cell's versions, or the requirement."
    if choice.has_other_torch and (torches := _torches_for(name, asks)):
        more = " and some older" * (len(torches) > MOST_TORCHES_NAMED)
        fix = f"It fits torch {', '.join(torches[:MOST_TORCHES_NAMED])}{more}."
    if name in TORCH_FAMILY:
        fix += f" With `overrides: [{name}]`, the stack takes the one that goes with the cell's torch."
    last = next(iter(releases_of(name)))
    if not cannot_be_met(*(ask.text for ask in asks), f"{name}>{last}"):
        fix += f" The tables end at {name} {last}; ask for {name}>{last} to try a later one."
    return Problem(message, fix, choice.blamed)


@cache
def _torches_for(name: str, asks: tuple[Ask, ...]) -> list[str]:
    """Newest first, whatever the Python and CUDA."""
    choices = {torch: choose(name, asks, Setting(torch, triton_of(torch))) for torch in releases_of("torch")}
    return [torch for torch, choice in choices.items() if choice and not (choice.misfits or choice.outrun)]


def _reasons(misfits: tuple[Misfit, ...]) -> str:
    return ", and ".join(misfit.reason for misfit in misfits)
