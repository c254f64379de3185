"""What of a local package's folder goes into an image: the rules for `files`, and a few of its own."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from os.path import getsize
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.spec.folder import Contents, folder_contents
from imagebuilder.spec.wording import shown

MOST_BYTES = 1_000_000_000
LEFTOVERS = ("**/__pycache__", "**/*.egg-info", "**/.*_cache", ".tox", ".nox", "build/lib*", "build/temp.*")
# Locking writes there, and editing one stack must not change another's image.
BESIDE_THE_MATRIX = ("locks/*.toml", "stacks/*.yaml", "stacks/*.yml")


def package_contents(folder: Path, matrix: Path | None = None) -> Contents:
    """All of it is readable, as an installed package must be."""
    own = []
    if matrix and (matrix := matrix.resolve()).is_relative_to(folder):
        own = [
            _pattern(matrix, folder),
            *(f"{_pattern(matrix.parent, folder)}/{each}" for each in BESIDE_THE_MATRIX),
        ]
    contents = folder_contents(
        folder, [*LEFTOVERS, *_environments(folder), *own], frozenset(_ignored_by_git(folder))
    )
    sizes = {name: getsize(e.source) for name, e in contents.entries.items() if e.kind == "file"}  # noqa: PTH202
    if sum(sizes.values()) > MOST_BYTES:
        raise BadInput(
            f"The package {shown(folder)} holds more than the limit of {MOST_BYTES / 1e9:g} GB; "
            f"its largest file is {max(sizes, key=sizes.__getitem__)}.",
            "Leave data and checkpoints out with a .dockerignore or .gitignore.",
        )
    readable = {
        name: replace(e, mode=0o755 if e.mode & 0o100 else 0o644) for name, e in contents.entries.items()
    }
    return replace(contents, entries=readable)


def of_this_checkout(folder: Path) -> list[str]:
    """Patterns for its environments, and for what git ignores in it now."""
    ignored = (_pattern(folder / name, folder) for name in _ignored_by_git(folder) if name)
    return sorted({*_environments(folder), *(each for each in ignored if not each.endswith("__pycache__"))})


def _environments(folder: Path) -> list[str]:
    return [_pattern(file.parent, folder) for file in folder.glob("*/pyvenv.cfg")]


def _pattern(path: Path, folder: Path) -> str:
    return re.sub(r"([][*?!\\])", r"\\\1", str(path.relative_to(folder)))


def _ignored_by_git(folder: Path) -> Iterator[str]:
    """By the repository's own .gitignore files, and so the same on every machine."""
    if shutil.which("git"):
        command = ["git", "ls-files", "-z", "--others", "--ignored", "--directory"]
        command.append("--exclude-per-directory=.gitignore")
        listed = subprocess.run(command, cwd=folder, capture_output=True, errors="surrogateescape").stdout
        yield from (name.rstrip("/") for name in listed.split("\0"))
