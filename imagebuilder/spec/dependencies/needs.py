"""Collects what a stack file and its dependency files ask for, and all that is wrong with it."""

import re
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.cell import Wish
from imagebuilder.spec.dependencies.markers import EVERY_PYTHON, Pythons, marker_for, pythons_of
from imagebuilder.spec.direct import Direct, parse_direct
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.packages import pip_name_of, pip_requirement
from imagebuilder.spec.sources import TORCH_FAMILY
from imagebuilder.spec.wording import all_at_once, quoted
from imagebuilder.spec.yamlfile import Document

OF_THE_CELL = (*TORCH_FAMILY, "deepspeed")
INSTALL_IT = "Name its requirements file, or install the project itself, as in `pip: ['-e ..']`."
_BUILD = re.compile(r"\+([\w.]+)")
_RUNTIME = re.compile(r"nvidia[-_]cuda[-_]runtime(?:[-_]cu\d+)?==(\d+)\.(\d)\.")


@dataclass
class Needs:
    compiled: Set[str] = frozenset()  # the packages that the stack builds from source
    with_recipe: Set[str] = frozenset()
    pip: list[str] = field(default_factory=list)
    direct: list[Direct] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    wishes: dict[tuple[str, str], Wish] = field(default_factory=dict)
    pip_sources: dict[str, str] = field(default_factory=dict)
    indexes: dict[str, str] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # of the indexes, by their URLs
    variables: list[Document[StackEntries]] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # each with the first place that caused it
    origins: dict[str, str] = field(default_factory=dict)
    problems: list[BadInput] = field(default_factory=list)
    hinted_build: Wish | None = None
    where: str = ""

    @contextmanager
    def at(self, where: str) -> Iterator[None]:
        """What is added inside comes from this place. A mistake ends the block, and is kept for later."""
        outer, self.where = self.where, where
        try:
            yield
        except BadInput as problem:
            self.problems.append(BadInput(f"{where}: {problem.message}", problem.fix))
        finally:
            self.where = outer

    def require_no_problems(self) -> None:
        if self.problems:
            raise all_at_once(self.problems)

    def require(self, text: str, folder: Path) -> None:
        """A line as pip takes it."""
        if direct := parse_direct(text, folder):
            self.add_direct(direct)
        else:
            self.add(self.pip, self.without_build(pip_requirement(text)))

    def add(self, packages: list[str], text: str) -> None:
        packages.append(text)
        self.origins.setdefault(text, self.where)

    def add_direct(self, direct: Direct, pythons: Pythons = EVERY_PYTHON) -> None:
        if pythons := pythons & pythons_of(direct.marker):
            self.direct.append(replace(direct, marker=marker_for(pythons), origin=self.where))

    def constrain(self, text: str) -> None:
        requirement = Requirement(pip_requirement(text))
        requirement.extras = set()
        self.add(self.constraints, self.without_build(str(requirement)))

    def override(self, text: str) -> None:
        """Projects exclude torch in order to use that of their image, which is the cell's."""
        requirement = Requirement(pip_requirement(text))
        name = canonicalize_name(requirement.name)
        if pythons_of(requirement.marker) or not (name in OF_THE_CELL or name == "triton"):
            self.add(self.overrides, self.without_build(str(requirement)))

    def wish(self, key: Literal["python", "cuda", "torch_build"], value: str, needed: bool = True) -> None:
        if (key, value) not in self.wishes or needed > self.wishes[key, value].needed:
            self.wishes[key, value] = Wish(key, value, self.where, needed)

    def note(self, text: str) -> None:
        self.notes.setdefault(text, self.where)

    def wish_torch_build(self, build: str, needed: bool = True) -> None:
        if re.fullmatch(r"cu\d{2,3}", build):
            self.wish("torch_build", build, needed)
        elif build.startswith("cpu"):
            self.note("torch for CPUs gives way to the cell's build, which runs without a GPU too")
        else:
            fix = "Choose the file, extra or group that is meant for CUDA, or remove this."
            raise BadInput(f"torch's {quoted(build)} build is not a release for NVIDIA GPUs", fix)

    def hint_at_torch_build(self, requirement: str, *, needed: bool) -> None:
        """A list of exact pins shows by its CUDA runtime which build of torch it was made with."""
        if pin := _RUNTIME.match(requirement):
            self.hinted_build = Wish("torch_build", f"cu{pin[1]}{pin[2]}", self.where, needed)

    def without_build(self, requirement: str) -> str:
        """The cell chooses torch's build. PyPI's own has no +cu128 in its version, so that would miss it."""
        wanted, _, marker = requirement.partition(";")
        applies = pythons_of(marker)
        if applies and pip_name_of(wanted) in TORCH_FAMILY and (build := _BUILD.search(wanted)):
            self.wish_torch_build(build[1])
            return requirement.replace(build[0], "", 1)
        return requirement
