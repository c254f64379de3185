"""Rules for a stack's Python packages: none may contradict another, or what the cell holds."""

import re

from imagebuilder.compat import facts
from imagebuilder.compat.asked import applies, asks_of, cannot_be_met, from_pypi, parse
from imagebuilder.compat.bound import bound_rules, vouched_for
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown
from imagebuilder.compat.held import Held, held_by, library_package, preferences
from imagebuilder.compat.limits import applying
from imagebuilder.compat.torch_build import listed_build
from imagebuilder.spec.packages import pip_name_of

_LIBRARY = re.compile(r"nvidia-(cudnn|nccl)-cu\d+")


def package_rules(cell: CheckedCell) -> Findings:
    v, stack = cell.versions, cell.stack
    asks = asks_of(stack, v)
    if not asks.by_name:
        return
    for name in asks.impossible:
        sides = " and ".join(ask.cited(stack) for ask in asks.on(name))
        yield Problem(
            f"No version of {name} meets {sides}.", "Drop or loosen one, or settle it under `overrides`."
        )
    for held in held_by(cell):
        yield from conflicts(cell, held)
    for limit in preferences(v, stack):
        given_up = asks.contradicting(limit.requirement)
        yield Note(f"The pin {limit.requirement} {'is overridden' if given_up else 'is added'}: {limit.why}.")
    yield from _torchs_libraries(cell)
    yield from _namesakes(cell)
    yield from bound_rules(cell)


def conflicts(cell: CheckedCell, held: Held) -> Findings:
    accelerator = cell.versions.accelerator
    for ask in asks_of(cell.stack, cell.versions).contradicting(held.requirement):
        cited, fix = ask.cited(cell.stack), f"Drop or loosen the {ask.kind}, or change the cell's versions."
        if oldest := _oldest_if_none_meets(ask.text):
            fix = f"No release that imagebuilder supports meets it: the oldest is {oldest}."
        if ask.kind != "override":
            fix += (
                f" If it is too tight, give the stack `overrides: ['{held.requirement.partition('+')[0]}']`."
            )
        elif not held.is_fixed:
            yield Unknown(f"The override {cited} lifts the cell's {held.requirement}: {held.why}.")
            continue
        blamed = (accelerator.release_field,) * accelerator.vendor_supplies_torch
        blamed += held.blamed + ("torch_build", "cuda") * ask.build.startswith("cu")
        message = f"The {ask.kind} {cited} conflicts with the cell's {held.requirement}: {held.why}."
        yield Problem(message, fix, tuple(dict.fromkeys(blamed)))


def _oldest_if_none_meets(requirement: str) -> str:
    name = pip_name_of(requirement)
    listed = {"torch": facts.torch_builds(), "deepspeed": facts.deepspeed_releases()}.get(name, ())
    oldest = next(iter(listed), "")
    return oldest if oldest and cannot_be_met(requirement, f"{name}>={oldest}") else ""


def _torchs_libraries(cell: CheckedCell) -> Findings:
    """NVIDIA's wheels of a library have the same files for every CUDA, so the last one installed wins."""
    v, build, asks = cell.versions, listed_build(cell.versions), asks_of(cell.stack, cell.versions)
    for name in filter(_LIBRARY.fullmatch, asks.by_name) if build else ():
        library, cited = name.split("-")[1], asks.on(name)[0].cited(cell.stack)
        own, torch = library_package(library, v), f"torch {v.torch}+{v.torch_build}"
        if name != own and name in asks.installed:
            message = f"{cited} would overwrite the files of {own}, which {torch} loads."
            yield Problem(message, "Drop it, since torch brings its own.", ("cuda", "torch", "torch_build"))
        elif name == own and not getattr(build, library).sure:
            yield Unknown(f"It is unverified that {torch} takes {cited}.")


def _namesakes(cell: CheckedCell) -> Findings:
    asks = asks_of(cell.stack, cell.versions)
    for name, namesake in facts.namesakes().items():
        if name in asks.installed and from_pypi(cell.stack, name):
            cited = asks.on(name)[0].cited(cell.stack)
            yield Problem(
                f"{cited} would come from PyPI, whose {name} is {namesake.is_really}.",
                f"{namesake.fix} If you do mean PyPI's, say so with `pip_sources: {{{name}: pypi}}`.",
            )


def why_pinned(cell: CheckedCell) -> dict[str, str]:
    limits = (*applying("pin", cell.versions), *preferences(cell.versions, cell.stack))
    return {limit.requirement: limit.why for limit in limits if limit.requirement in cell.derived.pins}


def unjudged(cell: CheckedCell, also_fixed: tuple[str, ...]) -> list[str]:
    """The requirements whose releases and dependencies the tables do not know."""
    held = (parse(each.requirement) for each in held_by(cell))
    known = {each.name for each in held if str(each.specifier).startswith("==")}
    known |= {*also_fixed, *vouched_for(cell)}
    return [
        text
        for text in dict.fromkeys((*cell.stack.pip, *cell.stack.extensions))
        if applies(parse(text), cell.versions) and (pip_name_of(text) not in known or parse(text).extras)
    ]
