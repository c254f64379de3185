"""Reads a pyproject.toml as uv would: the chosen extras and groups, each package from its source."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.markers import EVERY_PYTHON, Pythons, only_on, pythons_of
from imagebuilder.spec.dependencies.needs import INSTALL_IT, Needs
from imagebuilder.spec.dependencies.pyproject import Line, ProjectFile
from imagebuilder.spec.dependencies.pyproject_tables import UvSource
from imagebuilder.spec.dependencies.uv_settings import UvSettings
from imagebuilder.spec.direct import parse_direct
from imagebuilder.spec.packages import pip_requirement

type Part = tuple[str, str]  # ("extra" or "group", its name)

_MAIN: Part = ("", "")


def read_project(needs: Needs, path: Path, extras: Sequence[str], groups: Sequence[str] | None) -> list[Part]:
    """Gives the extras and groups that were chosen."""
    file = ProjectFile(path)
    chosen = [("extra", name) for name in extras]
    chosen += [("group", name) for name in (file.default_groups if groups is None else groups)]
    _require_readable(file, has_groups=any(kind == "group" for kind, _ in chosen))
    _Reader(needs, file, chosen).read()
    return chosen


def _require_readable(file: ProjectFile, has_groups: bool) -> None:
    poetry = file.tables.tool.poetry.dependencies
    has_sources = any(
        isinstance(each, dict) and {"git", "path", "url", "source"} & each.keys() for each in poetry.values()
    )
    if has_sources or (poetry and not file.is_static):
        fix = "Write them to a requirements file with `poetry export`, and name that."
        raise BadInput(f"{file.toml.name} lists its dependencies in Poetry's own form", fix)
    if not file.is_static and (file.tables.project or not has_groups):
        raise BadInput(f"{file.toml.name} does not list the project's dependencies", INSTALL_IT)


class _Reader:
    """The packages of a project, and of the local projects that it depends on."""

    def __init__(self, needs: Needs, file: ProjectFile, chosen: list[Part]) -> None:
        self.needs, self.chosen = needs, chosen
        self.root = UvSettings(needs, file)
        self.projects = {file.folder: self.root}
        self.pending = [(self.root, part, EVERY_PYTHON) for part in (_MAIN, *chosen)]
        self.done: set[tuple[Path, Part, Pythons]] = set()

    def read(self) -> None:
        self._require_compatible()
        self.root.apply()
        for text in self.root.workspace.file.uv.override_dependencies:
            with self.needs.at(self.root.workspace.file.toml.where("override-dependencies", text)):
                self._override(text)
        for project, part, pythons in self.pending:  # it grows on the way
            if (key := (project.file.folder, part, pythons)) not in self.done:
                self.done.add(key)
                for line in self._lines(project.file, *part):
                    with self.needs.at(line.where):
                        self._require(project, line.text, part, pythons)

    def _require_compatible(self) -> None:
        for rivals in self.root.file.conflicts:
            if len(both := sorted(rivals.intersection(self.chosen))) > 1:
                names = " and ".join(f"the {kind} {name}" for kind, name in both)
                raise BadInput(f"{self.root.file.toml.name} says that {names} conflict", "Choose one.")

    def _lines(self, file: ProjectFile, kind: str, name: str) -> Iterable[Line]:
        with self.needs.at(self.needs.where):
            if not kind:
                return list(file.dependencies())
            file.require_known(kind, name)
            return list(file.extra(name) if kind == "extra" else file.group(name))
        return ()

    def _override(self, text: str) -> None:
        workspace = self.root.workspace
        if direct := parse_direct(text, workspace.file.folder):
            return self.needs.add_direct(direct)
        self.needs.override(text)
        self._from_sources(workspace, Requirement(text), _MAIN, EVERY_PYTHON)

    def _require(self, project: UvSettings, text: str, part: Part, pythons: Pythons) -> None:
        if direct := parse_direct(text, project.file.folder):
            return self.needs.add_direct(direct, pythons)
        requirement = Requirement(pip_requirement(text))
        pythons &= pythons_of(requirement.marker)
        if pythons and canonicalize_name(requirement.name) == project.file.name:
            self._follow(project, requirement, pythons)
        elif from_index := self._from_sources(project, requirement, part, pythons):
            self.needs.require(only_on(requirement, from_index), project.file.folder)

    def _from_sources(
        self, project: UvSettings, wanted: Requirement, part: Part, pythons: Pythons
    ) -> Pythons:
        """Gives the Pythons on which it still comes from an index."""
        name = canonicalize_name(wanted.name)
        active = {part, *(self.chosen if project is self.root else ())}
        owner, sources = project.sources_of(name, active)
        for source in sources:
            if not (applying := pythons & pythons_of(source.marker) & pythons_of(wanted.marker)):
                continue
            if source.index:
                owner.tie(name, source.index)
            else:
                self._from_source(owner, source, wanted, applying)
                pythons -= applying
        return pythons

    def _from_source(
        self, owner: UvSettings, source: UvSource, wanted: Requirement, pythons: Pythons
    ) -> None:
        name = canonicalize_name(wanted.name)
        direct = owner.direct(name, source)
        is_package = source.package
        if direct.is_folder and (path := Path(direct.address, "pyproject.toml")).is_file():
            if path.parent not in self.projects:
                self.projects[path.parent] = UvSettings(self.needs, ProjectFile(path))
            inner = self.projects[path.parent]
            is_package = inner.file.uv.package if is_package is None else is_package
            # Its own sources count too, or its private dependencies would be sought on PyPI.
            if inner.file.is_static:
                self._follow(inner, wanted, pythons)
        if is_package is not False:
            extras = tuple(sorted(map(canonicalize_name, wanted.extras)))
            self.needs.add_direct(replace(direct, extras=extras), pythons)

    def _follow(self, project: UvSettings, wanted: Requirement, pythons: Pythons) -> None:
        """As for pip, an extra that does not exist adds nothing."""
        extras = sorted(project.file.extras.keys() & set(map(canonicalize_name, wanted.extras)))
        self.pending += [(project, part, pythons) for part in (_MAIN, *(("extra", name) for name in extras))]
