"""Finds a package that has fallen back too far.

A resolver that cannot fit a package goes back through its releases until one asks for little enough. That
one is often years old, and was never meant for the cell's torch.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from imagebuilder.lock.compiling import Resolved
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.held import NOT_THE_STACKS, HeldBack, described, version_of
from imagebuilder.lock.listing import Release, listed_releases
from imagebuilder.lock.lockfile import Pin
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import PYPI

MUCH_OLDER = timedelta(days=270)
MANY_RELEASES = 30  # in its place, where an index gives no dates


@dataclass(frozen=True)
class Fallback:
    name: str
    locked: Release
    best: Release
    floor: str  # the constraint that leaves out every release so old


@dataclass(frozen=True)
class FarFallbacks:
    held: HeldBack

    def first(self, resolved: Resolved) -> Fallback | None:
        if not self._torch:
            return None
        chosen = resolved.found.keys() - self.held.pinned - {*NOT_THE_STACKS}
        dates = {name: each.uploaded for name, each in resolved.found.items() if name in chosen}
        since = self._torch_date and self._torch_date - MUCH_OLDER
        old = [name for name, date in dates.items() if not (date and since) or date < since]
        self.held.list_releases(old)
        suspects = [
            name for name in old if self._fallback(name, resolved) and not self._asked_for(name, resolved)
        ]
        at_most = self._ceilings(suspects, resolved)  # one run clears most of them
        for name in sorted(suspects, key=lambda name: name not in self.held.named):
            if not self._fallback(name, resolved, at_most.get(name)):
                continue
            fallback = self._fallback(name, resolved, self._ceilings([name], resolved).get(name))
            chosen_for_the_stack = name in self.held.named and not self.held.is_kept(name, resolved)
            if fallback and (
                chosen_for_the_stack or self.held.conflict([fallback.floor, self._torch], resolved, bare=True)
            ):
                return fallback
        return None

    def refusal(self, fallback: Fallback, resolved: Resolved) -> Conflict:
        name, locked, best = fallback.name, fallback.locked, fallback.best
        age = f"from {locked.uploaded:%B %Y}" if locked.uploaded else f"{MANY_RELEASES} or more releases back"
        obstacle = described(self.held.obstacle(name, best, resolved), name)
        return Conflict(
            f"The newest {name} that fits is {locked.version}, {age}, which is too old for {self._torch}.\n"
            f"{obstacle.message}",
            f"Give the stack a cell that {name} supports, or loosen what conflicts with it. "
            f"To take the old release all the same, add {name}=={locked.version} to the stack's pip list.",
            proof=obstacle.proof,
            packages=(name, "torch"),
            sides=self.held.reasons.stacks_own(*map(pip_name_of, obstacle.sides)),
        )

    @cached_property
    def _torch(self) -> str:
        if self.held.request.vendor_torch:
            return f"torch=={self.held.request.vendor_torch}"
        return next((each for each in self.held.request.pip if each.startswith("torch==")), "")

    @cached_property
    def _torch_date(self) -> datetime | None:
        """PyTorch's own index gives no dates."""
        wanted = Requirement(self._torch).specifier
        listed = listed_releases(self.held.resolver.site, PYPI, "torch")
        return next((release.uploaded for release in listed if release.version in wanted), None)

    def _asked_for(self, name: str, resolved: Resolved) -> bool:
        """`datasets>=2.14` says that the 2.14 releases will do."""
        series = (*version_of(name, resolved).release, 0)[:2]
        floors = [
            c
            for wanted in self.held.named.get(name, ())
            for c in wanted.specifier
            if c.operator in (">=", "~=")
        ]
        return any((*Version(floor.version).release, 0)[:2] == series for floor in floors)

    def _fallback(self, name: str, resolved: Resolved, ceiling: Version | None = None) -> Fallback | None:
        version = version_of(name, resolved)
        span = [r for r in self.held.releases[name] if version <= r.version <= (ceiling or r.version)]
        best = self.held.best(name, span, resolved)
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
        found = self.held.resolver.versions(
            [*self.held.request.pip, *self.held.request.extensions], **options
        )
        return {name: Version(version) for name, version in found.items()}
