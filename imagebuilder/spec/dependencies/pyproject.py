"""What a pyproject.toml lists: its dependencies, extras and groups. None of the project's code runs."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.needs import INSTALL_IT
from imagebuilder.spec.dependencies.pyproject_tables import Files, Project, Pyproject
from imagebuilder.spec.dependencies.requirements import logical_lines
from imagebuilder.spec.dependencies.tomlfile import TomlFile
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.wording import located, quoted, shown, suggestion


class Line(NamedTuple):
    text: str
    where: str


@dataclass(frozen=True)
class Offer:
    name: str
    is_static: bool  # or only running its build would tell its dependencies
    extras: Mapping[str, tuple[str, ...]]  # each with its requirements, as written
    groups: Mapping[str, tuple[str, ...]]
    default_groups: tuple[str, ...]
    conflicts: tuple[frozenset[tuple[str, str]], ...]  # of ("extra" or "group", name): one of each at most


def offered(path: Path) -> Offer:
    file = ProjectFile(path)
    return Offer(
        file.name,
        file.is_static,
        {name: tuple(line.text for line in file.extra(name)) for name in file.extras},
        {name: tuple(line.text for line in file.group(name)) for name in file.groups},
        file.default_groups,
        file.conflicts,
    )


class ProjectFile:
    def __init__(self, path: Path) -> None:
        self.toml, self.folder = TomlFile(path), path.parent
        self.tables = self.toml.validated(Pyproject)
        self.project, self.uv = self.tables.project or Project(), self.tables.tool.uv
        self.name: str = canonicalize_name(self.project.name)
        self._dynamic = self.tables.tool.setuptools.dynamic
        # By their canonical names, with the file's own spelling.
        self.extras = _spellings([*self.project.optional_dependencies, *self._dynamic.optional_dependencies])
        self.groups = _spellings([*self.tables.dependency_groups, *["dev"] * bool(self.uv.dev_dependencies)])

    @property
    def is_static(self) -> bool:
        if "dependencies" in self.project.dynamic:
            return bool(self._dynamic.dependencies.file)
        return self.tables.project is not None

    @property
    def default_groups(self) -> tuple[str, ...]:
        """uv would also take `dev`, which an image for training does not need."""
        named = self.groups if self.uv.default_groups == "all" else self.uv.default_groups
        return tuple(map(canonicalize_name, named))

    @cached_property
    def conflicts(self) -> tuple[frozenset[tuple[str, str]], ...]:
        return tuple(
            frozenset(
                (kind, canonicalize_name(item[kind]))
                for item in items
                for kind in ("extra", "group")
                if kind in item and canonicalize_name(item.get("package", self.name)) == self.name
            )
            for items in self.uv.conflicts
        )

    def dependencies(self) -> Iterator[Line]:
        for text in self.project.dependencies:
            yield Line(text, self.toml.where("project", "dependencies", text))
        yield from self._in_files(self._dynamic.dependencies)

    def extra(self, name: str) -> Iterator[Line]:
        spelt = self.extras[name]
        for text in self.project.optional_dependencies.get(spelt, ()):
            yield Line(text, self.toml.where("optional-dependencies", spelt, text))
        yield from self._in_files(self._dynamic.optional_dependencies.get(spelt, Files()))

    def group(self, name: str) -> Iterator[Line]:
        """packaging's resolver loses each requirement's place, and repeats a group for each include of it."""
        pending, seen = [name], {name}
        for group in pending:  # it grows on the way
            for text in self.uv.dev_dependencies if group == "dev" else ():
                yield Line(text, self.toml.where("dev-dependencies", text))
            for item in self.tables.dependency_groups.get(spelt := self.groups[group], ()):
                if isinstance(item, str):
                    yield Line(item, self.toml.where("dependency-groups", spelt, item))
                elif (included := canonicalize_name(item.get("include-group", ""))) not in seen:
                    with located(self.toml.where("dependency-groups", spelt)):
                        self.require_known("group", included)
                    seen.add(included)
                    pending.append(included)

    def require_known(self, kind: str, name: str) -> None:
        known = self.extras if kind == "extra" else self.groups
        if name not in known:
            hidden = kind == "extra" and "optional-dependencies" in self.project.dynamic
            otherwise = INSTALL_IT if hidden else "" if known else "Remove it."
            fix = suggestion(name, known, otherwise)
            raise BadInput(f"{self.toml.name} lists no {kind} {quoted(name)}", fix)

    def _in_files(self, files: Files) -> Iterator[Line]:
        for name in files.file:
            with located(self.toml.where("setuptools", "dynamic", name)):
                path = existing_path(self.folder, name)
            yield from (Line(text, f"{shown(path)}:{number}") for number, text in logical_lines(path))


def _spellings(names: Iterable[str]) -> dict[str, str]:
    return {canonicalize_name(name): name for name in names}
