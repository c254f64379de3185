"""Writes contexts that build without imagebuilder."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.choice import open_engine
from imagebuilder.errors import BadInput, NotReady
from imagebuilder.lock.lockfile import Lock
from imagebuilder.outputs import RECORD, output_folder, require_empty_folder
from imagebuilder.pipeline.base import local_name, planned_base
from imagebuilder.pipeline.locking import ensure_lock
from imagebuilder.render.dockerfile import render
from imagebuilder.render.stack_files import notes_on_files
from imagebuilder.render.variables import require_known_variables
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings
lazy from imagebuilder.lock.direct import fetch_direct

CELLS_PER_TASK = 50
MOST_PROCESSES = 3  # each takes about 50 MB
# The parts of a context that vary, for one that has no record of its files.
VARYING = ("pins/*.txt", "jobs/*.json", "stack/step-*.sh", "stack/files/**")


def render_cells(
    cells: Sequence[CheckedCell],
    site: Site,
    out: Path,
    say: Callable[[str], None],
    *,
    locked: bool,
    force: bool,
) -> Iterator[list[str]]:
    """Yields the command that builds each cell that is not refused. Several get a folder each, by id."""
    several, cells = len(cells) > 1, [cell for cell in cells if not cell.problems]
    if not cells:
        return
    subfolders = [f"{cell.id}/" for cell in cells] if several else []
    require_empty_folder(out, force=force, only=subfolders)
    for files in dict.fromkeys(cell.stack.files for cell in cells):
        for note in notes_on_files(files):
            say(note)
    for cell in cells:
        require_known_variables(cell, planned_base(cell, site.settings))
    locks = [ensure_lock(cell, site, say, locked=locked).lock for cell in cells]
    for cell, lock in zip(cells, locks, strict=True):
        if lock.projects:
            fetch_direct(cell, lock, site)
    write = partial(_write_context, open_engine(site.settings).program, site.settings)
    if not subfolders:
        yield write(cells[0], locks[0], out, force)
        return
    with output_folder(out, subfolders, force=force, among_others=True):
        folders = [out / name for name in subfolders]
        if len(cells) <= CELLS_PER_TASK:
            yield from map(write, cells, locks, folders, strict=True)
        else:
            with _workers() as pool:
                yield from pool.map(write, cells, locks, folders, chunksize=CELLS_PER_TASK)


@contextmanager
def _workers() -> Iterator[ProcessPoolExecutor]:
    forking = multiprocessing.get_context("fork")  # a new Python would spend half a second on imports
    with ProcessPoolExecutor(min(os.cpu_count() or 1, MOST_PROCESSES), forking, _end_with_parent) as pool:
        try:
            yield pool
        except BrokenExecutor:
            raise NotReady("A worker was killed, perhaps for lack of memory.", "Run this again.") from None
        except BaseException:
            pool.kill_workers()
            raise


def _end_with_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    threading.Thread(target=watch, daemon=True).start()


def _write_context(
    program: str, settings: Settings, cell: CheckedCell, lock: Lock, folder: Path, force: bool = True
) -> list[str]:
    base = planned_base(cell, settings)
    rendered = render(cell, lock, base)
    names = rendered.context.names()
    _require_sources_apart(cell, folder, names)
    with output_folder(folder, names, force=force, unrecorded=_unrecorded(folder)):
        rendered.context.write(folder)
    flags = ["--network=host"] if settings.build_network == "host" else []
    flags += [f"--secret=id=ca,src={settings.ca_bundle}"] if settings.ca_bundle else []
    if (mirrored := local_name(base, settings)) != base.reference:
        flags.append(f"--build-arg=BASE_IMAGE={mirrored}")
    return [program, "build", *flags, "--tag", rendered.image, str(folder)]


def _require_sources_apart(cell: CheckedCell, folder: Path, names: list[str]) -> None:
    for source in (
        *(file.source for file in cell.stack.files),
        *(Path(each.address) for each in cell.stack.direct if each.is_folder),
    ):
        first = os.path.relpath(source, folder.resolve()).partition("/")[0]
        if first == "." or first in names or f"{first}/" in names:
            message = f"Rendering to {folder} would write into {source}, which the stack copies."
            raise BadInput(message, "Give --out a folder of its own.")


def _unrecorded(folder: Path) -> list[str]:
    if not (folder / "about/image.json").exists() or (folder / RECORD).exists():
        return []
    found = (path for pattern in VARYING for path in folder.glob(pattern))
    return [f"{path.relative_to(folder)}{'/' * path.is_dir()}" for path in found]
