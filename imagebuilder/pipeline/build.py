"""Takes one cell from its lock to a tested image."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.machine import GB, WORKING_BYTES, require_disk
from imagebuilder.engine.values import Image
from imagebuilder.errors import Refused
from imagebuilder.inimage.checks.result import CheckResult
from imagebuilder.inimage.manifest import LABEL_PREFIX
from imagebuilder.lock.lockfile import Pin
from imagebuilder.outputs import write_atomically
from imagebuilder.paths import Cached
from imagebuilder.pipeline.assemble import assemble
from imagebuilder.pipeline.clean import caches_in_use
from imagebuilder.pipeline.prepare import Options, PreparedCell, Progress, prepare_cell
from imagebuilder.pipeline.records import passed_before, save_record
from imagebuilder.render.compiled import reuse_group
from imagebuilder.site.settings import Settings
from imagebuilder.verify.smoke import run_checks

# A download is unpacked in its stage, in its linked layer and in the image, and is stored compressed.
DISK_PER_DOWNLOADED_BYTE = 8
DISK_PER_BYTE_BUILT_ELSEWHERE = 4


@dataclass(frozen=True)
class Built:
    name: str
    image: Image
    checks: list[CheckResult]
    size: int
    compressed: bool  # whether that is the size as pulled or as unpacked


def build_cell(cell: CheckedCell, settings: Settings, options: Options, progress: Progress) -> Built:
    prepared = prepare_cell(cell, settings, options, progress)
    return finish_build(prepared, make_image(prepared))


def make_image(prepared: PreparedCell) -> Image:
    engine, name = prepared.engine, prepared.rendered.image
    earlier = engine.image(name)
    if earlier and _is_current(prepared, earlier):
        if not prepared.options.cache_to:
            prepared.progress.say(f"{name} is up to date")
            return earlier
    elif earlier and earlier.labels.get(LABEL_PREFIX + "base_digest") == prepared.base.digest:
        require_disk(engine, WORKING_BYTES)  # most layers stay, and a closer look would slow every edit
    else:
        _require_room(prepared)
        prepared = replace(prepared, downloads_first=_can_prune(prepared))
    with caches_in_use():
        assemble(prepared)
    if not ((image := engine.image(name)) and _is_current(prepared, image)):
        raise Refused(f"Another build replaced {name} meanwhile.", "Build again; finished steps are kept.")
    return image


def finish_build(prepared: PreparedCell, image: Image) -> Built:
    checks = _test(prepared, image) if prepared.options.test else []
    size = prepared.engine.image_size(image)
    return Built(prepared.rendered.image, image, checks, size, prepared.engine.facts.has_containerd_store)


def disk_needed(downloads: Iterable[Pin], settings: Settings) -> int:
    per_byte = DISK_PER_BYTE_BUILT_ELSEWHERE if settings.builder else DISK_PER_DOWNLOADED_BYTE
    return WORKING_BYTES + per_byte * sum(pin.size for pin in downloads)


def _can_prune(prepared: PreparedCell) -> bool:
    is_large = sum(pin.size for pin in prepared.downloads) > GB
    return is_large and prepared.engine.facts.has_containerd_store and not prepared.site.settings.builder


def _is_current(prepared: PreparedCell, image: Image) -> bool:
    return image.labels.get(LABEL_PREFIX + "inputs") == prepared.rendered.manifest.inputs


def _require_room(prepared: PreparedCell) -> None:
    """The build cache counts as room if this torch was built before, but a new base means a new image."""
    group, downloads = reuse_group(prepared.cell, prepared.lock), prepared.downloads
    begun = Cached.BEGUN.folder / f"{prepared.base.digest[-12:]}-{group}"
    require_disk(
        prepared.engine,
        disk_needed(downloads, prepared.site.settings),
        prepared.base_name,
        partly_cached=any(Cached.BEGUN.folder.glob(f"*-{group}")),
        at_least=0 if begun.exists() else DISK_PER_BYTE_BUILT_ELSEWHERE * sum(pin.size for pin in downloads),
    )
    write_atomically(begun, "")


def _test(prepared: PreparedCell, image: Image) -> list[CheckResult]:
    progress, require_gpu = prepared.progress, prepared.options.require_gpu
    if not require_gpu and (checks := passed_before(image)):
        progress.say("Its smoke tests have run before; `imagebuilder test` runs them again")
        return checks
    progress.say("Running the smoke tests")
    checks = run_checks(prepared.engine, image.id, require_gpu=require_gpu, on_result=progress.check)
    save_record(prepared.engine, prepared.rendered, image, checks)
    return checks
