"""Builds several cells at once, as far as the machine's memory and disk allow, or only compiles one."""

from collections.abc import Callable, Iterator, Sequence

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.caches import open_cache
from imagebuilder.engine.machine import GB, require_disk, room_for_layers
from imagebuilder.errors import Failure
from imagebuilder.pipeline.build import Built, disk_needed, finish_build, make_image
from imagebuilder.pipeline.cells import require_possible
from imagebuilder.pipeline.clean import caches_in_use
from imagebuilder.pipeline.engine_run import or_failure, side_by_side
from imagebuilder.pipeline.prepare import Options, PreparedCell, Progress, prepare_cell
from imagebuilder.pipeline.resolving_entry import require_resolvable
from imagebuilder.pipeline.reuse import Reuse
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings
lazy from imagebuilder.pipeline.compiling import Counts, compile_shard

# For downloading and compressing. Compilers take turns, and are sized to the whole machine.
MEMORY_PER_CELL = 8 * GB
MOST_AT_ONCE = 4


def cells_at_once(memory: int, free_disk: int | None, disk_for_each: int, disk_for_all: int) -> int:
    by_disk = MOST_AT_ONCE if free_disk is None or disk_for_all <= free_disk else free_disk // disk_for_each
    return max(1, min(memory // MEMORY_PER_CELL, by_disk, MOST_AT_ONCE))


def require_buildable(
    cell: CheckedCell, settings: Settings, options: Options, say: Callable[[str], None]
) -> None:
    """Under --locked, no index is asked for a cell that would work."""
    if options.locked:
        require_possible([cell])
    else:
        require_resolvable(cell, Site(settings), say)


def build_cells(
    cells: Sequence[CheckedCell],
    settings: Settings,
    options: Options,
    progress_of: Callable[[CheckedCell], Progress],
    jobs: int | None = None,
) -> Iterator[tuple[CheckedCell, Built | Failure]]:
    """One failure does not stop the others. Checks have time limits, so they wait for an idle machine."""

    def prepare(cell: CheckedCell) -> PreparedCell:
        progress = progress_of(cell)
        require_buildable(cell, settings, options, progress.say)
        return prepare_cell(cell, settings, options, progress)

    ready = []
    for cell in cells:
        if isinstance(prepared := or_failure(prepare, cell), Failure):
            yield cell, prepared
        else:
            ready.append(prepared)
    at_once = jobs or _default_jobs(ready, settings)
    images = side_by_side(lambda each: or_failure(make_image, each), ready, at_once)
    for each, image in zip(ready, images, strict=True):
        yield each.cell, image if isinstance(image, Failure) else or_failure(finish_build, each, image)


def compile_cell(
    cell: CheckedCell, settings: Settings, options: Options, progress: Progress, shard: tuple[int, int]
) -> Counts:
    assert options.cache_to
    require_buildable(cell, settings, options, progress.say)
    destination = open_cache(options.cache_to, settings, push=True)
    prepared = prepare_cell(cell, settings, options, progress)
    if prepared.rendered.plan.compiles and not settings.builder:
        needed = disk_needed(prepared.downloads, settings) // 2  # no image is exported and unpacked
        require_disk(prepared.engine, needed, prepared.base_name, partly_cached=True)
    with caches_in_use():
        return compile_shard(prepared, Reuse.of(prepared), destination, *shard)


def _default_jobs(ready: list[PreparedCell], settings: Settings) -> int:
    if len(ready) < 2:
        return 1
    engine = ready[0].engine
    room = room_for_layers(engine, ready[0].base_name)
    return cells_at_once(
        MOST_AT_ONCE * MEMORY_PER_CELL if settings.builder else engine.facts.memory,
        room.free if room else None,
        max(disk_needed(prepared.downloads, settings) for prepared in ready),
        disk_needed({pin for prepared in ready for pin in prepared.downloads}, settings),
    )
