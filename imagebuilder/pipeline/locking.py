"""Gets a cell a lock that answers its present request."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.utils import canonicalize_name

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.packages import why_pinned
from imagebuilder.errors import BadInput, Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.lockfile import Lock, write_lock
from imagebuilder.lock.request import LOCKING, request_for
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.store import (
    built_in_answering,
    existing_locks,
    lock_name,
    nearest_built_in,
    own_lock_folder,
    why_stale,
)
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.wording import quoted, suggestion
lazy from imagebuilder.lock.direct import resolve_with_direct
lazy from imagebuilder.lock.upgrade import SETTLING_TIME
lazy from imagebuilder.pipeline.conflicts import with_next_step
lazy from imagebuilder.pipeline.resolving_entry import with_resolving_entry


@dataclass(frozen=True)
class Locked:
    lock: Lock
    path: Path
    written: bool = False
    previous: Lock | None = None  # the lock that the cell had, if another has replaced it


def ensure_lock(
    cell: CheckedCell,
    site: Site,
    say: Callable[[str], None],
    *,
    locked: bool = False,
    upgrade: bool = False,
    upgrade_packages: Set[str] = frozenset(),
    folder: Path | None = None,
    step: Callable[[str], None] = lambda _: None,
) -> Locked:
    request, site = request_for(cell), site.with_indexes(cell.stack.indexes)
    accelerator = LOCKING[cell.versions.accelerator.name]
    folder = folder or own_lock_folder(cell)
    own = folder / lock_name(cell)
    path, previous = next(existing_locks(cell, folder), (own, None))
    only = frozenset() if upgrade or not upgrade_packages else upgrade_packages & _names(cell, folder)
    stale = why_stale(previous, request) if previous else ""
    # A stored lock may lack its sizes. Locking again adds them, and keeps the pins.
    lacks_sizes = previous and not locked and not all(pin.size for pin in previous.packages.wheels)
    if previous and not (stale or upgrade or only or lacks_sizes):
        if not (locked or previous.fork_commit) and (commit := accelerator.fork_commit(request, site)):
            return _written(own, replace(previous, fork_commit=commit), previous)
        # A user's matrix gets its own copy, or the next release of imagebuilder would change their pins.
        if cell.matrix and path != own and not locked:
            return _written(own, previous)
        return Locked(previous, path)
    if locked:
        reason = f"{path} is stale ({stale})" if stale else f"{own} is missing"
        raise Refused(
            f"The lock {reason}.", f"Run `imagebuilder lock --stack {cell.stack.name}` and commit it."
        )

    if not (previous or upgrade or only) and (tested := built_in_answering(cell, request)):
        return _written(own, tested)

    say(f"Locking {cell.id}")
    cutoff = datetime.now(UTC) - SETTLING_TIME if upgrade or only else None
    start = previous or (None if upgrade else nearest_built_in(cell))
    why = why_pinned(cell) | accelerator.caps(request)
    if torchvision := cell.derived.torchvision:
        why[f"torchvision=={torchvision}"] = f"it goes with the cell's torch {cell.versions.torch}"
    with sharing():
        try:
            lock = resolve_with_direct(
                request, site, start, cutoff, only=only, say=say, step=step, why=why, origins=_origins(cell)
            )
        except Conflict as conflict:
            step("looking for a fix")
            raise with_resolving_entry(with_next_step(conflict, cell, site), cell, site, step) from None
    return Locked(lock, own) if lock == previous and path == own else _written(own, lock, previous)


def packages_to_upgrade(given: Iterable[str], cells: Sequence[CheckedCell], folder: Path | None) -> set[str]:
    """Their canonical names. Each must be in some cell."""
    names = {canonicalize_name(text.strip()): text for text in given}
    known = {name for cell in cells if names and not cell.problems for name in _names(cell, folder)}
    for name, text in names.items():
        if name not in known:
            fix = "Give the bare name of a package that is in the lock, or add it to the stack."
            raise BadInput(
                f"No lock of these cells has a package {quoted(text)}.", suggestion(name, known, fix)
            )
    return set(names)


def _names(cell: CheckedCell, folder: Path | None) -> set[str]:
    """Of the packages that the cell asks for, or that locking it would start from."""
    stored = (lock for _, lock in existing_locks(cell, folder or own_lock_folder(cell)))
    lock, request = next(stored, None) or nearest_built_in(cell), request_for(cell)
    names = [*map(pip_name_of, (*request.pip, *request.extensions, *request.conda))]
    names += [direct.name for direct in cell.stack.direct] + ["deepspeed"] * bool(request.fork_ref)
    names += [pin.name for pins in vars(lock.packages).values() for pin in pins] if lock else []
    return set(map(canonicalize_name, filter(None, names)))


def _written(path: Path, lock: Lock, previous: Lock | None = None) -> Locked:
    write_lock(path, lock)
    return Locked(lock, path, written=True, previous=previous)


def _origins(cell: CheckedCell) -> dict[str, str]:
    v, place = cell.versions, f"the cell, {cell.origin}" if cell.matrix else "the cell"
    fixed = dict.fromkeys((f"torch=={v.torch}", f"deepspeed=={v.deepspeed}", f"python={v.python}"), place)
    return {**cell.stack.origins, **fixed}
