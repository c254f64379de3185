"""Finds stack files by name and follows `extends`, from a user's folder into the built-in one."""

from functools import cache
from pathlib import Path

from imagebuilder import paths
from imagebuilder.errors import BadInput
from imagebuilder.spec.cell import Stack
from imagebuilder.spec.fields import slug
from imagebuilder.spec.merge import extended
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.wording import located, shown, suggestion
from imagebuilder.spec.yamlfile import read_document

MOST_IN_A_ROW = 20


class Stacks:
    """The built-in stacks and, over them, those in `folder`. Each file is read once, when first needed."""

    def __init__(self, folder: Path) -> None:
        built_in = paths.BUILT_IN / "stacks"
        self.built_in, _ = _stack_files(built_in)
        self.own, self.misnamed = ({}, {}) if folder.resolve() == built_in.resolve() else _stack_files(folder)
        self.document = cache(lambda path: read_document(path, StackEntries))
        self._merged: dict[Path, Stack | BadInput] = {}

    def find(self, name: str, where: str) -> Path:
        if name in self.misnamed:
            raise self.misnamed[name]
        if path := self.own.get(name) or self.built_in.get(name):
            return path
        known = sorted({*self.own, *self.built_in})
        otherwise = f"Write stacks/{name}.yaml, or choose from: {', '.join(known)}."
        raise BadInput(f"{where}: there is no stack named {name}", suggestion(name, known, otherwise))

    def is_built_in(self, path: Path) -> bool:
        return self.built_in.get(path.stem) == path

    def stack(self, path: Path) -> Stack:
        stack = Stack(name="")
        for ancestor in reversed(self.lineage(path)):
            if ancestor not in self._merged:
                try:
                    self._merged[ancestor] = extended(stack, self.document(ancestor))
                except BadInput as problem:
                    self._merged[ancestor] = problem
            if isinstance(merged := self._merged[ancestor], BadInput):
                raise merged
            stack = merged
        return stack

    def lineage(self, path: Path) -> list[Path]:
        """The file and all that it extends, nearest first."""
        chain = [path]
        while parent := self._parent(chain[-1]):
            if parent in chain:
                names = " -> ".join(file.stem for file in [*chain[chain.index(parent) :], parent])
                raise self._bad_extends(chain[-1], f"extends goes in a circle: {names}")
            if len(chain) >= MOST_IN_A_ROW:
                raise self._bad_extends(path, f"extends passes the limit of {MOST_IN_A_ROW} stacks in a row")
            chain.append(parent)
        return chain

    def _parent(self, path: Path) -> Path | None:
        document = self.document(path)
        name = document.content.extends
        if name is None:
            return None
        # A user's stack never changes what a built-in one extends, and may extend its own namesake.
        if name in self.built_in and (self.is_built_in(path) or name == path.stem):
            return self.built_in[name]
        return self.find(name, document.where("extends"))

    def _bad_extends(self, path: Path, message: str) -> BadInput:
        fix = "Point this `extends` at a built-in stack such as llm-train, or remove it."
        return BadInput(f"{self.document(path).where('extends')}: {message}", fix)


def yaml_files(folder: Path) -> list[Path]:
    return sorted([*folder.glob("[!.]*.yaml"), *folder.glob("[!.]*.yml")])


def _stack_files(folder: Path) -> tuple[dict[str, Path], dict[str, BadInput]]:
    """Also what is wrong with the names of the others."""
    files: dict[str, Path] = {}
    misnamed: dict[str, BadInput] = {}
    for path in yaml_files(folder):
        try:
            with located(f"{shown(path)}: a stack is named after its file"):
                name = slug(path.stem)
            if name in files:
                raise BadInput(f"{shown(files[name])} and {shown(path)} name the same stack", "Remove one.")
            files[name] = path
        except BadInput as problem:
            misnamed[path.stem] = problem
    return files, misnamed
