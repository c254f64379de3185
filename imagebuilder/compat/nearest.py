"""Finds the smallest change that makes a refused cell work.

A cheapest-first search. Each step changes one of the fields that a remaining problem blames, and every
candidate goes through the same rules as the cell itself.
"""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.judge import RULES, check_cell
from imagebuilder.compat.nvidia import PYTHONS, SYSTEMS
from imagebuilder.compat.versions import minor_release, numbers
from imagebuilder.spec.cell import Cell, Combination

# How much people mind a change. Hardware comes last: it is touched only if no software serves it.
_COST = {
    "torch_build": 4, "cudnn": 8, "os": 9, "python": 8, "cpu_baseline": 9,
    "deepspeed": 10, "cuda": 10, "torch": 12, "driver": 1000, "gpus": 2000,
}  # fmt: skip
_COST_OF_A_VENDORS_RELEASE = 14
_COST_OF_UNKNOWN = 6
_COST_PER_PROBLEM_LEFT = 30  # steers the search to candidates that make headway, which keeps it short


class _Step(NamedTuple):
    priority: float
    order: int
    cost: float
    changes: dict[str, Any]
    result: CheckedCell | None = None


def nearest(cell: CheckedCell) -> CheckedCell | None:
    """The closest cell with no problems; None if no change of versions helps."""
    if any(not problem.blamed for problem in cell.problems):
        return None
    order = count()
    queue = [_Step(0, next(order), 0, {})]
    seen: set[frozenset[tuple[str, Any]]] = set()
    while queue:
        step = heapq.heappop(queue)
        if step.result:
            return step.result
        candidate = _with_changes(cell, step.changes)
        if not candidate.problems:
            priority = step.cost + _COST_OF_UNKNOWN * bool(candidate.unknown)
            heapq.heappush(queue, step._replace(priority=priority, result=candidate))
            if step.changes and (build := _surer_build(candidate)):
                changes = {**step.changes, "torch_build": build}
                heapq.heappush(queue, _Step(step.cost + 1, next(order), step.cost + 1, changes))
            continue
        for name in _fields_to_try(candidate, step.changes):
            price = _COST.get(name, _COST_OF_A_VENDORS_RELEASE)
            left = {problem.blamed for problem in candidate.problems if name not in problem.blamed}
            for distance, value in _alternatives(name, cell):
                changes, cost = {**step.changes, name: value}, step.cost + price + distance
                if (key := frozenset(changes.items())) not in seen:
                    seen.add(key)
                    heapq.heappush(
                        queue, _Step(cost + _COST_PER_PROBLEM_LEFT * len(left), next(order), cost, changes)
                    )
    return None


def _with_changes(cell: CheckedCell, changes: dict[str, Any]) -> CheckedCell:
    v = cell.versions
    chosen = (
        () if v.accelerator.vendor_supplies_torch else (v.accelerator.release_field, "torch", "deepspeed")
    )
    values = {name: getattr(v, name) for name in chosen} | changes
    driver = values.pop("driver", cell.driver)
    versions = replace(cell.asked, **values)
    return check_cell(
        Cell(cell.stack, versions, cell.origin, cell.matrix), cell.base.name, driver, cell.real_os
    )


def _surer_build(candidate: CheckedCell) -> str | None:
    """PyPI's build is the one that the tables know best. It may save a step to a more distant torch."""
    if not candidate.unknown or candidate.asked.torch_build or not candidate.versions.torch_build:
        return None
    builds = facts.torch_builds().get(candidate.versions.torch or "", {})
    return next((name for name, build in builds.items() if build.pypi), None)


def _fields_to_try(candidate: CheckedCell, changed: dict[str, Any]) -> list[str]:
    """Those of one problem. Dead ends and hardware go first, so that no work below them is in vain."""
    choices = [[name for name in problem.blamed if name not in changed] for problem in candidate.problems]
    return min(choices, key=lambda names: (bool(names), not {"gpus", "driver"} & set(names), len(names)))


def _alternatives(name: str, cell: CheckedCell) -> Iterator[tuple[float, Any]]:
    """Other values for a field, each with its distance. None or () leaves the field to be derived."""
    v, accelerator = cell.versions, cell.versions.accelerator
    if name == "gpus":
        gpus = () if accelerator.device_type else cell.asked.gpus
        runs = [gpus[i:j] for i in range(len(gpus)) for j in range(i + 1, len(gpus) + 1) if j - i < len(gpus)]
        yield from ((50 * (len(gpus) - len(run)), run) for run in runs)
        if cell.asked.gpus:
            yield (-_COST[name] if accelerator.device_type else 50 * len(gpus)), ()
    elif name == "driver":
        branches = {t.branch.value for t in facts.toolkits().values() if t.branch.sure}
        yield from _by_distance(
            cell.driver or "", [b for b in branches if numbers(b) > numbers(cell.driver or "")]
        )
    elif name == "os":
        systems = ("debian12", *SYSTEMS) if (v.os or "").startswith("debian") else SYSTEMS
        yield from ((place / 10, os) for place, os in enumerate(systems) if os != v.os)
    elif name == "cpu_baseline":
        yield 0, Combination.cpu_baseline
    elif name in ("torch_build", "cudnn") or (
        accelerator.vendor_supplies_torch and name != accelerator.release_field
    ):
        if getattr(cell.asked, name):
            yield 0, None
    else:
        current = getattr(v, name) or ""
        yield from _by_distance(current, _choices(name, current, accelerator.name))


@cache
def _choices(name: str, current: str, accelerator: str) -> list[str]:
    others = {"python": PYTHONS, "deepspeed": facts.deepspeed_releases(), "torch": facts.torch_builds()}
    listed = others.get(name) or RULES[accelerator].releases()
    if name != "cuda":
        return list(listed)
    # Of other releases, one patch: the newest of those that the tables know best.
    ranked = sorted(listed, key=lambda cuda: (_has_cudnn(cuda), facts.toolkits()[cuda].admits.sure))
    best = {minor_release(cuda): cuda for cuda in ranked}
    return [cuda for cuda in listed if cuda in best.values() or minor_release(cuda) == minor_release(current)]


def _has_cudnn(cuda: str) -> bool:
    return any(image.cudnn != "none" for image in facts.images()[cuda])


def _by_distance(current: str, values: Sequence[str]) -> Iterator[tuple[float, str]]:
    """A step to the next X.Y counts 1, and one to the next patch a hundredth."""
    ordered = sorted({current, *values}, key=numbers)
    releases = list(dict.fromkeys(map(minor_release, ordered)))
    for position, value in enumerate(ordered):
        if value != current:
            steps = abs(releases.index(minor_release(value)) - releases.index(minor_release(current)))
            patches = abs(position - ordered.index(current)) if not steps else len(ordered) - position
            yield steps + patches / 100, value
