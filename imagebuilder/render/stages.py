"""The stages of a cell's build, from its base to the image."""

import shlex

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.lock.lockfile import Lock
from imagebuilder.render import cuda, gaudi
from imagebuilder.render.base import Base
from imagebuilder.render.describe import environment_for
from imagebuilder.render.installing import (
    LINK_CUDA,
    ON_A_BARE_OS,
    Parts,
    assignments,
    link,
    quoted,
    script,
)
from imagebuilder.render.own_steps import own_instructions
from imagebuilder.render.plan import BuildPlan, Copy, Mount, Run, Setting, Stage
from imagebuilder.render.stack_files import copied_files, step_files
from imagebuilder.render.tools import add_tools
from imagebuilder.render.variables import stack_variables
from imagebuilder.spec.accelerators import GAUDI, NVIDIA

ADD_PACKAGES = {NVIDIA: cuda.add_packages, GAUDI: gaudi.add_packages}
APT_PACKAGES = (
    *("build-essential", "ca-certificates", "curl", "git", "libaio-dev", "ninja-build", "pkg-config"),
    *("openssh-client", "openssh-server", "pdsh", "libnss-wrapper", "tini", "iproute2", "procps"),
    *("ibverbs-providers", "ibverbs-utils", "rdma-core"),
)
FOUNDATION = "foundation"


def plan_stages(cell: CheckedCell, lock: Lock, base: Base, ops: OpPlan, week: str) -> BuildPlan:
    """The image's description and labels come later, since they hold a hash of all this."""
    as_root = (Setting("USER", ("root",)),) * base.is_custom
    parts = Parts([Stage("base", "${BASE_IMAGE}", "The image to start from", as_root), _os(cell, week)])
    add_tools(parts, lock)
    ADD_PACKAGES[cell.versions.accelerator](parts, cell, lock, base, ops)
    stages = [*parts.stages, _about(parts), _foundation(parts, cell, base), _image(parts, cell, base)]
    files = {**parts.files, **step_files(cell.stack), **copied_files(cell.stack)}
    return BuildPlan(cell.id, base.reference, {stage.name: stage for stage in stages}, files)


def _os(cell: CheckedCell, week: str) -> Stage:
    packages = (f"  {shlex.quote(name)}" for name in sorted({*APT_PACKAGES, *cell.stack.apt}))
    install = Run(
        ("/run/site/with-site /run/site/export-changes /run/site/install-apt --secure", *packages),
        (script("site"),),
        ON_A_BARE_OS,
        why="What they change is exported, to become a layer above the big ones.",
    )
    weekly = Setting("ARG", (f"WEEK={quoted(week)}",), why="A new week brings the OS's security updates.")
    return Stage("os", "base", "OS packages", (weekly, install) if week else (install,))


def _about(parts: Parts) -> Stage:
    about = "What the image says about itself, and the programs that check it"
    copies = (
        Copy(("about/lib.tar.gz",), "/out/opt/imagebuilder/lib/", keyword="ADD"),
        Copy(("about/image.json", "about/named-packages.json"), "/out/opt/imagebuilder/"),
    )
    if not any(stage.name == "built" for stage in parts.stages):
        return Stage("about", "scratch", about, copies)
    check = Run(
        ("/run/check-requirements /out/opt/imagebuilder/image.json /built",),
        (Mount("/built", stage="built"), script("check-requirements")),
        why="A build can add requirements that the source archive's metadata did not declare.",
    )
    return Stage("about", "installer", about, (*copies, check))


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


def _image(parts: Parts, cell: CheckedCell, base: Base) -> Stage:
    """Unless the stack asks for it, nothing runs above a wheel, so replacing one is quick."""
    own = (*stack_variables(cell), *own_instructions(cell.stack, base))
    return Stage("image", FOUNDATION, "The image", (*parts.upper, *own, link("about")))
