"""Whether the engine's disk has room, found out before a build rather than halfway through."""

import shutil

from imagebuilder.engine.client import Engine
from imagebuilder.errors import FREE_SOME_DISK, NotReady

GB = 10**9
WORKING_BYTES = 2 * GB


def free_bytes(engine: Engine) -> int | None:
    """None if the engine's store is on another machine or in a VM."""
    store = engine.facts.store
    return shutil.disk_usage(store).free if store.exists() else None


def require_disk(engine: Engine, needed: int, *, partly_cached: bool = False) -> None:
    free = free_bytes(engine)
    if free is not None and free < needed and partly_cached:
        needed = max(WORKING_BYTES, needed - engine.build_cache_bytes())
    if free is not None and free < needed:
        raise NotReady(
            f"This build needs about {needed / GB:.0f} GB in {engine.facts.store}, "
            f"and {free / GB:.0f} GB are free.",
            FREE_SOME_DISK,
        )
