"""Lays a stack file's Python packages over those that it inherits."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imagebuilder.spec.cell import Stack
from imagebuilder.spec.dependencies.markers import only_on, pythons_of
from imagebuilder.spec.dependencies.needs import OF_THE_CELL, Needs
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.packages import pip_name_of


def with_python_packages(stack: Stack, own: Needs, files: Needs) -> Stack:
    """`stack` has the inherited ones. Within one stack, requirements add up; between stacks, they replace."""
    direct = [*own.direct, *_without(files.direct, own.direct)]
    named = _names([*own.pip, *files.pip]) | {each.name for each in direct if each.name}
    direct = [each for each in _without(stack.direct, direct) if each.name not in named] + direct
    # pip and extensions are merged as one list, so that a later pin keeps an extension compiled.
    asked = [*_except([*stack.pip, *stack.extensions], named), *own.pip, *files.pip]
    compiled = own.compiled | {key for each in stack.direct if each.extension for key in _keys(each)}

    # What the stack itself says of a package's version or source takes the place of any pin.
    said = _names(own.overrides) | {each.name for each in own.direct}
    anew = said | {each.name for each in files.direct} | _names(files.overrides)
    constraints = _except(stack.constraints, anew | _names(files.constraints))
    constraints += _except(files.constraints, said)
    overrides = [*_except(stack.overrides, anew), *_except(files.overrides, said), *own.overrides]
    overruled = _names(own.overrides) - {each.name for each in own.direct}
    asked += [_as_requirement(each) for each in direct if each.name in overruled]
    by_name = _by_name(overrides)
    excluded = {name for name, texts in by_name.items() if not any(pythons_of(r.marker) for r in texts)}
    direct = [each for each in direct if each.name not in overruled | excluded]
    origins = dict(stack.origins)
    asked = [_overridden(text, by_name, origins) for text in _except(asked, excluded)]

    direct = [replace(each, extension=True) if compiled & _keys(each) else each for each in direct]
    asked, direct, limits = _served_directly(asked, direct, origins)
    # The rules of a cell look at what a stack asks for.
    of_the_cell = _names(asked).intersection(OF_THE_CELL)
    asked += [text for text in constraints if pip_name_of(text) in of_the_cell]
    gone = excluded | {each.name for each in direct}
    sources = {**stack.pip_sources, **files.pip_sources, **own.pip_sources}
    return replace(
        stack,
        pip=tuple(dict.fromkeys(_except(asked, compiled))),
        extensions=tuple(dict.fromkeys(text for text in asked if pip_name_of(text) in compiled)),
        direct=tuple(dict.fromkeys(direct)),
        constraints=tuple(dict.fromkeys([*constraints, *limits])),
        overrides=tuple(dict.fromkeys(overrides)),
        pip_sources=frozendict({name: alias for name, alias in sources.items() if name not in gone}),
        origins=frozendict(origins),
    )


def _names(requirements: Iterable[str]) -> set[str]:
    return set(map(pip_name_of, requirements))


def _except(requirements: Iterable[str], names: Set[str]) -> list[str]:
    return [text for text in requirements if pip_name_of(text) not in names]


def _by_name(requirements: Iterable[str]) -> dict[str, list[Requirement]]:
    found: dict[str, list[Requirement]] = {}
    for text in requirements:
        found.setdefault(pip_name_of(text), []).append(Requirement(text))
    return found


def _keys(direct: Direct) -> set[str]:
    """A source need not give its package's name."""
    return {direct.name, f"{direct.address}#{direct.subdirectory}"} - {""}


def _without(sources: Iterable[Direct], replacing: Iterable[Direct]) -> list[Direct]:
    keys = {key for each in replacing for key in _keys(each)}
    return [each for each in sources if not keys & _keys(each)]


def _as_requirement(direct: Direct) -> str:
    return only_on(Requirement(f"{direct.name}[{','.join(direct.extras)}]"), pythons_of(direct.marker))


def _overridden(text: str, overrides: dict[str, list[Requirement]], origins: dict[str, str]) -> str:
    """The resolver does this too, but a cell is judged before that."""
    if not (replacing := overrides.get(pip_name_of(text))):
        return text
    requirement = Requirement(text)
    requirement.specifier = SpecifierSet([part for r in replacing if not r.marker for part in r.specifier])
    origins.setdefault(str(requirement), origins[str(replacing[0])])
    return str(requirement)


def _served_directly(
    asked: Sequence[str], direct: Sequence[Direct], origins: dict[str, str]
) -> tuple[list[str], list[Direct], list[str]]:
    """A requirement whose package has a source gives it its extras, and stays only as a constraint."""
    covered: dict[str, frozenset[int]] = {}
    for each in direct:
        covered[each.name] = covered.get(each.name, frozenset()) | pythons_of(each.marker)
    left, limits = [], []
    extras: dict[str, set[str]] = {}
    for text in asked:
        name = pip_name_of(text)
        if name not in covered or not pythons_of((requirement := Requirement(text)).marker) <= covered[name]:
            left.append(text)
        elif pythons_of(requirement.marker):
            extras.setdefault(name, set()).update(map(canonicalize_name, requirement.extras))
            requirement.extras = set()
            if requirement.specifier:
                limits.append(str(requirement))
                origins.setdefault(str(requirement), origins[text])
    direct = [replace(d, extras=tuple(sorted({*d.extras, *extras.get(d.name, ())}))) for d in direct]
    return left, direct, limits
