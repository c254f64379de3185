"""An old pin has no wheel for a new Python. Its source then locks, and seldom compiles."""

from collections.abc import Sequence

from imagebuilder.compat.extensions import recipes
from imagebuilder.lock.listing import listed_files
from imagebuilder.lock.lockfile import Lock
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.spec.sources import PYPI


def python_with_wheels(lock: Lock, pythons: Sequence[str], site: Site) -> tuple[str, list[str]]:
    """The first that has wheels for the most of the lock's source archives, and those releases."""
    wheels = {
        f"{pin.name} {pin.version}": [
            file["filename"]
            for file in listed_files(site, PYPI, pin.name)
            if f"-{pin.version}-" in file["filename"] and "manylinux" in file["filename"]
        ]
        for pin in lock.packages.wheels
        if not pin.is_wheel and pin.source == PYPI.alias and pin.name not in (*lock.extensions, *recipes())
    }

    def served(python: str) -> list[str]:
        tag = f"-cp{python.replace('.', '')}-"
        return [
            release
            for release, names in wheels.items()
            if any(tag in name and IMAGE_PLATFORM.machine in name for name in names)
        ]

    best = max(pythons, key=lambda python: len(served(python)))
    return best, served(best)
