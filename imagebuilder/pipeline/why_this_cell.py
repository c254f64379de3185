"""Says what holds each version of a chosen cell where it is."""

import re
from collections.abc import Iterator
from contextlib import suppress

from imagebuilder.compat import facts
from imagebuilder.compat.asked import asks_of, from_pypi
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.pick import runs_on_machines
from imagebuilder.compat.versions import newest, numbers
from imagebuilder.compat.wishes import meets
from imagebuilder.errors import Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.proof import claims
from imagebuilder.lock.trial import left_free
from imagebuilder.pipeline.cell_search import CellSearch, Choice
from imagebuilder.spec.gpus import gpu_name
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import PYPI

_MOVES_WITH_TORCH = re.compile(r"torch|torchvision|torchaudio|triton|sympy|setuptools|(nvidia|cuda)-.*")


def reasons(choice: Choice, search: CellSearch) -> dict[str, str]:
    """By what each is the reason for, such as "torch 2.14.0"."""
    cell, v = choice.cell, choice.cell.versions
    index = "PyPI" if cell.derived.torch_source == PYPI.alias else "PyTorch's index"
    torch = f"torch {v.torch} ({v.torch_build}, from {index})"
    gpus = "as given" if search.wanted.versions.gpus else "the default, as far as these versions serve it"
    return {
        torch if v.torch else "No torch": " ".join(_torch(choice, search)),
        f"CUDA {v.cuda}": _cuda(cell, search),
        f"Python {v.python}": _python(cell, search),
        f"DeepSpeed {v.deepspeed}" if v.deepspeed else "No DeepSpeed": _deepspeed(choice, search),
        ", ".join(map(gpu_name, v.gpus)): f"{gpus}.",
    }


def _torch(choice: Choice, search: CellSearch) -> Iterator[str]:
    cell, v = choice.cell, choice.cell.versions
    if not v.torch:
        yield "nothing requires or imports it."
        return
    newer = [c for c in search.judged(v.python or "") if numbers(c.versions.torch or "") > numbers(v.torch)]
    if not newer:
        yield "as given." if search.wanted.versions.torch else "the newest in the tables."
        return
    release = newer[-1].versions.torch or ""
    builds = sorted((c for c in newer if c.versions.torch == release), key=search.rank)
    usual = next((c for c in builds if c.versions.torch_build == v.torch_build), builds[0])
    usual = usual if search.rank(usual) <= search.rank(cell) else builds[0]
    setback = next((each for each in search.setbacks if each.cell.versions.torch == release), None)
    if asked := _asked(cell, "torch", release):
        yield asked
    elif usual.problems:
        yield f"the next, {release} ({usual.versions.torch_build}), cannot work. {usual.problems[0].message}"
        yield from _elsewhere(cell, newer, search)
    elif setback:
        yield f"the next, {release}, does not lock. {setback.failure.message.splitlines()[0]}"
    elif cell.versions.deepspeed and (held := search.changed(usual, deepspeed=v.deepspeed).problems):
        yield held[0].message
    else:
        yield _held(choice, search, "torch", release)


def _elsewhere(cell: CheckedCell, newer: list[CheckedCell], search: CellSearch) -> Iterator[str]:
    for other in newer:
        with_deepspeed = search.changed(other, deepspeed=cell.versions.deepspeed)
        if search.rank(other) > search.rank(cell) and runs_on_machines(with_deepspeed, ()):
            v = other.versions
            yield f"To try {v.torch} ({v.torch_build}) from PyTorch's index, give --torch {v.torch}."
            return


def _cuda(cell: CheckedCell, search: CellSearch) -> str:
    v = cell.versions
    if wished := _wished(cell, "torch_build") or (
        meets(cell.stack, "cuda", v.release) and _wished(cell, "cuda")
    ):
        why = wished
    elif search.wanted.versions.cuda:
        why = "as given."
    else:
        why = "the toolkit of that build." if v.torch else "the newest that fits."
    passed_over = [note for note in cell.notes if any(note.startswith(w.origin) for w in cell.stack.wishes)]
    return " ".join([why, *passed_over, f"It needs driver {cell.derived.min_driver} or later."])


def _python(cell: CheckedCell, search: CellSearch) -> str:
    python, first = cell.versions.python, search.pythons()[0]
    if search.wanted.versions.python:
        return "as given."
    if python != first:
        setback = next((s for s in reversed(search.setbacks) if s.cell.versions.python == first), None)
        return f"{first} would not do. {setback.failure.message.splitlines()[0] if setback else ''}".strip()
    if python == search.first_python:
        return ".python-version names it."
    return (
        f"the default, or the nearest that is allowed. {wished}"
        if (wished := _wished(cell, "python"))
        else "the default."
    )


def _deepspeed(choice: Choice, search: CellSearch) -> str:
    cell, version = choice.cell, choice.cell.versions.deepspeed
    if not version:
        return "nothing requires it."
    if not from_pypi(cell.stack, "deepspeed"):
        return "the repository names a source of its own, which is taken for this release."
    last = newest(facts.deepspeed_releases())
    if numbers(version) >= numbers(last):
        return "the newest."
    return _asked(cell, "deepspeed", last) or _held(choice, search, "deepspeed", last)


def _wished(cell: CheckedCell, key: str) -> str:
    return " ".join(f"{wish.origin} asks for {wish.value}." for wish in cell.stack.wishes if wish.key == key)


def _asked(cell: CheckedCell, name: str, release: str) -> str:
    asks = asks_of(cell.stack, cell.versions).contradicting(f"{name}=={release}")
    return f"held by {asks[0].cited(cell.stack)}." if asks else ""


def _held(choice: Choice, search: CellSearch, name: str, release: str) -> str:
    """With all else staying as it is locked, the resolver's proof is short and names the package."""
    wheels = choice.lock.packages.wheels
    others = [pin for pin in wheels if pin.name != name and not _MOVES_WITH_TORCH.fullmatch(pin.name)]
    bounds = [f"{name}=={release}", *(f"{pin.name}=={pin.version}" for pin in others)]
    with suppress(Refused):
        try:
            left_free(choice.cell, search.site, constraints=bounds)
        except Conflict as conflict:
            for who, need in claims(conflict.proof):
                if pip_name_of(need) == name and not _MOVES_WITH_TORCH.fullmatch(pip_name_of(who)):
                    return f"{who.replace('==', ' ')} needs {need}."
    return "the newest that the other packages allow."
