"""What a repository's packaging files say about installing it. Nothing here runs its code."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from imagebuilder.spec.dependencies.tomlfile import TomlFile
from imagebuilder.spec.yamltree import MOST_BYTES, read_text

MOST_FILES_READ = 2000
_NAMES_ITS_PACKAGES = re.compile(r"\b(packages|py_modules|package_dir|ext_modules)\b['\"]?\s*[=:]")
# setuptools takes any other folder with a name that Python could import for a package.
_NEVER_PACKAGES = re.compile(r"ci|bin|docs?|scripts|tools|utils|build|dist|examples?|tests?|[._].*")


def setup_text(root: Path) -> str:
    files = [root / "setup.py", root / "setup.cfg"]
    return "\n".join(path.read_text("utf-8", errors="replace") for path in files if path.is_file())


def is_package(root: Path) -> bool:
    """As uv has it, a pyproject.toml with no build system describes an application."""
    tables = _tables(root)
    tool = tables.get("tool", {})
    said = tool.get("uv", {}).get("package", tool.get("poetry", {}).get("package-mode"))
    if said is not None:
        return bool(said)
    if (root / "setup.py").is_file():
        return bool(re.search(r"\bsetup\s*\(", setup_text(root)))
    return "build-system" in tables and (
        "project" in tables or "poetry" in tool or "[options]" in setup_text(root)
    )


def would_be_taken_for_a_package(folder: Path, root: Path) -> bool:
    """Left to find the packages of a flat layout, setuptools refuses to build once it sees a second one."""
    tables = _tables(root)
    backend = tables.get("build-system", {}).get("build-backend", "setuptools")
    own = tables.get("tool", {}).get("setuptools", {})
    if (
        not (folder.is_relative_to(root) and is_package(root) and backend.startswith("setuptools"))
        or (root / "src").is_dir()
        or {"packages", "py-modules", "package-dir"} & own.keys()
        or _NAMES_ITS_PACKAGES.search(setup_text(root))
    ):
        return False
    top = folder.relative_to(root).parts[0]
    return top.isidentifier() and not _NEVER_PACKAGES.fullmatch(top) and not (root / top).exists()


def _tables(root: Path) -> dict[str, Any]:
    path = root / "pyproject.toml"
    return TomlFile(path).data() if path.is_file() else {}


def named_python(root: Path) -> str | None:
    """As major.minor, from the file that pyenv and uv read."""
    path = root / ".python-version"
    named = path.is_file() and re.search(r"(?m)^[a-z@-]*(3\.\d+)", read_text(path, MOST_BYTES))
    return named[1] if named else None


def imports_torch(root: Path) -> bool:
    """Judged by the start of its first files of code."""
    for path in islice(_code_files(root), MOST_FILES_READ):
        with suppress(OSError), path.open("rb") as file:
            if re.search(rb"(?m)^(\xef\xbb\xbf)?\s*(import|from) torch\b", file.read(1 << 14)):
                return True
    return False


def _code_files(root: Path) -> Iterator[Path]:
    for folder, below, names in root.walk():
        is_environment = "pyvenv.cfg" in names or "conda-meta" in below
        below[:] = sorted(name for name in below if not (is_environment or name.startswith(".")))
        yield from filter(Path.is_file, (folder / name for name in names if name.endswith(".py")))
