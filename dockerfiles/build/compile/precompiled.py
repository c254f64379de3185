"""Parses torch's headers once for each set of flags; they are most of the time that a C++ file takes."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from sources import TORCH_HEADER, directives, is_own_include, source_of

FEWEST_USERS = 3  # making one costs about as much as it saves two files
# Macros that configure torch, pybind11 or the standard library. gcc checks those from the command line.
LIBRARY_MACRO = re.compile(
    r"(TORCH_(?!EXTENSION_NAME)|AT_|C10_|USE_|PYBIND11|Py_|PY_|NDEBUG|_GLIBCXX|_\w+_SOURCE)"
)


@dataclass(frozen=True)
class Header:
    flags: tuple[str, ...]  # the compiler first

    @property
    def name(self) -> str:
        return f"torch-{hashlib.sha256(str(self.flags).encode()).hexdigest()[:8]}.h"

    def command(self, file: Path) -> list[str]:
        file.write_text(f"#include <{TORCH_HEADER}>\n")
        return [*self.flags, "-w", "-x", "c++-header", str(file), "-o", f"{file}.gch"]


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


def header_for(command: list[str]) -> Header | None:
    is_cxx = source_of(command).suffix in (".cpp", ".cc")
    return Header(header_flags(command)) if is_cxx and can_start_with_torch(command) else None
