"""Gives a conflict its next step: changes to the stack that are shown to resolve, and the proof's log."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagebuilder.compat.asked import parse
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.errors import Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.private import SET_BY_THE_MATRIX
from imagebuilder.lock.trial import trial
from imagebuilder.pipeline.records import new_log
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Stack
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY

# Binaries are compiled against one torch, so a pin on these is seldom too tight.
NEVER_SUGGESTED = (*TORCH_FAMILY, "triton")


def with_next_step(conflict: Conflict, cell: CheckedCell, site: Site) -> Conflict:
    shown = list(_shown_to_resolve(conflict, cell, site))
    lines = [*shown, conflict.fix] if conflict.fix else shown or [_general(conflict, cell)]
    if conflict.proof:
        log = new_log(f"lock-{cell.id}")
        log.write_text(f"{conflict.message}\n\n{conflict.proof}\n", encoding="utf-8")
        lines.append(f"The resolver's proof is in {log}")
    return Conflict(conflict.message, "\n".join(lines), proof=conflict.proof, packages=conflict.packages)


def _shown_to_resolve(conflict: Conflict, cell: CheckedCell, site: Site) -> Iterator[str]:
    stack, name = cell.stack, conflict.contested

    def taken(changed: Stack, package: str) -> str:
        with suppress(Refused):
            return trial(replace(cell, stack=changed), site).get(package, "")
        return ""

    # The contested package first: it is what the others make demands on.
    for side in reversed(conflict.sides):
        wanted, parent = Requirement(side), _inherited_from(stack, side)
        if (
            side in (*stack.pip, *stack.constraints)
            and wanted.specifier
            and pip_name_of(side) not in SET_BY_THE_MATRIX
        ):
            wanted.specifier = SpecifierSet()
            pip = tuple(str(wanted) if text == side else text for text in stack.pip)
            constraints = tuple(text for text in stack.constraints if text != side)
            if version := taken(replace(stack, pip=pip, constraints=constraints), pip_name_of(side)):
                step = f"Loosen {side} at {stack.origins.get(side, stack.name)}"
                if parent and side in stack.pip:
                    step = f"Add `pip: [{_in_yaml(wanted)}]` to {stack.name}, which replaces {parent}'s line"
                yield f"{step}. The stack then resolves, with {wanted.name} {version}."
                break

    demanding = [side for side in conflict.sides if pip_name_of(side) != name]
    if demanding and conflict.needs and name not in (*NEVER_SUGGESTED, *map(pip_name_of, stack.overrides)):
        wanted_too = (str(parse(side).specifier) for side in conflict.sides if side not in demanding)
        override = name + ",".join(filter(None, wanted_too))
        version = taken(replace(stack, overrides=(*stack.overrides, override)), name)
        if version and not any(_is_below(version, need) for need in conflict.needs):
            line = f"overrides: [{_in_yaml(override if override != name else f'{name}=={version}')}]"
            who = " and ".join(map(pip_name_of, demanding))
            yield f"If you know {who} to work with {name} {version}, `{line}` in {stack.name} resolves."


def _is_below(version: str, need: str) -> bool:
    """A lower bound is there because older releases lack something, so it is never just too tight."""
    bounds = parse(need.partition(" needs ")[2].partition(" or ")[0]).specifier
    return any(
        each.operator in (">", ">=") and not each.contains(version, prereleases=True) for each in bounds
    )


def _in_yaml(requirement: object) -> str:
    text = str(requirement)
    return repr(text) if set(text) & set(",[;") else text


def _general(conflict: Conflict, cell: CheckedCell) -> str:
    if len(conflict.packages) == 1 == len(conflict.sides):
        return "Correct that requirement, or take it out."
    if "python" not in conflict.packages and all(side in cell.stack.origins for side in conflict.sides):
        return "Loosen or remove one side."
    return "Loosen the stack's side, or change the cell's versions in the matrix."


def _inherited_from(stack: Stack, text: str) -> str:
    """The other stack in whose own file this is written, or empty text."""
    path = Path(stack.origins.get(text, "").rpartition(":")[0])
    is_another = path.parent.name == "stacks" and path.suffix in (".yaml", ".yml") and path.stem != stack.name
    return path.stem if is_another else ""
