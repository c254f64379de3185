"""uv.lock. Its project says what is asked for, and uv which of the lock's packages go with that."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.indexes import is_pypis, is_pytorchs
from imagebuilder.spec.dependencies.markers import pythons_of
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.dependencies.pins import IndexPin, LockFile, keep_pins
from imagebuilder.spec.dependencies.project import read_project
from imagebuilder.spec.direct import Direct, parse_direct

# With --frozen, uv only reads the lock: it starts no Python and builds nothing. Its other format,
# pylock.toml, would need the network wherever an index gave no hashes.
_EXPORT = (
    "export --frozen --offline --no-cache --no-config --color=never --format=requirements.txt "
    "--no-hashes --no-annotate --no-header --no-emit-project --no-default-groups"
)


def read_uv_lock(needs: Needs, path: Path, extras: Sequence[str], groups: Sequence[str] | None) -> None:
    file, project = LockFile(path), path.with_name("pyproject.toml")
    if not project.is_file():
        raise BadInput(f"{file.name} has no pyproject.toml beside it", "Name the one in the project.")
    problems, earlier = len(needs.problems), len(needs.direct)
    chosen = read_project(needs, project, extras, groups)
    if len(needs.problems) > problems:
        return
    lines = _exported(file, [f"--{kind}={name}" for kind, name in chosen])
    asked = {direct.name: direct for direct in needs.direct[earlier:]}
    del needs.direct[earlier:]
    packages = _Packages(file)
    pins = []
    for line in lines:
        package, _, marker = line.partition(" ; ")
        name, is_pin, version = package.partition("==")
        if not (pythons := pythons_of(marker)):
            continue
        if is_pin and " @ " not in name:
            pins.append(IndexPin(name, version, pythons, packages.index_of(name, version)))
            continue
        with needs.at(file.where_is(name.partition(" ")[0])):
            direct = packages.direct(package)
            if known := asked.get(direct.name):
                direct = replace(direct, extras=known.extras, login=known.login)
            needs.add_direct(direct, pythons)
    pinned = {direct.name for direct in needs.direct[earlier:]}
    needs.direct += [direct for name, direct in asked.items() if name not in pinned]
    keep_pins(needs, file, pins, ask_for_all=False)


def _exported(file: LockFile, choices: list[str]) -> list[str]:
    done = subprocess.run(
        [find_uv_bin(), *_EXPORT.split(), *choices],
        cwd=file.path.parent,
        env={name: value for name, value in os.environ.items() if not name.startswith("UV_")},
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        reason = done.stderr.strip().removeprefix("error: ")[:1000]
        raise BadInput(f"uv cannot read {file.name}: {reason}", "Run `uv lock` in that project.")
    return done.stdout.splitlines()


class _Packages:
    """What uv's export leaves out: each package's index, an archive's hash and a folder's name."""

    def __init__(self, file: LockFile) -> None:
        self.folder = file.path.parent
        self.by_name: dict[str, list[dict[str, Any]]] = {}
        self.by_path: dict[Path, str] = {}
        for package in file.data().get("package", ()):
            self.by_name.setdefault(package["name"], []).append(package)
            for key in package["source"].keys() & {"editable", "directory", "path"}:
                self.by_path[(self.folder / package["source"][key]).resolve()] = package["name"]

    def index_of(self, name: str, version: str) -> str:
        """Where forks have one version from several indexes, a private one counts."""
        urls = [p["source"].get("registry", "") for p in self.by_name[name] if p.get("version") == version]
        return min(urls, key=lambda url: (is_pytorchs(url), is_pypis(url)), default="")

    def direct(self, line: str) -> Direct:
        direct = parse_direct(line, self.folder)
        assert direct
        name = direct.name or self.by_path.get(Path(direct.address), "")
        hashes = [
            file.get("hash", "")
            for package in self.by_name.get(name, ())
            if direct.kind == "url" and package["source"].get("url") == direct.address
            for file in (*package.get("wheels", ()), package.get("sdist", {}))
        ]
        sha256 = next((each.removeprefix("sha256:") for each in hashes if each.startswith("sha256:")), "")
        return replace(direct, name=name, sha256=sha256)
