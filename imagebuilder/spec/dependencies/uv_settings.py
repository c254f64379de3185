"""A project's `tool.uv` table and that of its workspace: indexes, sources, constraints and exclusions."""

from collections.abc import Set
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from imagebuilder import paths
from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.indexes import is_pytorchs, tie_to_index, use_index
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.dependencies.pyproject import ProjectFile
from imagebuilder.spec.dependencies.pyproject_tables import Index, UvSource
from imagebuilder.spec.direct import Direct, parse_direct
from imagebuilder.spec.packages import pip_name
from imagebuilder.spec.wording import quoted, suggestion

_IGNORED = {
    "config-settings": "`recipes`",
    "config-settings-package": "`recipes`",
    "dependency-metadata": "`overrides`",
    "exclude-newer": "the project's uv.lock",
    "extra-build-variables": "`recipes`",
    "no-binary-package": "`extensions`",
    "resolution": "the project's uv.lock",
}


def wish_python(needs: Needs, requires_python: object) -> None:
    try:
        if specifier := str(SpecifierSet(str(requires_python or ""))):
            needs.wish("python", specifier)
    except InvalidSpecifier:
        fix = "Write one such as >=3.10."
        raise BadInput(f"{quoted(str(requires_python))} is not a range of Python versions", fix) from None


def direct_at(name: str, address: str, folder: Path, subdirectory: str | None = None) -> Direct:
    fragment = f"{'&' if '#' in address else '#'}subdirectory={quote(subdirectory)}" if subdirectory else ""
    direct = parse_direct(f"{name} @ {address}{fragment}", folder)
    assert direct
    return direct


class UvSettings:
    def __init__(self, needs: Needs, file: ProjectFile) -> None:
        self.needs, self.file = needs, file
        self._sources = {canonicalize_name(name): each for name, each in file.uv.sources.items()}

    @cached_property
    def workspace(self) -> UvSettings:
        """The root of its workspace, or itself."""
        above = (folder / "pyproject.toml" for folder in paths.up_to_repository(self.file.folder)[1:])
        if self.file.uv.workspace or not (path := next(filter(Path.is_file, above), None)):
            return self
        root = UvSettings(self.needs, ProjectFile(path))
        return root if self.file.folder in root._member_folders else self

    @cached_property
    def indexes(self) -> list[Index]:
        uv, tools = self.file.uv, self.file.tables.tool
        listed = [*uv.index, *(Index(url=url) for url in (*uv.extra_index_url, *uv.index_url))]
        listed += [Index(url=url, format="flat") for url in uv.find_links]
        listed += [
            Index(url=str(each["url"]), name=str(each.get("name", "")))
            for each in (*tools.poetry.source, *tools.pdm.source)
            if "url" in each and each.get("priority") != "explicit"
        ]
        return listed + (self.workspace.indexes if self.workspace is not self else [])

    def apply(self) -> None:
        """All that does not depend on the chosen packages."""
        needs, root = self.needs, self.workspace.file
        with needs.at(self.file.toml.where("project", "requires-python")):
            wish_python(needs, self.file.project.requires_python)
        for index in self.indexes:
            with needs.at(self.file.toml.where("tool", index.url)):
                if not index.explicit:
                    self.use(index, beside_pypi=True)
        for text in root.uv.constraint_dependencies:
            with needs.at(root.toml.where("constraint-dependencies", text)):
                needs.constrain(text)
        for name in root.uv.exclude_dependencies:
            with needs.at(root.toml.where("exclude-dependencies", name)):
                needs.override(f"{pip_name(name)}; sys_platform == 'never'")
        for key in sorted(_IGNORED.keys() & (root.uv.model_extra or {})):
            with needs.at(root.toml.where("uv", key)):
                needs.note(f"uv's {key} is ignored; a stack has {_IGNORED[key]} for that")

    def use(self, index: Index, beside_pypi: bool = False) -> str:
        if index.format == "flat" and not is_pytorchs(index.url):
            fix = "Give each of its wheels as a `url` or `path` under tool.uv.sources."
            raise BadInput("a flat list of files is not supported: a lock takes packages from indexes", fix)
        needs_login = index.authenticate == "always"
        return use_index(self.needs, index.url, index.name, beside_pypi=beside_pypi, needs_login=needs_login)

    def tie(self, package: str, index_name: str) -> None:
        if not (index := next((each for each in self.indexes if each.name == index_name), None)):
            fix = suggestion(index_name, [each.name for each in self.indexes], "Add it under tool.uv.index.")
            raise BadInput(f"{package} comes from the index {quoted(index_name)}, which has no URL", fix)
        with self.needs.at(self.file.toml.where("tool", index.url)):
            tie_to_index(self.needs, package, self.use(index))

    def sources_of(self, name: str, active: Set[tuple[str, str]]) -> tuple[UvSettings, list[UvSource]]:
        """Those that go with these extras and groups, and the project that gives them."""
        owner = self if name in self._sources else self.workspace
        return owner, [
            source
            for source in owner._sources.get(canonicalize_name(name), ())
            if not (source.extra or source.group)
            or ("extra" if source.extra else "group", canonicalize_name(source.extra or source.group))
            in active
        ]

    def direct(self, name: str, source: UvSource) -> Direct:
        folder = self.file.folder
        if source.workspace:
            if not (member := self.workspace._members.get(name)):
                raise BadInput(f"the workspace has no member {name}", "List it under tool.uv.workspace.")
            return Direct("path", str(member), name, editable=source.editable is not False)
        if source.path:
            direct = direct_at(name, source.path, folder)
            return replace(direct, editable=bool(source.editable) and direct.is_folder)
        ref = source.rev or source.tag or source.branch
        address = source.git and f"git+{source.git.removeprefix('git+')}{ref and f'@{ref}'}"
        if not (address or source.url):
            raise BadInput(f"the source of {name} names no place", "Give it git, url, path or index.")
        return direct_at(name, address or source.url, folder, source.subdirectory)

    @cached_property
    def _member_folders(self) -> list[Path]:
        patterns = self.file.uv.workspace.members if self.file.uv.workspace else []
        folder = self.file.folder
        found = (folder.glob(f"./{pattern}/pyproject.toml") for pattern in patterns)
        return [folder, *(path.parent.resolve() for paths_found in found for path in paths_found)]

    @cached_property
    def _members(self) -> dict[str, Path]:
        return {ProjectFile(folder / "pyproject.toml").name: folder for folder in self._member_folders}
