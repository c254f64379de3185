"""Everything that is settled before a cell's build starts: its base, lock and Dockerfile."""

from dataclasses import dataclass
from typing import Protocol

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.choice import open_engine
from imagebuilder.engine.client import Engine
from imagebuilder.inimage.checks.result import CheckResult
from imagebuilder.lock.lockfile import Lock, Pin
from imagebuilder.pipeline.base import name_for_builder, real_base
from imagebuilder.pipeline.locking import ensure_lock
from imagebuilder.render.base import Base
from imagebuilder.render.direct import notes_on_folders
from imagebuilder.render.dockerfile import Rendered, render
from imagebuilder.render.quick_steps import without_secret_mounts
from imagebuilder.render.stack_files import notes_on_files
from imagebuilder.render.variables import require_known_variables
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def step(self, step: Step, about: str) -> None: ...
    def check(self, result: CheckResult) -> None: ...


@dataclass(frozen=True)
class Options:
    locked: bool = False
    pull: bool = False
    test: bool = True
    require_gpu: bool = False
    cache_from: tuple[str, ...] = ()
    cache_to: str | None = None
    week: str = ""
    debug: bool = False


@dataclass(frozen=True)
class PreparedCell:
    engine: Engine
    site: Site
    cell: CheckedCell
    lock: Lock
    base: Base
    base_name: str  # as the builder finds it
    rendered: Rendered
    options: Options
    progress: Progress
    downloads_first: bool = False  # in a run of their own, which lowers the most disk that is in use

    @property
    def downloads(self) -> set[Pin]:
        packages = self.lock.packages
        return {*packages.wheels, *packages.conda, *packages.python, *self.base.toolkit(self.lock)}


def prepare_cell(cell: CheckedCell, settings: Settings, options: Options, progress: Progress) -> PreparedCell:
    engine, site = open_engine(settings), Site(settings).with_indexes(cell.stack.indexes)
    for builder in settings.builders:
        engine.require_builder(builder)
    base, base_name = real_base(engine, cell, settings, progress.say, pull=options.pull)
    require_known_variables(cell, base)
    if settings.builder:
        base_name = name_for_builder(engine, base, base_name)
    for note in (*notes_on_files(cell.stack.files), *notes_on_folders(cell)):
        progress.say(note)
    lock = ensure_lock(cell, site, progress.say, locked=options.locked).lock
    rendered = render(cell, lock, base, options.week)
    # Such steps are keyed by this site's settings, which a shared cache or builder has no use for.
    is_private = not (settings.builder or options.cache_from or options.cache_to)
    if is_private and engine.hashes_root_for_secrets:
        rendered = without_secret_mounts(rendered, site, lock)
    for doubt in cell.unknown:
        progress.say(f"Unknown: {doubt}")
    for op, reason in rendered.manifest.omitted_ops.items():
        progress.say(f"Not prebuilt: {op} {reason}")
    return PreparedCell(engine, site, cell, lock, base, base_name, rendered, options, progress)
