"""Divides a cell's objects into shares of about equal cost. Nothing but the objects decides how."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from imagebuilder.compat.extensions import recipe_for

# Rough seconds on one core, from DeepSpeed's files. Only their ratios matter.
PRECOMPILING = 25
WITH_PRECOMPILED = 5
PARSING_TORCH = 15
PLAIN = 2
CUDA_FOR_EACH_GPU = 5
BYTES_IN_A_SECOND = 20_000
MOST_FOR_SIZE = 30  # a bundled library is large, and a source uses little of it


@dataclass(frozen=True)
class Object:
    name: str
    package: str
    modules: tuple[str, ...]  # those that it is linked into
    seconds: float
    header: str = ""  # the precompiled one that it can share with others

    @classmethod
    def from_list(cls, package: str, entry: dict[str, Any]) -> Object:
        """`entry` is from build/compile/share.py."""
        header = f"{package} {entry['header']}" if entry["header"] else ""
        return cls(entry["name"], package, tuple(entry["modules"]), _seconds(package, entry), header)


type Share = list[Object]


def divide(objects: Iterable[Object], count: int) -> list[Share]:
    """Files stay with their precompiled header, unless making it again elsewhere ends the whole sooner."""
    alone, groups = [], defaultdict[str, Share](list)
    for each in sorted(objects, key=lambda each: (-each.seconds, each.name)):
        if each.header:
            groups[each.header].append(each)
        else:
            alone.append([each])
    largest = max(map(len, groups.values()), default=1)

    def dealt(splits: int) -> list[Share]:
        pieces = list(alone)
        for group in groups.values():
            parts = math.ceil(splits * len(group) / largest)
            pieces += [group[first::parts] for first in range(parts)]
        return _deal(pieces, count)

    return min(map(dealt, range(1, min(count, largest) + 1)), key=lambda shares: max(map(cost, shares)))


def cost(share: Sequence[Object]) -> float:
    """Too few files to be worth a precompiled header parse torch themselves."""
    users = [each.header for each in share if each.header]
    headers = (min(PRECOMPILING, users.count(each) * PARSING_TORCH) for each in sorted(set(users)))
    return sum(each.seconds for each in share) + sum(headers)


def _deal(pieces: list[Share], count: int) -> list[Share]:
    """The longest first, each to the share that has least.

    Pieces that look alike go round in the order of their names, to and fro. So where the estimate cannot
    tell a family of sources apart, each share still gets an even cut of it, small and large.
    """
    shares: list[Share] = [[] for _ in range(count)]
    loads = [(0.0, 0, number) for number in range(count)]
    for turn, piece in enumerate(sorted(pieces, key=lambda piece: (-cost(piece), piece[0].name)), 1):
        load, _, number = loads[0]
        shares[number] += piece
        heapq.heapreplace(loads, (load + cost(piece), -turn, number))
    return shares


def _seconds(package: str, entry: dict[str, Any]) -> float:
    """A source of a few lines can instantiate hours of templates, so a recipe's measurements come first."""
    passes = max(1, len(entry["gpus"]))
    for pattern, seconds in recipe_for(package).seconds.items():
        if re.match(pattern, entry["name"]):
            return passes * seconds
    own = min(entry["bytes"] // BYTES_IN_A_SECOND, MOST_FOR_SIZE)
    if entry["header"]:
        return float(WITH_PRECOMPILED + own)
    start = CUDA_FOR_EACH_GPU if entry["gpus"] else PLAIN
    return float(passes * (start + own + PARSING_TORCH * entry["reads_torch"]))
