"""Reads what a compiler command compiles: the source and the project's own headers."""

import re
from collections.abc import Iterator
from pathlib import Path

DIRECTIVE = re.compile(r'^\s*#\s*(?:include\s*[<"]([^>"]+)|define\s+(\w+))', re.MULTILINE)


def source_of(command: list[str]) -> Path:
    return Path(command[command.index("-c") + 1])


def output_of(command: list[str]) -> str:
    return command[command.index("-o") + 1]


def is_own_include(flag: str) -> bool:
    return flag.startswith("-I") and Path(flag[2:]).resolve().is_relative_to(Path.cwd())


def directives(command: list[str], seen: set[Path]) -> Iterator[tuple[str, str]]:
    """Each (include, define) in the order they are met, whatever #if says. `seen` gathers the files."""
    folders = [Path(flag[2:]) for flag in command if is_own_include(flag)]

    def follow(file: Path) -> Iterator[tuple[str, str]]:
        seen.add(file)
        for include, define in DIRECTIVE.findall(file.read_text(errors="replace")):
            yield include, define
            own = [folder / include for folder in (file.parent, *folders) if (folder / include).is_file()]
            if own and own[0].resolve() not in seen:
                yield from follow(own[0].resolve())

    return follow(source_of(command))


def own_text(command: list[str]) -> str:
    files: set[Path] = set()
    list(directives(command, files))
    return "\n".join(file.read_text(errors="replace") for file in sorted(files))
