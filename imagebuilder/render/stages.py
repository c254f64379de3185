"""The stages of a cell's build, from its base to the image."""

import shlex
from dataclasses import replace

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.lock.lockfile import Lock
from imagebuilder.render import cuda, gaudi
from imagebuilder.render.base import Base
from imagebuilder.render.describe import environment_for
from imagebuilder.render.installing import LINK_CUDA, Parts, assignments, link, script
from imagebuilder.render.os_packages import apt_stage, os_stage
from imagebuilder.render.own_steps import own_instructions
from imagebuilder.render.plan import BuildPlan, Copy, Mount, Run, Setting, Stage
from imagebuilder.render.stack_files import copied_files, step_files
from imagebuilder.render.tools import add_tools
from imagebuilder.render.variables import stack_variables
from imagebuilder.spec.accelerators import GAUDI, NVIDIA

ADD_PACKAGES = {NVIDIA: cuda.add_packages, GAUDI: gaudi.add_packages}
FOUNDATION = "foundation"
DOWNLOADS = "downloads"
METADATA = "/opt/env/lib/python3.*/site-packages/*.dist-info/METADATA"


def plan_stages(cell: CheckedCell, lock: Lock, base: Base, ops: OpPlan, week: str) -> BuildPlan:
    """The image's description and labels come later, since they hold a hash of all this."""
    as_root = (Setting("USER", ("root",)),) * base.is_custom
    start = Stage("base", "${BASE_IMAGE}", "The image to start from", as_root)
    parts = Parts([start, os_stage(cell.stack, week)])
    add_tools(parts, lock)
    ADD_PACKAGES[cell.versions.accelerator](parts, cell, lock, base, ops)
    stages = [*parts.stages, _downloads(parts), _about(parts), _foundation(parts, cell, base)]
    stages += _above_foundation(parts, cell, base)
    files = {**parts.files, **step_files(cell.stack), **copied_files(cell.stack)}
    return BuildPlan(cell.id, base.reference, {stage.name: stage for stage in stages}, files)


def _downloads(parts: Parts) -> Stage:
    layers = (*parts.foundation, *parts.large, *parts.small)
    built = {stage.name for stage in parts.stages if stage.copies_a_stage}
    links = tuple(each for each in layers if isinstance(each, Copy) and each.stage not in built)
    return Stage(DOWNLOADS, "scratch", "The layers that need no compiler, to be made first", links)


def _about(parts: Parts) -> Stage:
    about = "What the image says about itself, and the programs that check it"
    copies = (
        Copy(("about/lib.tar.gz",), "/out/opt/imagebuilder/lib/", keyword="ADD"),
        Copy(("about/image.json", "about/named-packages.json"), "/out/opt/imagebuilder/"),
    )
    if not any(stage.name == "built" for stage in parts.stages):
        return Stage("about", "scratch", about, copies)
    changes = Copy((METADATA,), "/tmp/", "built", why="Podman's cache does not look at what is mounted.")
    check = Run(
        ("/run/check-requirements /run/locked.json /built",),
        (
            Mount("/built", stage="built"),
            Mount("/run/locked.json", "about/locked.json"),
            script("check-requirements"),
        ),
        why="A build can add requirements that the source archive's metadata did not declare.",
    )
    return Stage("about", "installer", about, (changes, check, *copies))


def _foundation(parts: Parts, cell: CheckedCell, base: Base) -> Stage:
    accelerator = cell.versions.accelerator
    path = ":".join(("/opt/env/bin", "/opt/conda/condabin", *accelerator.program_folders, "$PATH"))
    path += ":/opt/conda/bin" * accelerator.vendor_supplies_torch  # where `conda install` then goes
    drivers = Setting(
        "ENV",
        ("LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}" + ":".join(accelerator.driver_folders),),
        why="GKE mounts the driver in these folders, and not every base lists them.",
    )
    scripts = [LINK_CUDA] * base.kind.needs_toolkit
    scripts += ["link-cudnn", shlex.join(["protect-packages", *parts.protected])]
    finish = (*(f"/run/finish/{each} &&" for each in scripts), "/run/finish/finish-image")
    instructions = (
        *parts.foundation,
        link("uv"),
        Setting("ENV", (*assignments(environment_for(cell, base)), f"PATH={path}")),
        *([drivers] if accelerator.driver_folders else []),
        Copy(("rootfs/",), "/", link=True, layer="configuration"),
        Run(finish, (script("finish"),), layer="setup"),
        Setting("WORKDIR", ("/workspace",), layer="workspace"),
    )
    return Stage(FOUNDATION, "base", "What rarely changes; it is exported while compilers run", instructions)


def _above_foundation(parts: Parts, cell: CheckedCell, base: Base) -> list[Stage]:
    """Unless the stack asks for it, nothing runs above a wheel, so replacing one is quick.

    They are several so that Podman, which copies each linked layer, can keep the lower ones.
    """
    stages = apt_stage(cell.stack, FOUNDATION)
    own = (*stack_variables(cell), *own_instructions(cell.stack, base))
    # Below a step, a changed link would have BuildKit merge all layers again.
    has_steps = any(isinstance(each, Run) for each in own)
    local = (replace(layer, link=not has_steps) for layer in parts.local)
    for name, about, instructions in (
        ("large-packages", "With what was compiled, and the large wheels", parts.large),
        ("packages", "With the other wheels", parts.small),
        ("image", "The image", (*local, *own, link("about"))),
    ):
        if instructions:
            stages.append(Stage(name, stages[-1].name if stages else FOUNDATION, about, tuple(instructions)))
    return stages
