"""Upgrades that leave out the newest releases: most broken and malicious ones are withdrawn within days."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from typing import Any

from packaging.version import Version

from imagebuilder.errors import Refused
from imagebuilder.lock.lockfile import Pin
from imagebuilder.lock.wheels import Found, WheelResolver
from imagebuilder.spec.sources import PYPI

SETTLING_TIME = timedelta(days=3)


@dataclass(frozen=True)
class Upgrade[Package]:
    """Starts from an answer that works, so that no exception made for it can leave the solver without one."""

    current: Mapping[str, Package]  # solved with no cutoff, keeping the lock's pins
    pinned: Set[str]  # the names whose pins it did keep
    young: Set[str]  # the names whose current release is past the cutoff
    order: Callable[[Package], Any]
    # The newest settled packages. It may also take the current release of the first names, and must take
    # that of the second.
    solve: Callable[[Set[str], Set[str]], dict[str, Package]]

    def result(self) -> dict[str, Package]:
        allowed = self.young
        found = self._lowering_nothing(allowed)
        for name in sorted(self.young - self.pinned):
            with suppress(Refused):  # nothing older fits, as when the matrix names this release
                found = self._lowering_nothing(allowed - {name})
                allowed = allowed - {name}
        return found

    def _lowering_nothing(self, allowed: Set[str]) -> dict[str, Package]:
        held: set[str] = set()
        while True:
            found = self.solve(allowed, held)
            lowered = {
                name
                for name in found.keys() & (self.pinned - held)
                if self.order(found[name]) < self.order(self.current[name])
            }
            if not lowered:
                return found
            held |= lowered


@dataclass(frozen=True, kw_only=True)
class WheelUpgrader(WheelResolver):
    cutoff: datetime
    previous: Sequence[Pin]

    @classmethod
    def like(cls, resolver: WheelResolver, cutoff: datetime, previous: Sequence[Pin]) -> WheelUpgrader:
        """The pins that `resolver` keeps do not rise."""
        return cls(**_fields_of(resolver), cutoff=cutoff, previous=previous)

    def resolve(self, requirements: Iterable[str], **options: Any) -> dict[str, Found]:
        plain = WheelResolver(**_fields_of(self))
        if options.get("before"):
            return plain.resolve(requirements, **options)
        requirements, constraints = list(requirements), list(options.pop("constraints", ()))
        versions = {pin.name: pin.version for pin in self.previous}
        keep = [*self.previous, *(pin for pin in self.keep if pin.name not in versions)]
        current = replace(plain, keep=keep).resolve(requirements, constraints=constraints, **options)

        # uv hides files that have no date, and many private indexes and mirrors give none.
        dated = {name: each.uploaded for name, each in current.items() if each.uploaded}
        undated = (current.keys() | self.sources.keys()) - dated.keys()
        default_is_dated = any(current[name].source == PYPI for name in dated)

        def solve(allowed: Set[str], held: Set[str]) -> dict[str, Found]:
            limits = [f"{name}<={_version(current[name]).public}" for name in allowed]
            limits += [f"{name}=={_version(current[name])}" for name in held]
            return plain.resolve(
                requirements,
                constraints=constraints + limits,
                before=self.cutoff if default_is_dated else None,
                cutoffs=dict.fromkeys(dated, self.cutoff) | dict.fromkeys([*undated, *allowed, *held]),
                **options,
            )

        pinned = {name for name, each in current.items() if versions.get(name) == each.pin.version}
        young = {name for name, uploaded in dated.items() if uploaded > self.cutoff}
        found = Upgrade(current, pinned, young, _version, solve).result()
        # A release that stays keeps its file, even if others have been added to it.
        return {
            name: current[name] if name in pinned and each.pin.version == versions[name] else each
            for name, each in found.items()
        }


def _fields_of(resolver: WheelResolver) -> dict[str, Any]:
    return {each.name: getattr(resolver, each.name) for each in fields(WheelResolver)}


def _version(found: Found) -> Version:
    return Version(found.pin.version)
