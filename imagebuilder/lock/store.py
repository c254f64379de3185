"""Where a cell's lock lives. Built-in locks are only read."""

from collections.abc import Iterator
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.lock.lockfile import Lock, read_lock
from imagebuilder.lock.request import Request
from imagebuilder.paths import BUILT_IN, state_folder

BUILT_IN_LOCKS = BUILT_IN / "locks"


def lock_name(cell: CheckedCell) -> str:
    return f"{cell.stack.name}-{cell.variant}.toml"


def own_lock_folder(cell: CheckedCell) -> Path:
    return (cell.matrix.parent if cell.matrix else state_folder()) / "locks"


def existing_locks(cell: CheckedCell, folder: Path) -> Iterator[tuple[Path, Lock]]:
    """The cell's own lock, then the built-in one."""
    for path in (folder / lock_name(cell), BUILT_IN_LOCKS / lock_name(cell)):
        if path.exists():
            yield path, read_lock(path)


def nearest_built_in(cell: CheckedCell) -> Lock | None:
    """A new stack starts from tested pins for the same versions, and so shares their layers."""
    return max(_built_in_for_versions(cell), key=lambda lock: len(lock.packages.wheels), default=None)


def built_in_answering(cell: CheckedCell, request: Request) -> Lock | None:
    """Other GPUs, variables or apt packages change no pin."""
    return next((lock for lock in _built_in_for_versions(cell) if lock.request == request), None)


def _built_in_for_versions(cell: CheckedCell) -> list[Lock]:
    versions = cell.variant.partition("-sm")[0]
    return [read_lock(path) for path in sorted(BUILT_IN_LOCKS.glob(f"*-{versions}*.toml"))]
