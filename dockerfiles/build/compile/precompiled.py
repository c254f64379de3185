"""Parses torch's headers once for each set of flags; they are most of the time that a C++ file takes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sources import directives, is_own_include, source_of

TORCH_HEADER = "torch/extension.h"
FEWEST_USERS = 3  # making one costs about as much as it saves two files
# Macros that configure torch, pybind11 or the standard library. gcc checks those from the command line.
LIBRARY_MACRO = re.compile(
    r"(TORCH_(?!EXTENSION_NAME)|AT_|C10_|USE_|PYBIND11|Py_|PY_|NDEBUG|_GLIBCXX|_\w+_SOURCE)"
)


@dataclass(frozen=True)
class Header:
    command: list[str]
    flags: list[str]


def can_start_with_torch(command: list[str]) -> bool:
    """True if the file includes torch anyway, and configures no library before it does."""
    for include, define in directives(command, set()):
        if include == TORCH_HEADER:
            return True
        if LIBRARY_MACRO.match(define):
            return False
    return False


def header_flags(command: list[str]) -> tuple[str, ...]:
    """The command without its files and without the flags that cannot affect torch's headers."""
    kept = []
    remaining = iter(command)
    for flag in remaining:
        if flag in ("-c", "-o"):
            next(remaining)
        elif flag.startswith("-D"):
            kept += [flag] if LIBRARY_MACRO.match(flag[2:]) else []
        elif not is_own_include(flag) and not flag.startswith(("-W", "-l", "-L")):
            kept.append(flag)
    return tuple(kept)


def plan_headers(compiles: list[list[str]], folder: Path) -> Iterator[tuple[list[str], Header]]:
    users = defaultdict(list)
    for command in compiles:
        if source_of(command).suffix in (".cpp", ".cc") and can_start_with_torch(command):
            users[header_flags(command)].append(command)
    for number, (flags, commands) in enumerate(users.items()):
        if len(commands) >= FEWEST_USERS:
            path = folder / f"torch-{number}.h"
            path.write_text(f"#include <{TORCH_HEADER}>\n")
            header = Header(
                [*flags, "-w", "-x", "c++-header", str(path), "-o", f"{path}.gch"],
                ["-Winvalid-pch", "-include", str(path)],
            )
            yield from ((command, header) for command in commands)
