"""Reads what a compiler command compiles: the source and the project's own headers."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

TORCH_HEADER = "torch/extension.h"
DIRECTIVE = re.compile(r'^\s*#\s*(?:include\s*[<"]([^>"]+)|define\s+(\w+))', re.MULTILINE)


def source_of(command: list[str]) -> Path:
    return Path(command[command.index("-c") + 1])


def output_of(command: list[str]) -> str:
    return command[command.index("-o") + 1]


def is_nvcc(command: list[str]) -> bool:
    return Path(command[0]).name == "nvcc"


def is_own_include(flag: str) -> bool:
    return flag.startswith("-I") and Path(flag[2:]).resolve().is_relative_to(Path.cwd())


def directives(command: list[str], seen: set[Path]) -> Iterator[tuple[str, str]]:
    """Each (include, define) in the order they are met, whatever #if says. `seen` gathers the files."""
    folders = tuple(Path(flag[2:]).resolve() for flag in command if is_own_include(flag))

    def follow(file: Path) -> Iterator[tuple[str, str]]:
        seen.add(file)
        for include, define, own in directives_in(file, folders):
            yield include, define
            if own and own not in seen:
                yield from follow(own)

    return follow(source_of(command).absolute())


@cache
def directives_in(file: Path, folders: tuple[Path, ...]) -> list[tuple[str, str, Path | None]]:
    """With the own header that each includes. Many sources can share hundreds of a bundled library's."""

    def own(include: str) -> Path | None:
        found = (folder / include for folder in (file.parent, *folders))
        return next((each.resolve() for each in found if each.is_file()), None)

    found = DIRECTIVE.findall(file.read_text(errors="replace"))
    return [(include, define, own(include)) for include, define in found]


def own_text(command: list[str]) -> str:
    files: set[Path] = set()
    list(directives(command, files))
    return "\n".join(file.read_text(errors="replace") for file in sorted(files))
