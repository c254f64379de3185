"""Rules for packages that are bound to a release of torch, Triton or CUDA, from tables/packages.csv.

The newest release that the stack allows and that fits the cell is the one that a resolver takes. If the table
lists releases that the stack allows and none fits, the cell is refused; if it lists none, nothing is said.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from packaging.version import Version

from imagebuilder.compat import facts
from imagebuilder.compat.asked import Ask, asks_of, cannot_be_met, from_pypi, parse
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown
from imagebuilder.compat.held import triton_of
from imagebuilder.compat.limits import Clash, known_clashes
from imagebuilder.compat.versions import cuda_of, major
from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY

MOST_TORCHES_NAMED = 6
_OF_TORCH = (*TORCH_FAMILY, "triton")


class Setting(NamedTuple):
    """All of a cell and its stack that decides whether a release fits."""

    python: str
    torch: str
    cuda: int  # the major version
    numpy: tuple[str, ...]  # the cell's pins and what the stack asks
    overridden: frozenset[str]


class Misfit(NamedTuple):
    reason: str  # follows the release's name
    blamed: tuple[str, ...]
    package: str = ""  # whose override lifts it


class Choice(NamedTuple):
    """The release that a resolver would take or, if none fits, the one that comes closest."""

    version: str
    needs: facts.Needs
    misfits: tuple[Misfit, ...] = ()
    lifted: tuple[Misfit, ...] = ()
    blamed: tuple[str, ...] = ()  # by any of the releases
    outrun: str = ""  # a later release whose torch is too old for the cell, where this one only sets no limit

    @property
    def has_other_torch(self) -> bool:
        return any(misfit.blamed == ("torch",) for misfit in self.misfits)

    @property
    def is_sure(self) -> bool:
        return self.needs.wheel and self.needs.torch.sure


def bound_to_torch(stack: Stack, v: Combination) -> bool:
    return any(name in _OF_TORCH or _needs_torch(name) for name in _listed(stack, v))


def bound_rules(cell: CheckedCell) -> Findings:
    v = cell.versions
    for name, choice in _choices(cell):
        release = f"{name} {choice.version}"
        if choice.misfits:
            yield _refusal(cell, name, choice)
        elif choice.lifted:
            yield Unknown(
                f"{release} {_reasons(choice.lifted)}. An override sets that aside, and it may fail to load."
            )
        elif choice.outrun:
            yield Unknown(
                f"{name} {choice.outrun} does not support torch {v.torch}. A resolver would go back to "
                f"{choice.version}, which only sets no limit."
            )
        elif not choice.needs.torch.sure:
            yield Note(
                f"{release} is compiled for one release of torch, and its metadata does not say which."
            )
        else:
            compiled = "" if choice.needs.wheel else f" It has no wheel for Python {v.python}."
            yield Note(
                f"{release} is the newest release that the stack allows and that fits the cell.{compiled}"
            )


def vouched_for(cell: CheckedCell) -> list[str]:
    """Two such packages may pin a third differently, which only a resolver sees."""
    choices = dict(_choices(cell))
    alone = len(choices.keys() - {*_OF_TORCH}) < 2
    return [name for name, choice in choices.items() if choice.is_sure and (alone or name in _OF_TORCH)]


def _listed(stack: Stack, v: Combination) -> list[str]:
    return sorted(
        name
        for name in asks_of(stack, v).installed.keys() & facts.bound_packages().keys()
        if from_pypi(stack, name)
    )


def _choices(cell: CheckedCell) -> Iterator[tuple[str, Choice]]:
    v, stack = cell.versions, cell.stack
    if not v.cuda or (v.torch and v.torch not in facts.torch_builds()):
        return
    asks = asks_of(stack, v)
    numpy = (
        *(pin for pin in cell.derived.pins if pin.startswith("numpy")),
        *(a.text for a in asks.on("numpy")),
    )
    cuda = major(cuda_of(v.torch_build) if v.torch_build else v.cuda)
    setting = Setting(v.python or "", v.torch or "", cuda, numpy, asks.overridden)
    compiled = set(map(pip_name_of, stack.extensions))
    for name in _listed(stack, v):
        is_held = name == "torch" or getattr(cell.derived, name, None)
        # What a wheel is bound to says nothing of a build from source.
        is_rebuilt = name in compiled and any(row.wheel for row in facts.bound_packages()[name])
        if is_held or is_rebuilt or (not v.torch and _needs_torch(name)):
            continue
        if choice := _choose(name, asks.on(name), setting):
            yield name, choice


@cache
def _choose(name: str, asks: tuple[Ask, ...], setting: Setting) -> Choice | None:
    if not any(setting.python in row.python.split() for row in facts.bound_packages()["torch"]):
        return None
    failed: list[Choice] = []
    outrun = ""
    for version, rows in _allowed(name, asks):
        needs = next((row for row in rows if setting.python in row.python.split()), rows[0])
        misfits = [*_stated_misfits(needs, setting), *_hidden_misfits(name, version, setting)]
        if name == "triton" and cannot_be_met(f"triton=={version}", _triton(setting) or name):
            continue  # torch's own pin is judged with the rest of what the cell holds
        standing = tuple(each for each in misfits if each.package not in setting.overridden)
        if not standing:
            return Choice(version, needs, lifted=tuple(misfits), outrun=outrun)
        failed.append(Choice(version, needs, standing))
        if setting.torch and cannot_be_met(
            _requirement("torch", needs.torch.value), f"torch>={setting.torch}"
        ):
            outrun = outrun or version
    if not failed:
        return None
    closest = min(failed, key=lambda each: (each.has_other_torch, len(each.misfits)))
    blamed = dict.fromkeys(field for each in failed for misfit in each.misfits for field in misfit.blamed)
    return closest._replace(blamed=tuple(blamed))


def _stated_misfits(needs: facts.Needs, setting: Setting) -> Iterator[Misfit]:
    if setting.python not in (pythons := needs.python.split()):
        yield Misfit(f"is for Python {', '.join(pythons)}, not {setting.python}", ("python",))
    if needs.cuda and str(setting.cuda) not in needs.cuda.split():
        yield Misfit(
            f"is built for CUDA {needs.cuda.replace(' ', ' and ')}, not {setting.cuda}", ("cuda", "torch")
        )
    have = {
        "torch": (f"torch=={setting.torch}",) * bool(setting.torch),
        "triton": filter(None, [_triton(setting)]),
        "numpy": setting.numpy,
    }
    for name, bounds in {"torch": needs.torch.value, "triton": needs.triton, "numpy": needs.numpy}.items():
        wanted = _requirement(name, bounds)
        if other := next((text for text in have[name] if cannot_be_met(wanted, text)), None):
            blamed = ("torch", "deepspeed") if name == "numpy" else ("torch",)
            yield Misfit(f"needs {wanted}, not {other}", blamed, name)


def _hidden_misfits(name: str, version: str, setting: Setting) -> Iterator[Misfit]:
    triton = "" if "triton" in setting.overridden else _triton(setting).removeprefix("triton")
    versions = {"torch": setting.torch, "triton": triton, name: version}
    if clash := next(
        (c for c in _clashes_of(name) if c.is_among({n: v for n, v in versions.items() if v})), None
    ):
        yield Misfit(f"fails with torch {setting.torch}: {clash.why}", ("torch",))


def _refusal(cell: CheckedCell, name: str, choice: Choice) -> Problem:
    asks = asks_of(cell.stack, cell.versions).on(name)
    wanted = " and ".join(ask.cited(cell.stack) for ask in asks)
    message = f"No release fits {wanted}: {name} {choice.version} {_reasons(choice.misfits)}."
    fix = "Change the cell's versions, or the requirement."
    if choice.has_other_torch and (torches := _torches_for(name, asks)):
        more = " and some older" * (len(torches) > MOST_TORCHES_NAMED)
        fix = f"It fits torch {', '.join(torches[:MOST_TORCHES_NAMED])}{more}."
    last = next(iter(_releases(name)))
    if not cannot_be_met(*(ask.text for ask in asks), f"{name}>{last}"):
        fix += f" The tables end at {name} {last}; ask for {name}>{last} to try a later one."
    return Problem(message, fix, choice.blamed)


@cache
def _torches_for(name: str, asks: tuple[Ask, ...]) -> list[str]:
    """Newest first: those for which the package fits on some Python, with some build."""

    def fits(torch: str) -> bool:
        majors = {major(cuda_of(build)) for build in facts.torch_builds()[torch] if build}
        pythons = [
            p
            for row in facts.bound_packages()["torch"]
            if torch in row.releases.split()
            for p in row.python.split()
        ]
        choices = (
            _choose(name, asks, Setting(p, torch, cuda, (), frozenset())) for p in pythons for cuda in majors
        )
        return any(choice and not (choice.misfits or choice.outrun) for choice in choices)

    return list(filter(fits, reversed(list(facts.torch_builds()))))


@cache
def _releases(name: str) -> dict[str, list[facts.Needs]]:
    """Newest first."""
    found: dict[str, list[facts.Needs]] = {}
    for row in facts.bound_packages()[name]:
        for version in row.releases.split():
            found.setdefault(version, []).append(row)
    return {version: found[version] for version in sorted(found, key=Version, reverse=True)}


@cache
def _allowed(name: str, asks: tuple[Ask, ...]) -> list[tuple[str, list[facts.Needs]]]:
    wanted = [parse(ask.text).specifier for ask in asks]
    return [
        (v, rows) for v, rows in _releases(name).items() if all(each.contains(v, True) for each in wanted)
    ]


@cache
def _clashes_of(name: str) -> list[Clash]:
    return [clash for clash in known_clashes() if name in (clash.old, clash.new)]


@cache
def _needs_torch(name: str) -> bool:
    return any(row.torch != facts.Fact("", True) for row in facts.bound_packages()[name]) or bool(
        _clashes_of(name)
    )


def _triton(setting: Setting) -> str:
    return triton_of(setting.torch, setting.python)


def _requirement(name: str, bounds: str) -> str:
    return name + bounds.replace(" ", ",")


def _reasons(misfits: tuple[Misfit, ...]) -> str:
    return ", and ".join(misfit.reason for misfit in misfits)
