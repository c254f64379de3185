"""A module or an object in a cache. Each ends in its own checksum, as build/compile/store.py wrote it."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.outputs import write_atomically

# A module, or an object under a module that needs it.
PATH = re.compile(r"(objects/)?\w[\w.-]*-(?P<hash>[0-9a-f]{32})\.so(?(1)/\w[\w.-]*-[0-9a-f]{32}\.o)")
TRANSFERS = 8
# Ends the time of a file that was sound when it was written, so that it need not be read to know that.
UNTOUCHED_NANOSECONDS = 271_828_100


@dataclass(frozen=True)
class Stored:
    read: Callable[[], bytes]
    is_intact: Callable[[], bool]

    @classmethod
    def at(cls, file: Path) -> Stored:
        """It may go at any time: a build drops the objects of the modules that it has linked."""

        def read() -> bytes:
            with suppress(FileNotFoundError):
                return file.read_bytes()
            return b""

        def is_intact() -> bool:
            with suppress(FileNotFoundError):
                return file.stat().st_mtime_ns % 10**9 == UNTOUCHED_NANOSECONDS or _is_sound(read())
            return False

        return cls(read, is_intact)


def object_path(module: str, name: str) -> str:
    return f"objects/{module}/{name}"


def module_of(path: str) -> str:
    return path.removeprefix("objects/").partition("/")[0]


def is_of(path: str, packages: tuple[str, ...]) -> bool:
    """A module's hash starts as its package's does."""
    found = PATH.fullmatch(path)
    return bool(found and found["hash"].startswith(packages))


def write_file(file: Path, sound: bytes) -> None:
    write_atomically(file, sound, 0o755)
    mark = int(time.time()) * 10**9 + UNTOUCHED_NANOSECONDS
    with suppress(OSError):  # another user's shard may have replaced it by now
        os.utime(file, ns=(mark, mark))


def for_each_sound[Result](
    files: Mapping[str, Stored], work: Callable[[str, bytes], Result]
) -> dict[str, Result]:
    results = {}

    def attempt(path: str) -> None:
        if _is_sound(sealed := files[path].read()):
            results[path] = work(path, sealed)

    with ThreadPoolExecutor(TRANSFERS) as pool:
        list(pool.map(attempt, files))
    return dict(sorted(results.items()))


def _is_sound(sealed: bytes) -> bool:
    return sealed.endswith(hashlib.sha256(memoryview(sealed)[:-64]).hexdigest().encode())
