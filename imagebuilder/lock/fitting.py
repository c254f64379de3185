"""Resolves a request's wheels until they keep the limits that their metadata leaves out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from imagebuilder.compat.limits import Clash, clashes
from imagebuilder.errors import Refused
from imagebuilder.lock.compiling import Resolved
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.held import HeldBack
from imagebuilder.lock.request import LOCKING
from imagebuilder.lock.wheels import WheelResolver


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
        beside = {f"{name}=={version}": "conda installs it" for name, version in self.from_conda.items()}
        beside |= self._own.caps(request)
        self.held.why.update(beside)
        self.constraints = [*request.constraints, *beside]
        self.resolved = self._solve([], [])

    def workable(self) -> Resolved:
        """With no clash and no far fallback."""
        while True:
            versions = {name: each.pin.version for name, each in self.resolved.found.items()}
            versions |= self.from_conda
            outgrown = [c for c in self._capped if c.old in versions and not c.has_old(versions)]
            if outgrown and self._fits([c.floor for c in outgrown], dropping=outgrown):
                continue
            if clash := next((c for c in clashes(versions) if {c.old, c.new} - self.from_conda.keys()), None):
                self._part(clash, versions)
            elif not (fallback := self.held.far_fallback(self.resolved)):
                return self.resolved
            elif not self._fits([fallback.floor]):
                raise self.held.refusal(fallback, self.resolved)

    def best(self) -> Resolved:
        """Also with no named package further back than it has to be."""
        while any(self._fits([floor]) for floor in self.held.needless_fallbacks(self.workable())):
            pass
        return self.resolved

    def _part(self, clash: Clash, versions: Mapping[str, str]) -> None:
        self.held.why[clash.cap] = clash.why
        # Something holds the old one down already, so the new one gives way first.
        if clash.new not in self.from_conda and self._fits([], capping=[clash]):
            return
        if clash.old in self.from_conda or not self._fits([clash.floor]):
            pair = (f"{name} {versions[name]}{self.held.cited(name)}" for name in (clash.old, clash.new))
            raise Conflict(
                f"The packages need {' with '.join(pair)}, which cannot work: {clash.why}.",
                f"Loosen the stack so that {clash.cap} or {clash.floor} fits.",
                packages=(clash.old, clash.new),
            )

    def _fits(self, floors: list[str], capping: Sequence[Clash] = (), dropping: Sequence[Clash] = ()) -> bool:
        floors, capped = self._floors + floors, [c for c in (*self._capped, *capping) if c not in dropping]
        with suppress(Refused):
            self.resolved = self._solve(floors, capped)
            self._floors, self._capped = floors, capped
            return True
        return False

    def _solve(self, floors: list[str], capped: list[Clash]) -> Resolved:
        constraints = [*self.constraints, *floors, *(clash.cap for clash in capped)]
        return self._own.resolve_wheels(self.held.request, self.for_compiled, self.resolver, constraints)
