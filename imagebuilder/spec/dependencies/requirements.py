"""pip's requirements.txt format."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from imagebuilder import paths
from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.indexes import is_pytorchs, use_index
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.direct import parse_direct
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.wording import MOST_PROBLEMS, quoted, shown
from imagebuilder.spec.yamltree import read_text

MOST_NESTED = 20
_COMMENT = re.compile(r"(^|\s)#.*")
_BEFORE_AN_OPTION = re.compile(r"(?:^|\s)(?=--[a-z]|-[a-zA-Z])")
_OPTION = re.compile(r"(--[a-z-]+|-[a-zA-Z])[=\s]*(.*)", re.DOTALL)
_SHORT = {
    "-c": "--constraint",
    "-C": "--config-settings",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
}
# The lock records hashes of its own, and a build brings what each package needs to compile.
_NO_EFFECT = (
    "--hash",
    "--no-build-isolation",
    "--no-cache-dir",
    "--require-hashes",
    "--trusted-host",
    "--use-feature",
    "--use-pep517",
)
_PREFERENCES = {
    "--pre": "a pre-release is taken where a requirement names one, or there is nothing else",
    "--prefer-binary": "a release without a wheel is built from source",
    "--only-binary": "a release without a wheel is built from source",
}
_BUILD_OPTIONS = ("--build-option", "--config-setting", "--config-settings", "--global-option")


@dataclass
class RequirementsReader:
    needs: Needs
    start: Path  # the folder in which pip would be run
    done: set[tuple[Path, bool]] = field(default_factory=set)

    def read(self, path: Path, including: tuple[Path, ...] = (), *, constraints: bool = False) -> None:
        if (path, constraints) in self.done:
            return
        self.done.add((path, constraints))
        name = shown(path)
        for number, line in logical_lines(path):
            if len(self.needs.problems) > MOST_PROBLEMS:
                return
            with self.needs.at(f"{name}:{number}"):
                self.read_line(line, (*including, path), constraints=constraints)

    def read_line(self, line: str, chain: tuple[Path, ...], *, constraints: bool = False) -> None:
        """`chain` ends with the file that holds the line."""
        package, *options = map(str.strip, _BEFORE_AN_OPTION.split(line))
        if not package and options and options[0].startswith(("-e", "--editable")):
            package = options.pop(0)
        if package and constraints:
            self.needs.constrain(package)
        elif package:
            self._require(package, chain[-1].parent)
        for option in filter(None, map(_OPTION.fullmatch, options)):
            self._obey(_SHORT.get(option[1], option[1]), option[2].strip("\"'"), package, chain)

    @cached_property
    def _starts(self) -> list[Path]:
        """pip starts a path from where it is run, which is often the repository's root."""
        above = paths.up_to_repository(self.start)
        is_in_repository = above[-1] != above[-1].parent
        return above if is_in_repository else above[:2]

    def _require(self, package: str, beside: Path) -> None:
        for folder in [*self._starts, beside]:
            with suppress(BadInput):
                return self.needs.require(package, folder)
        self.needs.require(package, self.start)

    def _obey(self, option: str, value: str, package: str, chain: tuple[Path, ...]) -> None:
        needs = self.needs
        if option in ("--requirement", "--constraint") and not package:
            self.read(_included(value, chain), chain, constraints=option == "--constraint")
        elif option in ("--index-url", "--extra-index-url") or (
            option == "--find-links" and is_pytorchs(value)
        ):
            use_index(needs, value, beside_pypi=option != "--index-url")
        elif option in ("--find-links", "--no-index"):
            fix = "Name each wheel by its URL or path, or give an index with --extra-index-url."
            raise BadInput(f"{option} is not supported: a lock takes packages from indexes", fix)
        elif option == "--no-binary":
            if set(map(pip_name_of, value.split(","))) - {"deepspeed", *needs.compiled} and value != ":none:":
                fix = "Remove it, or list the package under `extensions`, or give its source archive's URL."
                raise BadInput("--no-binary is not supported: a wheel would be used", fix)
        elif option in _BUILD_OPTIONS:
            if not value.startswith("editable_mode") and self._name_in(package) not in needs.with_recipe:
                fix = "Give the package, by name, a recipe under `recipes` in the stack. That replaces it."
                raise BadInput(f"{option} is not supported", fix)
        elif value and option in ("--pre", "--prefer-binary", "--no-build-isolation"):
            raise BadInput(f"{option} takes no value", "Put the package before it, or on a line of its own.")
        elif option in _PREFERENCES:
            needs.note(f"{option} is ignored: {_PREFERENCES[option]}")
        elif option not in _NO_EFFECT:
            raise BadInput(f"the option {quoted(option)} is not supported", "Remove it.")

    def _name_in(self, package: str) -> str:
        direct = parse_direct(package, self.start)
        return direct.name if direct else pip_name_of(package)


def _included(name: str, chain: tuple[Path, ...]) -> Path:
    path = existing_path(chain[-1].parent, name)
    if path in chain:
        raise BadInput(f"{shown(path)} includes itself", "Remove this line.")
    if len(chain) >= MOST_NESTED:
        raise BadInput(f"includes nest deeper than the limit of {MOST_NESTED} files", "Join some of them.")
    return path


def logical_lines(path: Path) -> Iterator[tuple[int, str]]:
    parts: list[str] = []
    for number, raw in enumerate([*read_text(path).splitlines(), ""], start=1):
        line = _COMMENT.sub("", raw).rstrip()
        parts.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []
