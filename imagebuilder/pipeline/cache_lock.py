"""Keeps `clean` and builds out of each other's way."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager

from imagebuilder.errors import Refused
from imagebuilder.paths import cache_folder


@contextmanager
def caches_in_use(*, alone: bool = False) -> Iterator[None]:
    """Builds share the caches with each other, and wait while they are being cleaned."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    with (cache_folder() / "in-use").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BlockingIOError:
            raise Refused("A build is using the caches.", "Clean once it has ended.") from None
        yield
