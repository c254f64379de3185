"""The instructions for a stack's user, workdir, files and steps. All of them run as root."""

import re
from dataclasses import replace

from imagebuilder.inimage.entrypoint.settings import WORKDIR_VARIABLE, WORKSPACE
from imagebuilder.render.base import Base
from imagebuilder.render.installing import ONLINE, assignments, quoted, script
from imagebuilder.render.plan import Instruction, Mount, Run, Setting
from imagebuilder.render.stack_files import step_files
from imagebuilder.spec.cell import Stack

FILES_LAYER = "files"
STEP_LAYER = "step-"
MAKES_A_USER = re.compile(r"\b(useradd|adduser|groupadd|addgroup|usermod)\b")


def own_instructions(stack: Stack, base: Base) -> list[Instruction]:
    runs = _runs(stack)
    if stack.user:
        runs = _for_user(runs, stack.user, is_made_by_a_step=any(map(MAKES_A_USER.search, stack.run)))
    elif stack.workdir:
        why = "Podman keeps no folder that WORKDIR alone has made."
        runs.insert(0, Run(("/bin/touch .",), why=why, layer="workdir"))
    return [*_workdir(stack, base), *runs]


def _workdir(stack: Stack, base: Base) -> list[Setting]:
    """A base that imagebuilder built may name a workdir of its own."""
    named = Setting("ENV", assignments({WORKDIR_VARIABLE: stack.workdir or WORKSPACE}))
    if stack.workdir:
        return [named, Setting("WORKDIR", (quoted(stack.workdir),), layer="workdir")]
    return [named] * base.is_custom


def _runs(stack: Stack) -> list[Run]:
    runner = script("run-script")
    copy = ("/run/run-script /run/files/copy.sh",)
    runs = [Run(copy, (runner, Mount("/run/files", "stack/files")), layer=FILES_LAYER)] * bool(stack.files)
    for number, step in enumerate(step_files(stack), 1):
        mounts = (script("site"), runner, Mount("/run/step", step))
        command = ("/run/site/with-site /run/run-script /run/step",)
        runs.append(Run(command, mounts, ONLINE, layer=f"{STEP_LAYER}{number}"))
    return runs


def _for_user(runs: list[Run], user: str, *, is_made_by_a_step: bool) -> list[Run]:
    """A file changes hands in the layer that made it, or it would be stored twice.

    Folders do so last, since git refuses root a repository that is someone else's.
    """
    command, mounts = f"/run/give-to-user {user}", (script("give-to-user"),)
    last = Run((f"{command} everything",), mounts, layer="ownership")
    if is_made_by_a_step or not runs:
        return [*runs, last]
    files = f"&& {command} files"
    runs = [replace(run, lines=(*run.lines, files), mounts=(*run.mounts, *mounts)) for run in runs]
    return [Run((f"{command} files",), mounts, layer="user"), *runs, last]
