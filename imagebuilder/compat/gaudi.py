"""Intel Gaudi cells: the release and the OS fix everything else."""

from collections.abc import Callable, Collection
from dataclasses import replace

from imagebuilder.compat import facts
from imagebuilder.compat.asked import asks_of
from imagebuilder.compat.checked import CheckedCell, Derived, Findings, Note, Problem, Unknown
from imagebuilder.compat.facts import release_exists
from imagebuilder.compat.held import Held, pins_for
from imagebuilder.compat.limits import gaudi_caps
from imagebuilder.compat.packages import conflicts
from imagebuilder.compat.versions import in_full, is_prefix, minor_release, newest
from imagebuilder.spec.accelerators import GAUDI, BaseKind
from imagebuilder.spec.cell import Cell, Combination, Stack

_REFERENCE = "{1}/gaudi-docker/{0.gaudi}/{0.os}/habanalabs/pytorch-installer-{0.torch}:latest"
PINNED_BY_RELEASE: tuple[str, ...] = ("optimum-habana",)
_OPTIMUM_HABANA_ENDED = "2026-10-31"


def _images_like(release: str) -> dict[str, facts.GaudiImage]:
    """By OS. The table lacks some patch releases, and for those their siblings stand in."""
    table = facts.gaudi_images()
    siblings = [r for r in table if minor_release(r) == minor_release(release)]
    return {os: image for r in (*siblings, release) for os, image in table.get(r, {}).items()}


def releases() -> Collection[str]:
    return facts.gaudi_images()


def settle(cell: Cell, judge: Callable[[Combination], CheckedCell]) -> Combination:
    asked = cell.versions
    release = in_full(asked.release, facts.gaudi_images())
    images = _images_like(release)
    if not images:
        systems = _images_like(newest(facts.gaudi_images()))
        os = asked.os or newest(systems)
        python = asked.python or systems.get(os, systems[newest(systems)]).python.value
        return replace(asked, gaudi=release, os=os, python=python)

    def rank(os: str) -> tuple[bool, bool, bool, str]:
        has_python = is_prefix(images[os].python.value, asked.python or "")
        return has_python, os in facts.gaudi_images().get(release, ()), images[os].os.sure, os

    os = asked.os or max(images, key=rank)
    image = images.get(os) or images[max(images, key=rank)]
    return replace(
        asked,
        gaudi=release,
        os=os,
        python=asked.python or image.python.value,
        torch=_fixed(asked.torch, image.torch),
        deepspeed=_fixed(asked.deepspeed, image.deepspeed.value),
    )


def _fixed(asked: str | None, fixed: str) -> str | None:
    return asked if asked and not is_prefix(asked, fixed) else fixed or None


def derive(v: Combination, stack: Stack, base: BaseKind) -> Derived:
    image = _images_like(v.release).get(v.os or "")
    optimum = image.optimum_habana if image else None
    if optimum and asks_of(stack, v).contradicting(f"optimum-habana=={optimum}"):
        optimum = None
    return Derived(
        vendor_image=_REFERENCE.format(v, GAUDI.registry) if v.torch else "",
        torch_source="vendor",
        pins=pins_for(v, stack),
        deepspeed_ref=image.deepspeed_ref.value if image else v.gaudi,
        optimum_habana=optimum,
    )


def rules(cell: CheckedCell) -> Findings:
    v, release = cell.versions, cell.versions.release
    for field in ("cuda", "cudnn", "torch_build", "gpus"):
        if getattr(v, field):
            yield Problem(f"{field} is for NVIDIA GPUs, and this is a Gaudi cell.", "Leave it out.", (field,))
    if isinstance(cell.stack.deepspeed_ops, tuple) and cell.stack.deepspeed_ops:
        yield Problem("DeepSpeed's ops are not prebuilt for Gaudi.", "Leave deepspeed_ops out.")
    for cap, why in gaudi_caps(cell.derived.deepspeed_ref or "", v.python or "").items():
        yield from conflicts(cell, Held(cap, why, (), is_fixed=True))
    images = _images_like(release)
    if not images:
        yield from release_exists("Gaudi", "gaudi", release, facts.gaudi_images())
        if cell.origin and cell.needs_vendor_image and not v.torch:  # a matrix's cell is there to be built
            yield Problem(
                f"The tables lack Gaudi {release}, and its image is named after its torch.",
                "Give the cell its `torch`, or the stack a `base_image`.",
                ("gaudi",),
            )
        return
    if v.os not in images:
        yield Problem(
            f"Gaudi {release} has no {v.os} image that imagebuilder can build on.",
            f"Use {' or '.join(images)}.",
            ("os", "gaudi"),
        )
    image = images.get(v.os or "")
    yield from _fixed_versions(v, image or images[newest(images)], check_python=image is not None)
    if image:
        yield from _unverified(cell, image)


def _fixed_versions(v: Combination, image: facts.GaudiImage, check_python: bool) -> Findings:
    fixed = {"torch": image.torch, "deepspeed": image.deepspeed.value}
    if check_python:
        fixed["python"] = image.python.value
    for field, version in fixed.items():
        if version and not is_prefix(version, getattr(v, field)):
            yield Problem(
                f"Gaudi {v.gaudi} on {v.os} comes with {field} {version}, not {getattr(v, field)}.",
                f"Leave {field} out: the vendor's release fixes it.",
                (field, "gaudi", "os"),
            )


def _unverified(cell: CheckedCell, image: facts.GaudiImage) -> Findings:
    v = cell.versions
    listed = v.os in facts.gaudi_images().get(v.release, ())
    if cell.needs_vendor_image and not (listed and image.os.sure):
        yield Unknown(f"It is unverified that {cell.derived.vendor_image} exists.")
    if not image.python.sure:
        yield Unknown(f"It is unverified that Gaudi {v.gaudi} on {v.os} has Python {image.python.value}.")
    if not (listed and image.deepspeed_ref.sure):
        yield Unknown(
            f"It is unverified that Gaudi {v.gaudi} goes with the fork's branch {image.deepspeed_ref.value}."
        )
    if cell.asked.deepspeed and not image.deepspeed.sure:
        yield Unknown(f"It is unverified that Habana's fork for Gaudi {v.gaudi} is DeepSpeed {v.deepspeed}.")
    if cell.derived.optimum_habana is None:
        yield Unknown(
            f"Gaudi {v.gaudi} goes with optimum-habana {image.optimum_habana}; others are unverified."
        )
    yield Note(f"optimum-habana's support ended on {_OPTIMUM_HABANA_ENDED}.")
