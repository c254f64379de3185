"""What a stack asks of each Python package: its requirements and constraints, or the overrides for them."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.platforms import IMAGE_PLATFORM

_LINUX = frozendict(
    sys_platform="linux", platform_system="Linux", os_name="posix", platform_machine=IMAGE_PLATFORM.machine
)


class Ask(NamedTuple):
    kind: str  # "requirement", "constraint" or "override"
    text: str

    def cited(self, stack: Stack) -> str:
        origin = stack.origins.get(self.text)
        return f"{self.text} ({origin})" if origin else self.text

    @property
    def build(self) -> str:
        """torch==2.9.1+cu128 -> cu128"""
        return str(parse(self.text).specifier).partition("+")[2].partition(",")[0]


class Asks(NamedTuple):
    """For one Python. An override takes the place of all else, even where its marker leaves it out."""

    by_name: Mapping[str, tuple[Ask, ...]]
    installed: Mapping[str, list[Requirement]]  # as first written; a constraint or override installs nothing
    overridden: frozenset[str]
    impossible: tuple[str, ...]

    def on(self, name: str) -> tuple[Ask, ...]:
        return self.by_name.get(name, ())

    def contradicting(self, requirement: str) -> list[Ask]:
        """Those that no version can meet along with this requirement."""
        return [ask for ask in self.on(parse(requirement).name) if cannot_be_met(ask.text, requirement)]

    def lifts(self, requirement: str) -> bool:
        return parse(requirement).name in self.overridden and bool(self.contradicting(requirement))


def asks_of(stack: Stack, v: Combination) -> Asks:
    return _asks(stack.pip + stack.extensions, stack.constraints, stack.overrides, v.python)


@cache
def _asks(
    requirements: tuple[str, ...],
    constraints: tuple[str, ...],
    overrides: tuple[str, ...],
    python: str | None,
) -> Asks:
    def applying(texts: Iterable[str]) -> list[str]:
        return [text for text in dict.fromkeys(texts) if applies(parse(text), Combination(python=python))]

    overridden = frozenset(map(pip_name_of, overrides))
    by_name: dict[str, tuple[Ask, ...]] = {}
    for kind, texts in {
        "requirement": requirements,
        "constraint": constraints,
        "override": overrides,
    }.items():
        for text in applying(texts):
            earlier = by_name.get(name := pip_name_of(text), ())
            if (name not in overridden or kind == "override") and all(ask.text != text for ask in earlier):
                by_name[name] = (*earlier, Ask(kind, text))
    installed: dict[str, list[Requirement]] = {}
    for text in applying(requirements):
        if (name := pip_name_of(text)) in by_name:
            installed.setdefault(name, []).append(parse(text))
    impossible = [
        name
        for name, asks in by_name.items()
        if name in installed and len(asks) > 1 and cannot_be_met(*(ask.text for ask in asks))
    ]
    return Asks(by_name, installed, overridden, tuple(impossible))


def asked_for(stack: Stack, name: str, v: Combination) -> list[Requirement]:
    return asks_of(stack, v).installed.get(name, [])


def from_pypi(stack: Stack, name: str) -> bool:
    """False where the name stands for a package of the team's own, or for one from an address."""
    return name not in stack.pip_sources and all(each.name != name for each in stack.direct)


@cache
def cannot_be_met(*requirements: str) -> bool:
    return SpecifierSet([each for text in requirements for each in parse(text).specifier]).is_unsatisfiable()


def applies(requirement: Requirement, v: Combination) -> bool:
    """Markers are judged for the image, not for this machine."""
    python = v.python or "3.12"
    return not requirement.marker or requirement.marker.evaluate(
        {"python_version": python, "python_full_version": f"{python}.0", **_LINUX}
    )


@cache
def parse(text: str) -> Requirement:
    return Requirement(text)
