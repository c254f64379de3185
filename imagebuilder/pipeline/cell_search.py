"""Finds the best cell in which a stack locks.

The tables rule out what they can. One resolution with torch and DeepSpeed left free then tells which releases
the requirements want, so that as a rule only the cell that is chosen has to be locked.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from packaging.version import Version

from imagebuilder.compat import facts
from imagebuilder.compat.asked import from_pypi
from imagebuilder.compat.checked import CheckedCell, refused
from imagebuilder.compat.nvidia import PYTHONS
from imagebuilder.compat.pick import Machines, each_build, runs_on_machines
from imagebuilder.compat.torch_build import pythons_of
from imagebuilder.compat.versions import newest, numbers
from imagebuilder.compat.wishes import meets
from imagebuilder.errors import NotReady, Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.direct import resolve_with_direct
from imagebuilder.lock.lockfile import Lock
from imagebuilder.lock.proof import blames_python, mentions
from imagebuilder.lock.request import request_for
from imagebuilder.lock.store import nearest_built_in
from imagebuilder.lock.trial import left_free
from imagebuilder.lock.verdict import require_compilable
from imagebuilder.pipeline.better_python import python_with_wheels
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.spec.cell import Cell, Combination
from imagebuilder.spec.sources import PYPI

MOST_RESOLUTIONS = 16


@dataclass(frozen=True)
class Choice:
    cell: CheckedCell
    lock: Lock


@dataclass(frozen=True)
class Setback:
    cell: CheckedCell
    failure: Refused | NotReady

    @property
    def packages(self) -> tuple[str, ...]:
        return self.failure.packages if isinstance(self.failure, Conflict) else ()

    @property
    def words(self) -> str:
        return f"{self.failure.message}\n{self.failure.proof if isinstance(self.failure, Conflict) else ''}"

    @property
    def blames_versions(self) -> bool:
        """Otherwise no other torch would help."""
        names = ("torch", "deepspeed", "CUDA", "cuda-version")
        named = (name in self.packages or mentions(self.words, name) for name in names)
        return isinstance(self.failure, NotReady) or any(named)

    @property
    def blames_python(self) -> bool:
        return "python" in self.packages or blames_python(self.words) or "Failed to build" in self.words


@dataclass
class CellSearch:
    wanted: Cell  # the versions that it gives are kept
    machines: Machines
    site: Site
    rank: Callable[[CheckedCell], tuple[bool, ...]]  # lower first; within a rank, the newest torch that fits
    step: Callable[[str], None] = lambda _: None
    needs: frozenset[str] = frozenset()  # of torch and deepspeed: there even if no package brings them
    first_python: str | None = None
    known_to_fail: Combination | None = None
    setbacks: list[Setback] = field(default_factory=list)
    resolutions: int = 0

    def __post_init__(self) -> None:
        self.site = self.site.with_indexes(self.wanted.stack.indexes)

    def best(self) -> Choice | None:
        for python in self.pythons():
            earlier = len(self.setbacks)
            if choice := self.on_python(python):
                return self._with_fewer_sources(choice)
            if (new := self.setbacks[earlier:]) and not any(setback.blames_python for setback in new):
                break
        return None

    def pythons(self) -> list[str]:
        """In order of preference. If the stack wishes for none of them, the rules are left to say so."""
        if given := self.wanted.versions.python:
            return [given]
        latest = [each for each in pythons_of(newest(facts.torch_builds())) if not each.endswith("t")]
        listed = dict.fromkeys([self.first_python, *PYTHONS, *latest])
        return [each for each in listed if each and meets(self.wanted.stack, "python", each)] or [PYTHONS[0]]

    def judged(self, python: str) -> Iterator[CheckedCell]:
        """Every build of torch, with what the tables hold against it."""
        asked = replace(self.wanted.versions, python=python)
        return each_build(replace(self.wanted, versions=asked), self.machines)

    def on_python(self, python: str) -> Choice | None:
        left = sorted((cell for cell in self.judged(python) if runs_on_machines(cell, ())), key=self.rank)
        while left and self.resolutions < MOST_RESOLUTIONS:
            tried = [cell for cell in left if self.rank(cell) == self.rank(left[0])]
            cell, is_free = tried[0], True
            try:
                found = self._left_free(tried)
                tried = [c for c in tried if c.versions.torch == found.get("torch", c.versions.torch)][:1]
                cell, is_free = self._completed(tried[0], found), False
                if cell.problems:
                    # The newest DeepSpeed that fits is too old for this torch, and perhaps for more of them.
                    tried += [c for c in left if self.changed(c, deepspeed=cell.versions.deepspeed).problems]
                    raise refused(cell.problems)
                if cell.versions != self.known_to_fail:
                    return self._locked(cell)
            except (Refused, NotReady) as failure:
                if isinstance(failure, NotReady):
                    source = cell.derived.torch_source
                    if is_free or source == PYPI.alias:
                        raise
                    tried = [c for c in left if c.derived.torch_source != PYPI.alias]
                elif is_free:  # another build of a release requires the same
                    releases = {c.versions.torch for c in tried}
                    tried = [c for c in left if c.versions.torch in releases]
                self.setbacks.append(Setback(cell, failure))
                unread = is_free and not isinstance(failure, Conflict)
                if unread or not (cell.problems or self.setbacks[-1].blames_versions):
                    break
            left = [c for c in left if not any(c is each for each in tried)]
        return None

    def _with_fewer_sources(self, choice: Choice) -> Choice:
        with site_network(self.site):
            python, releases = python_with_wheels(choice.lock, self.pythons(), self.site)
        if not releases or python == choice.cell.versions.python or not (other := self.on_python(python)):
            return choice
        lack = Refused(f"It has no wheel of {', '.join(releases)}.")
        self.setbacks.append(Setback(choice.cell, lack))
        return other

    def _left_free(self, among: list[CheckedCell]) -> dict[str, str]:
        v, given = among[0].versions, self.wanted.versions
        torch = torch_range({cell.versions.torch or "" for cell in among})
        self._count(f"asking which torch the requirements want, on Python {v.python}")
        # Only whether the cell has them counts here.
        free = replace(
            v,
            torch=v.torch if "torch" in self.needs else None,
            deepspeed="any" if "deepspeed" in self.needs or given.deepspeed else None,
        )
        bounds = [torch, *([f"deepspeed=={v.deepspeed}"] if given.deepspeed else [])]
        found = left_free(replace(among[0], versions=free), self.site, constraints=bounds)
        return {name: Version(found[name]).base_version for name in ("torch", "deepspeed") if name in found}

    def _completed(self, cell: CheckedCell, found: dict[str, str]) -> CheckedCell:
        deepspeed = found.get("deepspeed")
        if deepspeed and not from_pypi(cell.stack, "deepspeed"):  # a fork is taken for the release before it
            listed = facts.deepspeed_releases()
            deepspeed = newest([listed[0], *(each for each in listed if numbers(each) <= numbers(deepspeed))])
        if "torch" in found or deepspeed:
            return self.changed(cell, deepspeed=deepspeed)
        return self.changed(cell, torch=None, torch_build=None)

    def changed(self, cell: CheckedCell, **changes: str | None) -> CheckedCell:
        """GPUs that were not given follow from the versions, as far as the driver knows them."""
        other = replace(self.wanted, versions=replace(cell.asked, **changes))  # type: ignore[arg-type]
        gpus = other.versions.gpus or self.machines.known(self.machines.check(other).versions.gpus)
        return self.machines.check(replace(other, versions=replace(other.versions, gpus=gpus)))

    def _locked(self, cell: CheckedCell) -> Choice:
        self._count(f"locking {cell.variant}")
        start = nearest_built_in(cell)
        lock = resolve_with_direct(request_for(cell), self.site, start, origins=cell.stack.origins)
        require_compilable(cell, lock)
        return Choice(cell, lock)

    def _count(self, step: str) -> None:
        self.resolutions += 1
        self.step(step)


def torch_range(releases: set[str]) -> str:
    """A requirement that these releases meet, and no other in the tables."""
    listed = sorted(facts.torch_builds(), key=numbers)
    oldest, last = min(releases, key=numbers), newest(releases)
    gaps = [each for each in listed[listed.index(oldest) : listed.index(last)] if each not in releases]
    return f"torch>={oldest},<={last}" + "".join(f",!={each}" for each in gaps)
