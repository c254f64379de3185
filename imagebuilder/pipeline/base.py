"""Finds the base that a build will really use, and refuses one that is not what the cell needs."""

from collections.abc import Callable
from dataclasses import replace

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.versions import is_prefix
from imagebuilder.engine.bases import LOCAL_OS_IMAGE, contents_of, through_mirror
from imagebuilder.engine.client import Engine
from imagebuilder.engine.machine import require_disk
from imagebuilder.errors import BadInput, NotReady, Refused
from imagebuilder.registry.reference import is_local_name
from imagebuilder.render.base import Base, nominal_base
from imagebuilder.site.settings import Settings
from imagebuilder.spec.platforms import IMAGE_PLATFORM

LOCAL_OS_NOTICE = (
    "This machine is set up without a container registry: the slim base is used, on a Debian 12 image made "
    "from the package mirror. `imagebuilder setup` goes back to nvidia/cuda once that answers."
)


def planned_base(cell: CheckedCell, settings: Settings) -> Base:
    base = nominal_base(cell)
    if settings.real_os and not base.is_custom and not base.kind.is_vendors:
        return replace(base, reference=LOCAL_OS_IMAGE, os=settings.real_os)
    return base


def local_name(base: Base, settings: Settings) -> str:
    return base.reference if is_local_name(base.reference) else through_mirror(base.reference, settings)


def real_base(
    engine: Engine, cell: CheckedCell, settings: Settings, say: Callable[[str], None], *, pull: bool
) -> tuple[Base, str]:
    """The base as found in the engine, and its name there."""
    base = planned_base(cell, settings)
    own = base.is_custom and engine.image(base.reference) and not pull
    name = base.reference if own else local_name(base, settings)
    image = engine.image(name)
    if name == LOCAL_OS_IMAGE:
        say(LOCAL_OS_NOTICE)
        if image is None:
            raise local_os_is_gone()
    elif is_local_name(name):  # a registry's image of that name would be a stranger's
        if image is None:
            raise BadInput(f"The engine has no base image {name}.", "Build it first.")
    elif image is None or pull:
        if reason := engine.why_unreachable(name):
            raise unreachable_base(name, reason)
        require_disk(engine, base.kind.bytes_to_pull)
        say(f"Pulling {name}")
        engine.output("pull", "--quiet", f"--platform={IMAGE_PLATFORM.for_engine}", *engine.remote(name))
        image = engine.image(name)
    assert image
    contents = contents_of(engine, name, image)
    if not contents.has_apt:
        raise Refused(
            f"The base image {name} is {contents.os}, which has no apt.", "Use a Debian or Ubuntu base."
        )
    if cell.versions.cuda:
        _require_toolkit(cell, name, contents.nvcc, expected=base.kind.has_nvcc and not base.is_custom)
    kind = cell.versions.accelerator.base_found(has_nvcc=bool(contents.nvcc))
    variables = frozenset(variable for variable, value in image.env.items() if value)
    found = replace(base, os=contents.os, kind=kind, digest=image.digest)
    return replace(found, variables=variables, labels=tuple(sorted(image.labels))), name


def local_os_is_gone() -> NotReady:
    return NotReady(f"The engine no longer holds {LOCAL_OS_IMAGE}.", "Run `imagebuilder setup` again.")


def unreachable_base(name: str, reason: str) -> NotReady:
    return NotReady(
        f"The base image {name} cannot be reached: {reason}",
        "Run `imagebuilder setup`: it takes a mirror, and works without a registry too.",
    )


def name_for_builder(engine: Engine, base: Base, name: str) -> str:
    """Another builder pulls the base itself, and must get the one that was examined here."""
    if reason := "it was made on this machine" if is_local_name(name) else engine.why_unreachable(name):
        raise NotReady(
            f"Another builder cannot pull the base image {name}: {reason}",
            "Put the base in a registry that both machines reach, or leave out --builder.",
        )
    return f"{name.partition('@')[0]}@{base.digest}"


def _require_toolkit(cell: CheckedCell, name: str, nvcc: str | None, *, expected: bool) -> None:
    matches = nvcc and is_prefix(nvcc, cell.versions.cuda or "")
    if not matches and (nvcc or expected or not cell.derived.slim_toolkit):
        raise Refused(
            f"The base image {name} has {f'nvcc {nvcc}' if nvcc else 'no nvcc'}, "
            f"and the cell needs CUDA {cell.versions.cuda}.",
            "Use a devel base with that CUDA, or change the cell's cuda.",
        )
