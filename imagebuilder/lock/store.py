"""Where a cell's lock lives, and whether it is current. Built-in locks are only read."""

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.lock.lockfile import Lock, Request, read_lock
from imagebuilder.lock.overrides import clashes_to_avoid
from imagebuilder.lock.request import LOCKING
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
    return next((lock for lock in _built_in_for_versions(cell) if not why_stale(lock, request)), None)


def why_stale(lock: Lock, request: Request) -> str:
    """Empty if it is current. A lock may have been written before a limit that it breaks was known."""
    if changed := [name for name, value in request.asked.items() if value != getattr(lock.request, name)]:
        return f"changed: {', '.join(changed)}"
    wheels = {pin.name: pin.version for pin in lock.packages.wheels}
    versions = {pin.name: pin.version for pin in lock.packages.python} | wheels
    known = clashes_to_avoid(versions, request)
    faults = [clash.why for clash in known if {clash.old, clash.new} & wheels.keys()]
    for text, why in LOCKING[request.accelerator.name].caps(request).items():
        cap = Requirement(text)
        if cap.name in wheels and not cap.specifier.contains(wheels[cap.name], prereleases=True):
            faults.append(f"it breaks {text}, and {why}")
    return "; ".join(faults)


def _built_in_for_versions(cell: CheckedCell) -> list[Lock]:
    versions = cell.variant.partition("-sm")[0]
    return [read_lock(path) for path in sorted(BUILT_IN_LOCKS.glob(f"*-{versions}*.toml"))]
