"""Gives a conflict its next step: changes to the stack that are shown to resolve, and the proof's log."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagebuilder.compat.asked import parse
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.errors import Failure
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
    shown = [line for fix in (_loosening, _overriding) if (line := fix(conflict, cell, site))]
    lines = [*shown, conflict.fix] if conflict.fix else shown or [_general(conflict, cell)]
    if conflict.proof:
        with suppress(OSError):  # a full or read-only disk must not hide the conflict
            log = new_log(f"lock-{cell.id}")
            log.write_text(f"{conflict.message}\n\n{conflict.proof}\n", encoding="utf-8")
            lines.append(f"The resolver's proof is in {log}")
    return Conflict(conflict.message, "\n".join(lines), proof=conflict.proof, packages=conflict.packages)


def _loosening(conflict: Conflict, cell: CheckedCell, site: Site) -> str:
    stack = cell.stack
    for side in reversed(conflict.sides):  # the contested package is the last
        wanted, name = Requirement(side), pip_name_of(side)
        if not wanted.specifier or side not in (*stack.pip, *stack.constraints) or name in SET_BY_THE_MATRIX:
            continue
        wanted.specifier = SpecifierSet()
        pip = tuple(str(wanted) if text == side else text for text in stack.pip)
        constraints = tuple(text for text in stack.constraints if text != side)
        if version := _taken(name, replace(stack, pip=pip, constraints=constraints), cell, site):
            step = f"Loosen {side} at {stack.origins.get(side, stack.name)}"
            if side in stack.pip and (parent := _inherited_from(stack, side)):
                step = f"Add `pip: [{_in_yaml(wanted)}]` to {stack.name}, which replaces {parent}'s line"
            return f"{step}. The stack then resolves, with {wanted.name} {version}."
    return ""


def _overriding(conflict: Conflict, cell: CheckedCell, site: Site) -> str:
    stack, name = cell.stack, conflict.contested
    demanding = [side for side in conflict.sides if pip_name_of(side) != name]
    if not (demanding and conflict.needs) or name in (*NEVER_SUGGESTED, *map(pip_name_of, stack.overrides)):
        return ""
    wanted = ",".join(filter(None, (str(parse(s).specifier) for s in conflict.sides if s not in demanding)))
    version = _taken(name, replace(stack, overrides=(*stack.overrides, name + wanted)), cell, site)
    if not version or any(_is_below(version, need) for need in conflict.needs):
        return ""
    line = f"overrides: [{_in_yaml(name + (wanted or f'=={version}'))}]"
    who = " and ".join(map(pip_name_of, demanding))
    return f"If you know {who} to work with {name} {version}, `{line}` in {stack.name} resolves."


def _taken(package: str, changed: Stack, cell: CheckedCell, site: Site) -> str:
    """Its version if the changed stack resolves. The conflict stands whatever goes wrong here."""
    with suppress(Failure):
        return trial(replace(cell, stack=changed), site).get(package, "")
    return ""


def _is_below(version: str, need: str) -> bool:
    """A lower bound is there because older releases lack something, so it is never just too tight."""
    floors = re.findall(r">=?\d[\w.!]*", need.partition(" needs ")[2].partition(" or ")[0])
    return not SpecifierSet(",".join(floors)).contains(version, prereleases=True)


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
