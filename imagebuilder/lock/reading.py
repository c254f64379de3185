"""Reads the name, version and requirements of a wheel or a source tree, and how the tree is built."""

import re
import shutil
import tomllib
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagebuilder.compat.extensions import recipe_for
from imagebuilder.errors import Refused
from imagebuilder.lock.archives import DEFAULT_BUILD_SYSTEM
from imagebuilder.lock.compiling import COMPILES_WITH_TORCH, IMPORTS_TORCH
from imagebuilder.lock.fetching import git
from imagebuilder.lock.probing import Probe, Target
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Stack
from imagebuilder.spec.direct import PROJECT_FILES, Direct
from imagebuilder.spec.package_folder import package_contents
from imagebuilder.spec.yamltree import read_text
from imagebuilder.temporary import scratch_folder

NAME_IN_SETUP = re.compile(r"""setup\(\s*name\s*=\s*["']([\w.-]+)""")  # for its recipe, before it can run
READ_FROM_PYPROJECT = {"version", "dependencies", "optional-dependencies", "requires-python"}


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    python: str = ""


@dataclass(frozen=True)
class Reading:
    metadata: Metadata
    backend: str = ""
    backend_path: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    imports_torch: bool = False
    compiles: bool = False  # against torch


def read_wheel(file: Path) -> Metadata:
    with zipfile.ZipFile(file) as wheel:
        (name,) = (
            each for each in wheel.namelist() if each.count("/") == 1 and each.endswith(".dist-info/METADATA")
        )
        return _parsed(wheel.read(name).decode(errors="replace"))


def read_tree(direct: Direct, tree: Path, site: Site, target: Target, stack: Stack) -> Reading:
    folder = tree / direct.subdirectory
    if not any((folder / name).is_file() for name in PROJECT_FILES):
        place = direct.subdirectory or "its top folder"
        message = f"{direct.title}: there is no pyproject.toml or setup.py in {place}."
        raise Refused(message, "Add the package's folder to the address, as in #subdirectory=python.")
    pyproject, script = (
        read_text(folder / name) if (folder / name).is_file() else "" for name in PROJECT_FILES
    )
    document = tomllib.loads(pyproject)
    system, project = DEFAULT_BUILD_SYSTEM | document.get("build-system", {}), document.get("project", {})
    name = direct.name or canonicalize_name(project.get("name") or "".join(NAME_IN_SETUP.findall(script)[:1]))
    recipe, own = recipe_for(name, stack), stack.recipes.get(name)
    known = Metadata(name, own.version) if own and own.version else _declared(project)
    reading = Reading(
        known or Metadata(name, ""),
        system["build-backend"],
        tuple(system.get("backend-path", ())),
        tuple(system["requires"]),
        bool(IMPORTS_TORCH.search(script)),
        bool(COMPILES_WITH_TORCH.search(script)),
    )
    if own and own.version:
        return reading
    job = {"backend": reading.backend, "backend_path": reading.backend_path, "wants_metadata": False}
    job["kind"] = "editable" if direct.editable else "wheel"
    if known and not script and reading.backend.startswith("setuptools."):
        return reading
    with scratch_folder() as work:
        probe, copy = Probe(direct, site, target, work), _copy(direct, tree, work / "source")
        probe.install([*reading.build_requires, *recipe.build_requires, *["numpy"] * ("numpy" in script)])
        answer = probe.ask(copy, job, recipe.environment)
        more = tuple(answer["build_requires"])
        if not known:
            if more:
                probe.install([*reading.build_requires, *more])
            answer = probe.ask(copy, job | {"wants_metadata": True}, recipe.environment)
            made = work / answer["metadata"]
            known = read_wheel(made) if made.is_file() else _parsed((made / "METADATA").read_text("utf-8"))
    return replace(
        reading,
        metadata=known,
        build_requires=reading.build_requires + more,
        imports_torch=reading.imports_torch or answer["imports_torch"],
        compiles=reading.compiles or answer["compiles"],
    )


def _copy(direct: Direct, tree: Path, place: Path) -> Path:
    """A build may write into its folder. Returns the package's, with the files that an image gets."""
    if not direct.is_folder:
        return shutil.copytree(tree, place, symlinks=True) / direct.subdirectory
    if shutil.which("git") and (top := git(tree, "rev-parse", "--show-toplevel").stdout.strip()):
        git(tree, "clone", "--quiet", "--shared", "--", top, str(place))  # its version may come from a tag
        place /= tree.relative_to(top)
    place.mkdir(parents=True, exist_ok=True)
    for name, entry in package_contents(tree).entries.items():
        if entry.kind == "folder":
            (place / name).mkdir(exist_ok=True)
            continue
        (place / name).unlink(missing_ok=True)
        if entry.kind == "link":
            (place / name).symlink_to(entry.source)
        else:
            shutil.copy(entry.source, place / name)
    return place


def _declared(project: dict[str, Any]) -> Metadata | None:
    if "version" not in project or READ_FROM_PYPROJECT & set(project.get("dynamic", ())):
        return None
    extras = project.get("optional-dependencies", {})
    return Metadata(
        canonicalize_name(project["name"], validate=True),
        str(Version(project["version"])),
        (*project.get("dependencies", ()), *_for_extras(extras)),
        tuple(map(canonicalize_name, extras)),
        project.get("requires-python", ""),
    )


def _for_extras(extras: dict[str, list[str]]) -> Iterator[str]:
    for extra, texts in extras.items():
        for wanted in map(Requirement, texts):
            wanted.marker = Marker(
                (f"({wanted.marker}) and " if wanted.marker else "") + f'extra == "{extra}"'
            )
            yield str(wanted)


def _parsed(text: str) -> Metadata:
    fields = HeaderParser().parsestr(text)
    return Metadata(
        canonicalize_name(fields.get("Name", ""), validate=True),
        str(Version(fields.get("Version", ""))),
        tuple(fields.get_all("Requires-Dist", ())),
        tuple(map(canonicalize_name, fields.get_all("Provides-Extra", ()))),
        fields.get("Requires-Python", ""),
    )
