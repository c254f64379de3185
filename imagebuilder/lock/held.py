"""Finds the packages that a resolution holds below their newest release, and what holds them."""

import re
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from imagebuilder.compat.asked import applies, parse
from imagebuilder.errors import Refused
from imagebuilder.lock.compiling import Resolved
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.listing import AT_ONCE, Release
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.overrides import in_force
from imagebuilder.lock.proof import brief
from imagebuilder.lock.reasons import Reasons
from imagebuilder.lock.sides import narrowed
from imagebuilder.lock.wheels import Unsolved, WheelResolver
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.packages import pip_name_of

MOST_NAMED = 10
NOT_THE_STACKS = ("torch", "deepspeed", "pip")


@dataclass(frozen=True)
class HeldBack:
    reasons: Reasons
    resolver: WheelResolver  # keeps no pins
    kept: Collection[Pin]
    cutoff: datetime | None = None
    releases: dict[str, list[Release]] = field(default_factory=dict)
    _conflicts: dict[str, Refused | None] = field(default_factory=dict)

    @property
    def request(self) -> Request:
        return self.reasons.request

    def needless_fallbacks(self, resolved: Resolved) -> Iterator[str]:
        """Floors for packages with no pin that went back only because others were chosen before them."""
        if self.cutoff and not self.kept:  # an upgrade of everything has rules of its own for what may rise
            return
        for name, newer in self._behind(resolved).items():
            best = None if self.is_kept(name, resolved) else self.best(name, newer, resolved)
            if best and not self.obstacle(name, best, resolved):
                yield f"{name}>={best.version}"

    def notes(self, resolved: Resolved) -> list[str]:
        by_cause: dict[str, list[str]] = {}
        for name, newer in self._behind(resolved).items():
            if not (best := self.best(name, newer, resolved)):
                cause = f"{self._rule_against(name, newer[0], resolved)}."
            elif self.is_kept(name, resolved):
                cause = "the earlier lock, until `imagebuilder lock --upgrade`."
            elif obstacle := self.obstacle(name, best, resolved):
                cause = f"a conflict: {described(obstacle, name).message}"
            else:
                cause = "what its newer releases require, which is too young or would lower a pin."
            held = f"{name} {version_of(name, resolved)} (newest {newer[-1].version})"
            by_cause.setdefault(cause, []).append(held)
        return [f"Held back: {_some(held)}, by {cause}" for cause, held in by_cause.items()]

    def _behind(self, resolved: Resolved) -> dict[str, list[Release]]:
        """The newer releases of each named package that has any."""
        names = sorted(self.named.keys() & resolved.found.keys() - self.pinned)
        self.list_releases(names)
        newer = {n: [r for r in self.releases[n] if r.version > version_of(n, resolved)] for n in names}
        return {name: listed for name, listed in newer.items() if listed}

    @cached_property
    def named(self) -> dict[str, list[Requirement]]:
        named: dict[str, list[Requirement]] = {}
        for text in in_force(self.request):
            if (name := pip_name_of(text)) not in NOT_THE_STACKS:
                named.setdefault(name, []).append(Requirement(text))
        return named

    @cached_property
    def pinned(self) -> set[str]:
        """By a constraint, as in a project's own lock. No other release is wanted, however old it is."""
        return {
            pip_name_of(text)
            for text in self._applying(self.request.constraints)
            if any(each.operator == "==" and "*" not in each.version for each in parse(text).specifier)
        }

    def _applying(self, texts: Iterable[str]) -> Iterator[str]:
        return (text for text in texts if applies(parse(text), Combination(python=self.request.python)))

    def list_releases(self, names: Iterable[str]) -> None:
        missing = [name for name in names if name not in self.releases]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            self.releases.update(zip(missing, pool.map(self.resolver.releases_of, missing), strict=True))

    def is_kept(self, name: str, resolved: Resolved) -> bool:
        return (name, resolved.found[name].pin.version) in {(pin.name, pin.version) for pin in self.kept}

    def _rule_against(self, name: str, release: Release, resolved: Resolved) -> str:
        """What leaves this release out, whatever it requires."""

        def against(texts: Iterable[str]) -> list[str]:
            own = self._applying(text for text in texts if pip_name_of(text) == name)
            return [text for text in own if release.version not in parse(text).specifier]

        if overrides := against(self.request.overrides):
            return f"the override {overrides[0]}"
        if any(release.version not in wanted.specifier for wanted in self.named.get(name, ())):
            return "the stack's own requirement"
        for text in against(resolved.options["constraints"]):
            if why := self.reasons.why.get(text):
                return f"{text}: {why}"
            if origin := self.reasons.origins.get(text):
                return f"the constraint {text} ({origin})"
            if text in self.request.constraints:
                return f"the cell's {text}"
        with suppress(InvalidSpecifier):
            if f"{self.request.python}.99" not in SpecifierSet(release.python):
                return f"Python {self.request.python}"
        if self.cutoff and release.uploaded and release.uploaded > self.cutoff:
            return "the three days that an upgrade waits"
        return ""

    def best(self, name: str, among: list[Release], resolved: Resolved) -> Release | None:
        return next((each for each in reversed(among) if not self._rule_against(name, each, resolved)), None)

    def obstacle(self, name: str, release: Release, resolved: Resolved) -> Refused | None:
        """The cell is tried first, since no change to the stack would help against it."""
        wanted = [f"{name}=={release.version}", *map(str, self.named.get(name, ()))]
        cell = [each for each in self.request.pip if pip_name_of(each) in NOT_THE_STACKS]
        rest = (self.named.keys() & resolved.found.keys()) - {name}
        stack = [f"{n}>={version_of(n, resolved)}" for n in sorted(rest)]
        return self.conflict([*wanted, *cell], resolved, bare=True) or self.conflict(
            [*stack, *wanted, *self.request.pip, *self.request.extensions], resolved
        )

    def conflict(self, requirements: list[str], resolved: Resolved, bare: bool = False) -> Refused | None:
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


def described(obstacle: Refused | None, name: str) -> Conflict:
    """In one sentence, for a reader who has been told that a release of `name` does not fit."""
    if not isinstance(obstacle, Unsolved):
        return Conflict(brief(obstacle.message) if obstacle else "No later release fits with the others.")
    conflict = narrowed(obstacle, str)
    against = [
        f", against {side}" for side in conflict.sides if pip_name_of(side) == conflict.contested != name
    ]
    text = f"{' and '.join(conflict.needs)}{''.join(against)}." if conflict.needs else brief(obstacle.proof)
    return Conflict(text, proof=obstacle.proof, sides=conflict.sides)


def _some(texts: list[str]) -> str:
    return ", ".join(texts[:MOST_NAMED]) + f" and {len(texts) - MOST_NAMED} more" * (len(texts) > MOST_NAMED)


def version_of(name: str, resolved: Resolved) -> Version:
    return Version(Version(resolved.found[name].pin.version).public)
