"""pip's requirements.txt format, as far as a lock can honour it."""

import re
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.packages import pip_requirement
from imagebuilder.spec.wording import located, quoted, shown
from imagebuilder.spec.yamltree import read_text

MOST_NESTED = 20
_COMMENT = re.compile(r"(^|\s)#.*")
_HASH = re.compile(r"\s--hash[= ]\S+")  # the lock records hashes of its own
_OPTION = re.compile(r"(?:^|\s)(--[a-z-]+|-[a-z])[= \t]*(.*)")
_INDEX_OPTION = re.compile(r"-[if]|--((extra-)?index-url|find-links|no-index|trusted-host)")


def read_requirements(files: list[Path]) -> dict[str, str]:
    """Each with its file and line."""
    done: set[Path] = set()
    return dict(requirement for path in files for requirement in _read(path, (), done))


def _read(path: Path, including: tuple[Path, ...], done: set[Path]) -> Iterator[tuple[str, str]]:
    if path in done:
        return
    done.add(path)
    name = shown(path)
    for number, line in _logical_lines(path):
        with located(f"{name}:{number}"):
            entry = _entry(line, (*including, path))
        if isinstance(entry, Path):
            yield from _read(entry, (*including, path), done)
        elif entry:
            yield entry, f"{name}:{number}"


def _entry(line: str, chain: tuple[Path, ...]) -> str | Path | None:
    """A requirement, a file to include, or nothing."""
    option = _OPTION.search(line)
    if not option or option[1] in ("-e", "--editable"):
        return pip_requirement(line)
    name = option[1]
    if name in ("-r", "--requirement") and option.start() == 0:
        return _included(option[2].strip("\"'"), chain)
    if line == "--require-hashes":
        return None
    if _INDEX_OPTION.fullmatch(name):
        fix = (
            "Remove the line. Map each private package to an index alias under `pip_sources` in the stack; "
            "the alias's URL is a site setting. torch's index follows from the cell."
        )
    elif name in ("-c", "--constraint"):
        fix = "Write the limits on the requirements themselves; the lock pins everything else."
    else:
        fix = (
            "Remove it. What compiles against torch needs no option: it is built as one of the `extensions`."
        )
    raise BadInput(f"the option {quoted(name)} is not supported", fix)


def _included(name: str, chain: tuple[Path, ...]) -> Path:
    path = existing_path(chain[-1].parent, name)
    if path in chain:
        raise BadInput(f"{shown(path)} includes itself", "Remove this -r line.")
    if len(chain) >= MOST_NESTED:
        raise BadInput(f"includes nest deeper than the limit of {MOST_NESTED} files", "Join some of them.")
    return path


def _logical_lines(path: Path) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, raw in enumerate([*read_text(path).splitlines(), ""], start=1):
        line = _COMMENT.sub("", raw).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := _HASH.sub("", "".join(parts)).strip():
                yield number - len(parts) + 1, whole
            parts = []
