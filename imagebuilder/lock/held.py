"""Finds the packages that a resolution holds below their newest release, and what holds them.

A resolver that cannot fit a package goes back through its releases until one asks for little enough. That
one is often years old, and was never meant for the cell's torch.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from imagebuilder.compat.packages import applies, parse
from imagebuilder.errors import Refused
from imagebuilder.lock.compiling import Resolved
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.listing import AT_ONCE, Release, listed_releases
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.overrides import in_force
from imagebuilder.lock.proof import brief
from imagebuilder.lock.sides import narrowed
from imagebuilder.lock.wheels import Unsolved, WheelResolver
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import PYPI

MUCH_OLDER = timedelta(days=270)
MANY_RELEASES = 30  # in its place, where an index gives no dates
NOT_THE_STACKS = ("torch", "deepspeed", "pip")


@dataclass(frozen=True)
class Fallback:
    name: str
    locked: Release
    best: Release
    floor: str  # the constraint that leaves out every release so old


@dataclass(frozen=True)
class HeldBack:
    request: Request
    resolver: WheelResolver  # keeps no pins
    kept: Collection[Pin]
    cutoff: datetime | None = None
    why: dict[str, str] = field(
        default_factory=dict
    )  # the reason for each constraint that is not the stack's
    origins: Mapping[str, str] = frozendict()  # where each of the stack's is written
    _releases: dict[str, list[Release]] = field(default_factory=dict)
    _conflicts: dict[str, Refused | None] = field(default_factory=dict)

    def far_fallback(self, resolved: Resolved) -> Fallback | None:
        if not self._torch:
            return None
        chosen = resolved.found.keys() - self._pinned - {*NOT_THE_STACKS}
        dates = {name: each.uploaded for name, each in resolved.found.items() if name in chosen}
        since = self._torch_date and self._torch_date - MUCH_OLDER
        old = [name for name, date in dates.items() if not (date and since) or date < since]
        self._list(old)
        suspects = [
            name for name in old if self._fallback(name, resolved) and not self._asked_for(name, resolved)
        ]
        at_most = self._ceilings(suspects, resolved)  # one run clears most of them
        for name in sorted(suspects, key=lambda name: name not in self._named):
            if not self._fallback(name, resolved, at_most.get(name)):
                continue
            fallback = self._fallback(name, resolved, self._ceilings([name], resolved).get(name))
            chosen_for_the_stack = name in self._named and not self._is_kept(name, resolved)
            if fallback and (
                chosen_for_the_stack or self._conflict([fallback.floor, self._torch], resolved, bare=True)
            ):
                return fallback
        return None

    def needless_fallbacks(self, resolved: Resolved) -> Iterator[str]:
        """Floors for packages with no pin that went back only because others were chosen before them."""
        if self.cutoff and not self.kept:  # an upgrade of everything has rules of its own for what may rise
            return
        for name, newer in self._behind(resolved).items():
            best = None if self._is_kept(name, resolved) else self._best(name, newer, resolved)
            if best and not self._obstacle(name, best, resolved):
                yield f"{name}>={best.version}"

    def refusal(self, fallback: Fallback, resolved: Resolved) -> Conflict:
        name, locked, best = fallback.name, fallback.locked, fallback.best
        age = f"from {locked.uploaded:%B %Y}" if locked.uploaded else f"{MANY_RELEASES} or more releases back"
        return Conflict(
            f"The newest {name} that fits is {locked.version}, {age}, which is too old for {self._torch}.\n"
            f"{_described(self._obstacle(name, best, resolved), name)}",
            f"Give the stack a cell that {name} supports, or loosen what conflicts with it. "
            f"To take the old release all the same, add {name}=={locked.version} to the stack's pip list.",
            packages=(name, "torch"),
        )

    def notes(self, resolved: Resolved) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for name, newer in self._behind(resolved).items():
            if not (best := self._best(name, newer, resolved)):
                cause = f"{self._rule_against(name, newer[0], resolved)}."
            elif self._is_kept(name, resolved):
                cause = "the earlier lock, until `imagebuilder lock --upgrade`."
            elif obstacle := self._obstacle(name, best, resolved):
                cause = f"a conflict: {_described(obstacle, name)}"
            else:
                cause = "what its newer releases require, which is too young or would lower a pin."
            held = f"{name} {_version(name, resolved)} (newest {newer[-1].version})"
            by_cause.setdefault(cause, []).append(held)
        return [f"Held back: {', '.join(held)}, by {cause}" for cause, held in by_cause.items()]

    def origin(self, text: str) -> str:
        """Where a requirement or constraint comes from."""
        if why := self.why.get(text):
            return f"added because {why}"
        return self.origins.get(text) or "added by imagebuilder"

    def cited(self, name: str) -> str:
        """Where the stack limits that package, in brackets, or empty text."""
        request = self.request
        texts = (*request.pip, *request.extensions, *request.constraints, *request.overrides)
        places = {self.origins[t] for t in texts if pip_name_of(t) == name and t in self.origins}
        return f" ({', '.join(sorted(places))})" if places else ""

    def _behind(self, resolved: Resolved) -> dict[str, list[Release]]:
        """The newer releases of each named package that has any."""
        names = sorted(self._named.keys() & resolved.found.keys() - self._pinned)
        self._list(names)
        newer = {n: [r for r in self._releases[n] if r.version > _version(n, resolved)] for n in names}
        return {name: listed for name, listed in newer.items() if listed}

    @cached_property
    def _named(self) -> dict[str, list[Requirement]]:
        named: dict[str, list[Requirement]] = {}
        for text in in_force(self.request):
            if (name := pip_name_of(text)) not in NOT_THE_STACKS:
                named.setdefault(name, []).append(Requirement(text))
        return named

    @cached_property
    def _pinned(self) -> set[str]:
        """By a constraint, as in a project's own lock. No other release is wanted, however old it is."""
        return {
            pip_name_of(text)
            for text in self._applying(self.request.constraints)
            if any(each.operator == "==" and "*" not in each.version for each in parse(text).specifier)
        }

    def _applying(self, texts: Iterable[str]) -> Iterator[str]:
        return (text for text in texts if applies(parse(text), Combination(python=self.request.python)))

    @cached_property
    def _torch(self) -> str:
        if self.request.vendor_torch:
            return f"torch=={self.request.vendor_torch}"
        return next((each for each in self.request.pip if each.startswith("torch==")), "")

    @cached_property
    def _torch_date(self) -> datetime | None:
        """PyTorch's own index gives no dates."""
        wanted = Requirement(self._torch).specifier
        listed = listed_releases(self.resolver.site, PYPI, "torch")
        return next((release.uploaded for release in listed if release.version in wanted), None)

    def _list(self, names: Iterable[str]) -> None:
        missing = [name for name in names if name not in self._releases]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            self._releases.update(zip(missing, pool.map(self.resolver.releases_of, missing), strict=True))

    def _is_kept(self, name: str, resolved: Resolved) -> bool:
        return (name, resolved.found[name].pin.version) in {(pin.name, pin.version) for pin in self.kept}

    def _asked_for(self, name: str, resolved: Resolved) -> bool:
        """`datasets>=2.14` says that the 2.14 releases will do."""
        series = (*_version(name, resolved).release, 0)[:2]
        floors = [
            c for wanted in self._named.get(name, ()) for c in wanted.specifier if c.operator in (">=", "~=")
        ]
        return any((*Version(floor.version).release, 0)[:2] == series for floor in floors)

    def _rule_against(self, name: str, release: Release, resolved: Resolved) -> str:
        """What leaves this release out, whatever it requires."""

        def against(texts: Iterable[str]) -> list[str]:
            own = self._applying(text for text in texts if pip_name_of(text) == name)
            return [text for text in own if release.version not in parse(text).specifier]

        if overrides := against(self.request.overrides):
            return f"the override {overrides[0]}"
        if any(release.version not in wanted.specifier for wanted in self._named.get(name, ())):
            return "the stack's own requirement"
        for text in against(resolved.options["constraints"]):
            if why := self.why.get(text):
                return f"{text}: {why}"
            if origin := self.origins.get(text):
                return f"the constraint {text} ({origin})"
            if text in self.request.constraints:
                return f"the cell's {text}"
        with suppress(InvalidSpecifier):
            if f"{self.request.python}.99" not in SpecifierSet(release.python):
                return f"Python {self.request.python}"
        if self.cutoff and release.uploaded and release.uploaded > self.cutoff:
            return "the three days that an upgrade waits"
        return ""

    def _best(self, name: str, among: list[Release], resolved: Resolved) -> Release | None:
        return next((each for each in reversed(among) if not self._rule_against(name, each, resolved)), None)

    def _fallback(self, name: str, resolved: Resolved, ceiling: Version | None = None) -> Fallback | None:
        version = _version(name, resolved)
        span = [r for r in self._releases[name] if version <= r.version <= (ceiling or r.version)]
        best = self._best(name, span, resolved)
        if not best or span[0].version != version:
            return None
        span = span[: span.index(best) + 1]
        if best.uploaded:
            since = min(best.uploaded, self._torch_date or best.uploaded) - MUCH_OLDER
            too_old = list(takewhile(lambda release: release.uploaded and release.uploaded < since, span))
        else:
            too_old = span[:-MANY_RELEASES]
        return Fallback(name, span[0], best, f"{name}>{too_old[-1].version}") if too_old else None

    def _ceilings(self, names: list[str], resolved: Resolved) -> dict[str, Version]:
        """How far the packages that need these would let them rise. Such a cap is no fallback."""
        if not names:
            return {}
        others = [f"{n}=={each.pin.version}" for n, each in resolved.found.items() if n not in names]
        known = {pin: r for pin, r in resolved.options["known_requirements"].items() if pin.name not in names}
        options: dict[str, Any] = resolved.options | {
            "constraints": [*resolved.options["constraints"], *others],
            "known_requirements": known | {Pin(name): () for name in names},
        }
        found = self.resolver.versions([*self.request.pip, *self.request.extensions], **options)
        return {name: Version(version) for name, version in found.items()}

    def _obstacle(self, name: str, release: Release, resolved: Resolved) -> Refused | None:
        """The cell is tried first, since no change to the stack would help against it."""
        wanted = [f"{name}=={release.version}", *map(str, self._named.get(name, ()))]
        cell = [each for each in self.request.pip if pip_name_of(each) in NOT_THE_STACKS]
        rest = (self._named.keys() & resolved.found.keys()) - {name}
        stack = [f"{n}>={_version(n, resolved)}" for n in sorted(rest)]
        return self._conflict([*wanted, *cell], resolved, bare=True) or self._conflict(
            [*wanted, *self.request.pip, *self.request.extensions, *stack], resolved
        )

    def _conflict(self, requirements: list[str], resolved: Resolved, bare: bool = False) -> Refused | None:
        # An override would take the place of a requirement, and leaves a constraint in force.
        limits = [text for text in requirements if text not in (*self.request.pip, *self.request.extensions)]
        limits = [re.sub(r"\[.*?]", "", text, count=1) for text in limits if self.request.overrides]
        constraints = limits if bare else [*resolved.options["constraints"], *limits]
        options: dict[str, Any] = resolved.options | {"constraints": constraints}
        question = repr((requirements, options["constraints"]))
        if question not in self._conflicts:
            try:
                self.resolver.versions(requirements, **options)
                self._conflicts[question] = None
            except Refused as conflict:
                self._conflicts[question] = conflict
        return self._conflicts[question]


def _described(obstacle: Refused | None, name: str) -> str:
    if not isinstance(obstacle, Unsolved):
        return brief(obstacle.message) if obstacle else f"No later {name} fits with the other packages."
    conflict = narrowed(obstacle, str)
    if not conflict.needs:
        return brief(obstacle.proof)
    against = [side for side in conflict.sides if pip_name_of(side) == conflict.contested != name]
    return " and ".join(conflict.needs) + "".join(f", against {side}" for side in against) + "."


def _version(name: str, resolved: Resolved) -> Version:
    return Version(Version(resolved.found[name].pin.version).public)
