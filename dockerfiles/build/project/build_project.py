"""`build_project.py JOB.json` is build_wheel.py with the rest of what a build backend can be told."""

import hashlib
import importlib
import json
import sys
from pathlib import Path
from typing import Any

NOT_COMPILED = {
    ".py",
    ".pyc",
    ".pyi",
    ".ipynb",
    ".md",
    ".rst",
    ".txt",
    ".toml",
    ".yaml",
    ".yml",
    ".json",
    ".sh",
}

sys.path.insert(0, "/run/compile")
usual: Any = importlib.import_module("build_wheel")
build_modules = usual.build_modules
project = json.loads(Path(sys.argv[1]).read_bytes())["project"]


def build_wheel(folder: str) -> None:
    """The job names this module as its backend."""
    sys.path[:0] = [str(Path(each).resolve()) for each in project["backend_path"]]
    module, _, attribute = project["backend"].partition(":")
    backend = importlib.import_module(module)
    hooks = getattr(backend, attribute) if attribute else backend
    (hooks.build_editable if project["editable"] else hooks.build_wheel)(
        folder, project["config_settings"] or None
    )


def build_modules_by_content(commands: list[list[str]], job: dict[str, Any]) -> None:
    """No hash in the lock covers a folder. By now its setup.py has written whatever sources it generates."""
    total = hashlib.sha256()
    for path in sorted(Path().rglob("*")):
        if path.is_file() and path.suffix not in NOT_COMPILED and path.parts[0] != ".git":
            total.update(bytes(path) + b"\0" + hashlib.sha256(path.read_bytes()).digest())
    build_modules(commands, job | {"inputs": job["inputs"] + total.hexdigest()})


if __name__ == "__main__":
    if project["is_folder"]:
        usual.build_modules = build_modules_by_content
    usual.main()
