"""Resolves a request's wheels until they keep the limits that their metadata leaves out."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from imagebuilder.compat.limits import Clash
from imagebuilder.errors import Refused
from imagebuilder.lock.compiling import Resolved
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.fallback import FarFallbacks
from imagebuilder.lock.held import HeldBack
from imagebuilder.lock.overrides import clashes_to_avoid
from imagebuilder.lock.request import LOCKING
from imagebuilder.lock.sides import narrowed
from imagebuilder.lock.wheels import Found, Unsolved, WheelResolver
from imagebuilder.spec.packages import name_of

BUILDS_RUST = re.compile(r"(maturin|setuptools[-_.]rust)\b", re.IGNORECASE)


@dataclass
class Fitting:
    """Metadata lets a resolver pair releases that fail together, so it is given more constraints."""

    held: HeldBack
    for_compiled: WheelResolver
    resolver: WheelResolver
    from_conda: Mapping[str, str] = frozendict()  # name -> version
    _floors: list[str] = field(default_factory=list)  # these only grow, so the loops end
    _capped: list[Clash] = field(default_factory=list)

    def __post_init__(self) -> None:
        request = self.held.request
        self._own = LOCKING[request.accelerator.name]
        self._far = FarFallbacks(self.held)
        beside = {f"{name}=={version}": "conda installs it" for name, version in self.from_conda.items()}
        beside |= self._own.caps(request)
        self.held.reasons.why.update(beside)
        self._constraints = [*request.constraints, *beside]
        self.resolved = self._solve([], [])

    def workable(self) -> Resolved:
        """With no source in Rust, no clash and no far fallback."""
        while True:
            self._avoid_rust()
            versions = {name: each.pin.version for name, each in self.resolved.found.items()}
            versions |= self.from_conda
            outgrown = [c for c in self._capped if c.old in versions and not c.has_old(versions)]
            if outgrown and self._fits([c.floor for c in outgrown], dropping=outgrown):
                continue
            known = clashes_to_avoid(versions, self.held.request)
            if clash := next((c for c in known if {c.old, c.new} - self.from_conda.keys()), None):
                self._part(clash, versions)
            elif not (fallback := self._far.first(self.resolved)):
                return self.resolved
            elif not self._fits([fallback.floor]):
                raise self._far.refusal(fallback, self.resolved)

    def best(self) -> Resolved:
        """Also with no named package further back than it has to be."""
        while any(self._fits([floor]) for floor in self.held.needless_fallbacks(self.workable())):
            pass
        return self.resolved

    def for_building(self) -> dict[str, Found]:
        """What the sources are built with. Those of them that are in the image too have its versions."""
        reasons, found = self.held.reasons, self.resolved.found
        exactly = [
            f"{name}=={each.pin.version}" for name, each in found.items() if name not in self.from_conda
        ]
        # As in pip and uv, the stack's constraints do not bind what is only built with.
        added = [text for text in self._constraints if text in reasons.why or text not in reasons.origins]
        try:
            return self.resolver.resolve(self.resolved.build_requires, constraints=added + exactly)
        except Unsolved as whole:
            owners = {
                text: n for n, archive in self.resolved.archives.items() for text in archive.build_requires
            }

            def origin(text: str) -> str:
                if name := owners.get(text):
                    release = f"{name} {found[name].pin.version}"
                    return f"for building {release}, which has no wheel for Python {reasons.request.python}"
                return "in the image" if text in exactly else reasons.origin(text)

            conflict = narrowed(whole, origin)
        sources = [owners[side] for side in conflict.sides if side in owners]
        raise Conflict(
            conflict.message,
            "Ask for a release that has a wheel, or give the cell a Python that this one has wheels for.",
            proof=conflict.proof,
            packages=(*sources, *conflict.packages, "python"),
            sides=reasons.stacks_own(*sources),
        )

    def _avoid_rust(self) -> None:
        """An old release often has wheels for older Pythons only, and uv then takes its source."""
        request = self.held.request
        if "rust" in map(name_of, request.conda):
            return
        while name := next(filter(self._is_built_with_rust, self.resolved.archives), None):
            release = f"{name} {self.resolved.found[name].pin.version}{self.held.reasons.cited(name)}"
            self.resolver.wheels_only.add(name)
            if not self._fits([]):
                raise Conflict(
                    f"The packages need {release}, which has no wheel for Python {request.python}.\n"
                    "Its source is in Rust, and a build has no network to fetch crates.",
                    f"Give the cell a Python that it has wheels for, or loosen what holds {name} back. "
                    "If the source includes its crates, add rust to the stack's conda list.",
                    packages=(name, "python"),
                )

    def _is_built_with_rust(self, name: str) -> bool:
        is_open = name not in (*self.resolver.wheels_only, *self.from_conda, *self.resolved.extensions)
        return is_open and any(map(BUILDS_RUST.match, self.resolved.archives[name].build_requires))

    def _part(self, clash: Clash, versions: Mapping[str, str]) -> None:
        self.held.reasons.why[clash.cap] = clash.why
        # Something holds the old one down already, so the new one gives way first.
        if clash.new not in self.from_conda and self._fits([], capping=[clash]):
            return
        if clash.old in self.from_conda or not self._fits([clash.floor]):
            pair = (
                f"{name} {versions[name]}{self.held.reasons.cited(name)}" for name in (clash.old, clash.new)
            )
            raise Conflict(
                f"The packages need {' with '.join(pair)}, which cannot work: {clash.why}.",
                f"Loosen the stack so that {clash.cap} or {clash.floor} fits. If your code works around it, "
                "list both packages under `overrides`.",
                packages=(clash.old, clash.new),
                sides=self.held.reasons.stacks_own(clash.old, clash.new),
            )

    def _fits(self, floors: list[str], capping: Sequence[Clash] = (), dropping: Sequence[Clash] = ()) -> bool:
        floors, capped = self._floors + floors, [c for c in (*self._capped, *capping) if c not in dropping]
        with suppress(Refused):
            self.resolved = self._solve(floors, capped)
            self._floors, self._capped = floors, capped
            return True
        return False

    def _solve(self, floors: list[str], capped: list[Clash]) -> Resolved:
        constraints = [*self._constraints, *floors, *(clash.cap for clash in capped)]
        return self._own.resolve_wheels(self.held.request, self.for_compiled, self.resolver, constraints)
