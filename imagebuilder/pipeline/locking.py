"""Gets a cell a lock that answers its present request."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.packages import why_pinned
from imagebuilder.errors import Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.lockfile import Lock, write_lock
from imagebuilder.lock.request import LOCKING, request_for
from imagebuilder.lock.store import (
    built_in_answering,
    existing_locks,
    lock_name,
    nearest_built_in,
    own_lock_folder,
    why_stale,
)
from imagebuilder.site.mirrors import Site
lazy from imagebuilder.lock.resolve import resolve_lock
lazy from imagebuilder.lock.upgrade import SETTLING_TIME
lazy from imagebuilder.pipeline.conflicts import with_next_step


@dataclass(frozen=True)
class Locked:
    lock: Lock
    path: Path
    written: bool = False


def ensure_lock(
    cell: CheckedCell,
    site: Site,
    say: Callable[[str], None],
    *,
    locked: bool = False,
    upgrade: bool = False,
    folder: Path | None = None,
) -> Locked:
    request = request_for(cell)
    accelerator = LOCKING[cell.versions.accelerator.name]
    folder = folder or own_lock_folder(cell)
    own = folder / lock_name(cell)
    path, previous = next(existing_locks(cell, folder), (own, None))
    stale = why_stale(previous, request) if previous else ""
    # A stored lock may lack its sizes. Locking again adds them, and keeps the pins.
    lacks_sizes = previous and not locked and not all(pin.size for pin in previous.packages.wheels)
    if previous and not (stale or upgrade or lacks_sizes):
        if not (locked or previous.fork_commit) and (commit := accelerator.fork_commit(request, site)):
            return _written(own, replace(previous, fork_commit=commit))
        # A user's matrix gets its own copy, or the next release of imagebuilder would change their pins.
        if cell.matrix and path != own and not locked:
            return _written(own, previous)
        return Locked(previous, path)
    if locked:
        reason = f"{path} is stale ({stale})" if stale else f"{own} is missing"
        raise Refused(
            f"The lock {reason}.", f"Run `imagebuilder lock --stack {cell.stack.name}` and commit it."
        )

    if not previous and not upgrade and (tested := built_in_answering(cell, request)):
        return _written(own, tested)

    say(f"Locking {cell.id}")
    cutoff = datetime.now(UTC) - SETTLING_TIME if upgrade else None
    start = previous or (None if upgrade else nearest_built_in(cell))
    why = why_pinned(cell) | accelerator.caps(request)
    why[f"torchvision=={cell.derived.torchvision}"] = f"it goes with the cell's torch {cell.versions.torch}"
    try:
        lock = resolve_lock(request, site, start, cutoff, say=say, why=why, origins=_origins(cell))
    except Conflict as conflict:
        raise with_next_step(conflict, cell, site) from None
    return Locked(lock, own) if lock == previous and path == own else _written(own, lock)


def _written(path: Path, lock: Lock) -> Locked:
    write_lock(path, lock)
    return Locked(lock, path, written=True)


def _origins(cell: CheckedCell) -> dict[str, str]:
    v, place = cell.versions, f"the cell, {cell.origin}" if cell.matrix else "the cell"
    fixed = dict.fromkeys((f"torch=={v.torch}", f"deepspeed=={v.deepspeed}"), place)
    return {**cell.stack.origins, **fixed}
