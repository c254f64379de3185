"""Writes contexts that build without imagebuilder."""

import errno
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.choice import open_engine
from imagebuilder.errors import BadInput
from imagebuilder.lock.lockfile import Lock
from imagebuilder.lock.site import Site
from imagebuilder.pipeline.base import local_name, planned_base
from imagebuilder.pipeline.locking import ensure_lock
from imagebuilder.render.dockerfile import render
from imagebuilder.spec.settings import Settings

CELLS_PER_TASK = 50
MOST_PROCESSES = 3  # each takes about 50 MB


def render_cells(
    cells: Sequence[CheckedCell],
    site: Site,
    out: Path,
    say: Callable[[str], None],
    *,
    locked: bool,
    force: bool,
) -> Iterator[list[str]]:
    """Yields the command that builds each. Several cells get a folder each, named by id."""
    folders = [out] if len(cells) == 1 else [out / cell.id for cell in cells]
    if not force and (used := [folder for folder in folders if folder.is_dir() and any(folder.iterdir())]):
        raise BadInput(
            f"{used[0]} is not empty.", "Give --out another folder, or add --force to write into it."
        )
    locks = [ensure_lock(cell, site, say, locked=locked).lock for cell in cells]
    write = partial(_write_context, open_engine(site.settings).program, site.settings)
    if len(cells) <= CELLS_PER_TASK:
        yield from map(write, cells, locks, folders)
    else:
        with ProcessPoolExecutor(min(os.cpu_count() or 1, MOST_PROCESSES)) as pool:
            yield from pool.map(write, cells, locks, folders, chunksize=CELLS_PER_TASK)


def _write_context(
    program: str, settings: Settings, cell: CheckedCell, lock: Lock, folder: Path
) -> list[str]:
    base = planned_base(cell, settings)
    rendered = render(cell, lock, base)
    is_new = not os.path.lexists(folder)
    try:
        rendered.context.write(folder)
    except OSError as error:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        if error.errno == errno.ENOSPC:
            raise
        raise BadInput(f"{folder} cannot be written: {error}", "Give --out another folder.") from None
    flags = ["--network=host"] if settings.build_network == "host" else []
    flags += [f"--secret=id=ca,src={settings.ca_bundle}"] if settings.ca_bundle else []
    if (mirrored := local_name(base, settings)) != base.reference:
        flags.append(f"--build-arg=BASE_IMAGE={mirrored}")
    return [program, "build", *flags, "--tag", rendered.image, str(folder)]
