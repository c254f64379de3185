"""Dotted version numbers: their order, their prefixes and their ranges."""

import operator
import re
from collections.abc import Collection, Iterable
from functools import cache

_COMPARISONS = {"<": operator.lt, ">=": operator.ge}


@cache
def numbers(version: str) -> tuple[int, ...]:
    """The sort key of a version, an OS name or a CPU baseline."""
    return tuple(map(int, re.findall(r"\d+", version)))


def major(version: str) -> int:
    return numbers(version)[0]


@cache
def minor_release(version: str) -> str:
    """12.4.1 -> 12.4"""
    return ".".join(version.split(".")[:2])


def is_prefix(prefix: str, version: str) -> bool:
    """12.4 is a prefix of 12.4.1 and of itself, and not of 12.40."""
    return f"{version}.".startswith(f"{prefix}.")


def newest(versions: Iterable[str]) -> str:
    return max(versions, key=numbers)


def in_full(asked: str, listed: Collection[str]) -> str:
    """12.4 -> its newest listed patch, or 12.4.0 if none is listed."""
    if asked in listed and asked.count(".") == 2:
        return asked
    return newest_patch(asked, listed) or asked + ".0" * (2 - asked.count("."))


def newest_patch(prefix: str, versions: Iterable[str]) -> str | None:
    return max((v for v in versions if is_prefix(prefix, v)), key=numbers, default=None)


@cache
def in_range(version: str, bounds: str) -> bool:
    """`bounds` reads ">=0.14.5,<0.19.7"; an empty one holds every version."""
    return all(
        _COMPARISONS[sign](numbers(version), numbers(bound))
        for sign, bound in re.findall(r"([<>=!]+)([\d.]+)", bounds)
    )


def build_for(cuda: str) -> str:
    """12.4.1 -> cu124"""
    return "cu" + minor_release(cuda).replace(".", "")


def cuda_of(build: str) -> str:
    """cu124 -> 12.4"""
    return f"{build[2:-1]}.{build[-1]}"
