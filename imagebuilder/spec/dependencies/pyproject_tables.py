"""The tables of pyproject.toml that say what a project depends on."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from imagebuilder.spec.models import Many


class Table(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), frozen=True)


class Project(Table):
    name: str = ""
    requires_python: str = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class Index(Table):
    url: str
    name: str = ""
    explicit: bool = False
    format: str = "simple"
    authenticate: str = "auto"


class UvSource(Table):
    index: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    url: str = ""
    subdirectory: str = ""
    path: str = ""
    workspace: bool = False
    editable: bool | None = None
    package: bool | None = None
    marker: str = ""
    extra: str = ""
    group: str = ""


class Workspace(Table):
    members: list[str] = []


class Uv(Table):
    model_config = ConfigDict(extra="allow")

    sources: dict[str, Many[UvSource]] = {}
    index: list[Index] = []
    index_url: Many[str] = []
    extra_index_url: list[str] = []
    find_links: list[str] = []
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    exclude_dependencies: list[str] = []
    dev_dependencies: list[str] = []
    default_groups: list[str] | Literal["all"] = []
    conflicts: list[list[dict[str, str]]] = []
    workspace: Workspace | None = None
    package: bool | None = None


class Files(Table):
    file: Many[str] = []


class Dynamic(Table):
    dependencies: Files = Files()
    optional_dependencies: dict[str, Files] = {}


class Setuptools(Table):
    dynamic: Dynamic = Dynamic()


class OtherManager(Table):
    """Poetry or PDM."""

    dependencies: dict[str, Any] = {}
    source: list[dict[str, Any]] = []


class Tools(Table):
    uv: Uv = Uv()
    setuptools: Setuptools = Setuptools()
    poetry: OtherManager = OtherManager()
    pdm: OtherManager = OtherManager()


class Pyproject(Table):
    project: Project | None = None
    dependency_groups: dict[str, list[str | dict[str, str]]] = {}
    tool: Tools = Tools()
