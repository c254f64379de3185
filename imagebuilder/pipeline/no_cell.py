"""The refusal for a repository that locks in no cell, with the changes that are shown to help."""

import re
from contextlib import suppress
from dataclasses import replace

from imagebuilder.compat.checked import refused
from imagebuilder.errors import Failure, NotReady, Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.sides import narrowed
from imagebuilder.lock.wheels import Unsolved
from imagebuilder.pipeline.cell_search import CellSearch
from imagebuilder.pipeline.conflicts import with_next_step
from imagebuilder.site.network import site_network
from imagebuilder.spec.sources import PYPI


def no_cell(search: CellSearch) -> Failure:
    failure = _cause(search)
    lines = [failure.fix, _with_other_machines(search)]
    if "overrides" in failure.fix:
        lines.append("`init` takes each override as --override REQUIREMENT.")
    kind = NotReady if isinstance(failure, NotReady) else Refused
    return kind(failure.message, "\n".join(filter(None, [*lines, "Nothing was written."])))


def _cause(search: CellSearch) -> Failure:
    if not search.setbacks:
        judged = list(search.judged(search.pythons()[0]))
        if not judged:
            return Refused(
                "The tables have no such torch and CUDA.", "`imagebuilder check` says what exists."
            )
        closest = min(judged, key=lambda cell: (not cell.problems, len(cell.problems), search.rank(cell)))
        problems = refused(closest.problems)
        return Refused(f"No cell fits. The closest is {closest.variant}:\n{problems.message}", problems.fix)
    unreachable = (each for each in search.setbacks if isinstance(each.failure, NotReady))
    setback = next(unreachable, search.setbacks[0])
    cell, failure = setback.cell, setback.failure
    if isinstance(failure, NotReady):
        torch = f"torch {cell.versions.torch} ({cell.versions.torch_build})"
        message = f"These requirements and machines need {torch}, which only PyTorch's index has."
        return NotReady(f"{message}\n{failure.message}", "Give a mirror of it with --pytorch-index.")
    if isinstance(failure, Unsolved):
        search.step("narrowing down a conflict")
        with site_network(search.site):
            failure = narrowed(failure, lambda text: cell.stack.origins.get(text) or _ours(text))
    return with_next_step(failure, cell, search.site) if isinstance(failure, Conflict) else failure


def _ours(text: str) -> str:
    return (
        "what the tables allow on these machines" if re.match(r"torch\b", text) else "added by imagebuilder"
    )


def _with_other_machines(search: CellSearch) -> str:
    if not search.machines.driver or (search.setbacks and not search.setbacks[0].blames_versions):
        return ""
    anywhere = replace(search, machines=replace(search.machines, driver=None), setbacks=[], resolutions=0)
    with suppress(NotReady):
        if choice := anywhere.best():
            v, derived = choice.cell.versions, choice.cell.derived
            torch = f"torch {v.torch} ({v.torch_build})" + " from PyPI" * (derived.torch_source == PYPI.alias)
            return f"With driver {derived.min_driver} or later it locks, with {torch}."
    return ""
