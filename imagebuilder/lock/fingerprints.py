"""What a lock remembers of addresses, folders and recipes: enough to see a change, offline."""

import ast
import hashlib
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.recipes import RecipeEntry
from imagebuilder.spec.yamltree import read_text

DECIDING_KEYS = (
    *("build-system", "project.name", "project.version", "project.dynamic", "project.requires-python"),
    *("project.dependencies", "project.optional-dependencies", "tool.setuptools.dynamic", "tool.poetry"),
    "tool.hatch.metadata",
)
REQUIREMENT_FILES = ("*requirements*.txt", "*requirements*.in", "requirements/**/*.txt", "requirements/*.in")
NAMED_FILE = re.compile(r"\w[\w./-]{0,200}\.(?:txt|in)\b")
NO_REQUIREMENTS = re.compile(r"CMakeLists|LICEN[CS]E|README|MANIFEST|CHANGE|NOTICE", re.IGNORECASE)


def direct_line(direct: Direct) -> str:
    extras = f"[{','.join(direct.extras)}]" * bool(direct.extras)
    flags = ["editable"] * direct.editable + ["extension"] * direct.extension
    line = " ".join(filter(None, [direct.name + extras, direct.kind, address_key(direct), *flags]))
    return line + f"; {direct.marker}" * bool(direct.marker)


def recipe_line(name: str, entry: RecipeEntry) -> str:
    """Empty if it decides nothing in a lock."""
    for_building = {"gigabytes_per_compiler", "shards_per_gpu", "config_settings"}
    deciding = entry.model_dump(exclude=for_building, exclude_defaults=True)
    return f"{name} {digest(deciding)[:16]}" if deciding else ""


def address_key(direct: Direct) -> str:
    """A path differs from one checkout to the next, so what it leads to counts in its place."""
    place: object = direct.address
    if direct.kind == "path":
        path = Path(direct.address)
        place = list(_declarations(path)) if direct.is_folder else [path.name, file_hash(path)]
    return digest([place, direct.ref, direct.subdirectory, direct.sha256])[:16]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_size, status.st_ctime_ns)


@lru_cache(64)
def _file_hash(path: Path, size: int, changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _declarations(folder: Path) -> Iterator[object]:
    """What may declare the package's requirements, without comments and layout."""
    pyproject, script, config = (_text(folder / name) for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    keys, is_static = _deciding_keys(pyproject)
    script = _without_layout(script)
    yield keys, "torch" in script  # which it is then built with
    if is_static:
        return
    yield script, _lines(config)
    named = NAMED_FILE.findall(f"{keys} {script} {config}")
    usual = (str(path.relative_to(folder)) for each in REQUIREMENT_FILES for path in folder.glob(each))
    for name in sorted({*usual, *named}):
        if not NO_REQUIREMENTS.search(name) and (lines := _lines(_text_or_hash(folder / name))):
            yield name, lines


@lru_cache(16)
def _deciding_keys(pyproject: str) -> tuple[object, bool]:
    """Also whether they are all there is to know."""
    try:
        document = tomllib.loads(pyproject)
    except tomllib.TOMLDecodeError:  # locking says what is wrong
        return pyproject, True
    values = {}
    for key in DECIDING_KEYS:
        value: object = document
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        values[key] = value
    return values, bool(values["project.name"]) and "dependencies" not in str(values["project.dynamic"])


@lru_cache(16)
def _without_layout(script: str) -> str:
    with suppress(SyntaxError):
        # Only names and constants, since the tree's own form changes with Python's releases.
        fields = (value for node in ast.walk(ast.parse(script)) for _, value in ast.iter_fields(node))
        return " ".join(ascii(value) for value in fields if isinstance(value, str | float | int) and value)
    return script


def _lines(text: str) -> list[str]:
    return [kept for line in text.splitlines() if (kept := re.sub(r"(^|\s)#.*", "", line).strip())]


def _text_or_hash(path: Path) -> str:
    """A setup.py also names its data files, which may be large or no text."""
    try:
        return _text(path)
    except BadInput:
        return file_hash(path)


def _text(path: Path) -> str:
    return read_text(path) if path.is_file() else ""
