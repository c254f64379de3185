"""Picks the one file of a release that goes into the image."""

from collections.abc import Set
from functools import cache
from typing import Any
from urllib.parse import unquote

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from imagebuilder.errors import Refused
from imagebuilder.lock.uv import NEWEST_GLIBC
from imagebuilder.spec.platforms import IMAGE_PLATFORM

type Entry = dict[str, Any]  # a package or one of its files, as in pylock.toml


def best_file(package: Entry, python: str, from_source: bool, kept: Set[str]) -> tuple[Entry, str]:
    """Also gives the rest of its name. A file whose SHA-256 is in `kept` stays."""
    ranks, ranked = _tag_ranks(python), []
    for wheel in [] if from_source else package.get("wheels", []):
        if tags := parse_wheel_filename(_file_name(wheel))[3] & ranks.keys():
            rank = wheel["hashes"].get("sha256") not in kept, min(ranks[tag] for tag in tags)
            ranked.append((rank, wheel))
    file = min(ranked, key=lambda each: each[0])[1] if ranked else package["sdist"]
    name = _file_name(file)
    if "sha256" not in file.get("hashes", {}):
        raise Refused(
            f"The index gives no SHA-256 for {name}, so it cannot be locked.",
            "Use an index that publishes hashes.",
        )
    return file, name.split("-", 2)[2] if ranked else "zip" if name.endswith(".zip") else "tar.gz"


def suits(wheel_name: str, python: str) -> bool:
    return bool(parse_wheel_filename(wheel_name)[3] & _tag_ranks(python).keys())


@cache
def _tag_ranks(python: str) -> dict[Tag, int]:
    # Wheels for old systems come first, so that one lock serves every OS wherever it can.
    minors = [*range(28, 4, -1), *range(29, NEWEST_GLIBC + 1)]
    systems = [f"manylinux_2_{minor}" for minor in minors]
    systems += ["manylinux2014", "manylinux2010", "manylinux1", "linux"]
    platforms = [f"{system}_{IMAGE_PLATFORM.machine}" for system in systems]
    version = tuple(map(int, python.split(".")[:2]))
    name = f"cp{version[0]}{version[1]}"
    tags = [*cpython_tags(version, [name], platforms), *compatible_tags(version, name, platforms)]
    return {tag: rank for rank, tag in reversed(list(enumerate(tags)))}


def _file_name(file: Entry) -> str:
    return unquote(file.get("name") or file["url"].rpartition("/")[2])
