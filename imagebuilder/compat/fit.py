"""Which release of a package in tables/packages.csv a resolver would take, or why none fits."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from imagebuilder.compat import facts
from imagebuilder.compat.asked import Ask, cannot_be_met, parse
from imagebuilder.compat.limits import Clash, known_clashes

_version = cache(Version)
_bounds = cache(SpecifierSet)


class Setting(NamedTuple):
    """All of a cell and its stack that decides whether a release fits. An empty text matches any."""

    torch: str
    triton: str  # the range that torch requires
    python: str = ""
    cuda: str = ""  # the major version
    numpy: tuple[str, ...] = ()  # the cell's pins and what the stack asks
    overridden: frozenset[str] = frozenset()


class Misfit(NamedTuple):
    reason: str  # follows the release's name
    blamed: tuple[str, ...]
    package: str = ""  # whose override lifts it


class Choice(NamedTuple):
    """The newest release that fits or, if none does, the one that comes closest."""

    version: str
    needs: facts.Needs
    misfits: tuple[Misfit, ...] = ()
    lifted: tuple[Misfit, ...] = ()
    blamed: tuple[str, ...] = ()  # by any of the releases
    outrun: str = ""  # a later release for which the torch is too new, where this one only sets no limit

    @property
    def has_other_torch(self) -> bool:
        return any(misfit.blamed == ("torch",) for misfit in self.misfits)


@cache
def choose(name: str, asks: tuple[Ask, ...], setting: Setting) -> Choice | None:
    """None if the table cannot tell: it lists no release that `asks` allow, or an older one may fit."""
    failed: list[Choice] = []
    for version, rows in _allowed(name, asks):
        needs = next((row for row in rows if setting.python in row.python), rows[0])
        misfits = (*_stated_misfits(needs, setting), *_hidden_misfits(name, version, setting))
        if standing := tuple(each for each in misfits if each.package not in setting.overridden):
            failed.append(Choice(version, needs, standing))
        else:
            outrun = (each.version for each in failed if _ends_before(each.needs.torch.value, setting.torch))
            return Choice(version, needs, lifted=misfits, outrun=next(outrun, ""))
    if not failed or _older_may_fit(name, asks, setting.torch):
        return None
    closest = min(failed, key=lambda each: (each.has_other_torch, len(each.misfits)))
    blamed = dict.fromkeys(field for each in failed for misfit in each.misfits for field in misfit.blamed)
    return closest._replace(blamed=tuple(blamed))


@cache
def releases_of(name: str) -> dict[str, list[facts.Needs]]:
    """Newest first."""
    found: dict[str, list[facts.Needs]] = {}
    for row in facts.bound_packages()[name]:
        for version in row.releases.split():
            found.setdefault(version, []).append(row)
    return {version: found[version] for version in sorted(found, key=_version, reverse=True)}


@cache
def triton_of(torch: str, python: str | None = "") -> str:
    """What PyPI's wheel requires, which other builds share. Some have none on their newest Python."""
    rows = releases_of("torch").get(torch, ())
    return next((row.triton for row in rows if row.triton and (python or "") in row.python), "")


@cache
def needs_torch(name: str) -> bool:
    return any(row.torch != facts.Fact.read("") for row in facts.bound_packages()[name]) or bool(
        _clashes_of(name)
    )


@cache
def _allowed(name: str, asks: tuple[Ask, ...]) -> list[tuple[str, list[facts.Needs]]]:
    wanted = [parse(ask.text).specifier for ask in asks]
    return [
        (version, rows)
        for version, rows in releases_of(name).items()
        if all(each.contains(_version(version), prereleases=True) for each in wanted)
    ]


@cache
def _stated_misfits(needs: facts.Needs, setting: Setting) -> list[Misfit]:
    found = []
    if setting.python not in needs.python:
        found.append(
            Misfit(f"is for Python {needs.python.replace(' ', ', ')}, not {setting.python}", ("python",))
        )
    if needs.cuda and setting.cuda not in needs.cuda:
        reason = f"is built for CUDA {needs.cuda.replace(' ', ' and ')}, not {setting.cuda}"
        found.append(Misfit(reason, ("cuda", "torch")))
    if setting.torch and _version(setting.torch) not in _bounds(needs.torch.value):
        found.append(Misfit(f"needs torch{needs.torch.value}, not {setting.torch}", ("torch",), "torch"))
    if needs.triton and cannot_be_met(f"triton{needs.triton}", own := f"triton{setting.triton}"):
        found.append(Misfit(f"needs triton{needs.triton}, not torch's {own}", ("torch",), "triton"))
    if needs.numpy and (
        other := [text for text in setting.numpy if cannot_be_met(f"numpy{needs.numpy}", text)]
    ):
        found.append(Misfit(f"needs numpy{needs.numpy}, not {other[0]}", ("torch", "deepspeed"), "numpy"))
    return found


def _hidden_misfits(name: str, version: str, setting: Setting) -> Iterator[Misfit]:
    if clashes := _clashes_of(name):
        beside = {"torch": setting.torch, "triton": "" if "triton" in setting.overridden else setting.triton}
        versions = {package: known for package, known in beside.items() if known} | {name: version}
        if clash := next((each for each in clashes if each.is_among(versions)), None):
            yield Misfit(f"fails with torch {setting.torch}: {clash.why}", ("torch",))


@cache
def _clashes_of(name: str) -> list[Clash]:
    return [clash for clash in known_clashes() if name in (clash.old, clash.new)]


def _older_may_fit(name: str, asks: tuple[Ask, ...], torch: str) -> bool:
    first, (needs, *_) = next(reversed(releases_of(name).items()))
    starts_after = bool(torch) and cannot_be_met(f"torch{needs.torch.value}", f"torch<={torch}")
    return starts_after and not cannot_be_met(*(ask.text for ask in asks), f"{name}<{first}")


def _ends_before(bounds: str, torch: str) -> bool:
    return bool(torch) and cannot_be_met(f"torch{bounds}", f"torch>={torch}")
