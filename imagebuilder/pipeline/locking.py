"""Gets a cell a lock that answers its present request."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.packages import why_pinned
from imagebuilder.errors import Refused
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
    try:
        lock = resolve_lock(request, site, start, cutoff, say=say, why=why, origins=cell.stack.origins)
    except Refused as conflict:
        raise _with_own_pins(conflict, why) from None
    return Locked(lock, own) if lock == previous and path == own else _written(own, lock)


def _written(path: Path, lock: Lock) -> Locked:
    write_lock(path, lock)
    return Locked(lock, path, written=True)


def _with_own_pins(conflict: Refused, why: dict[str, str]) -> Refused:
    """The resolver names them as if the stack had asked for them."""
    reasons = [
        f"{pin} is added because {reason}."
        for pin, reason in why.items()
        if re.search(rf"(?<![\w.-]){re.escape(pin)}(?!\.?\w)", conflict.message)
    ]
    fix = "Loosen the other side, or leave this cell out: `imagebuilder init` starts a matrix of your own."
    return Refused(conflict.message, "\n".join([*reasons, fix])) if reasons else conflict
