"""The stack file that refers to a repository's own files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from imagebuilder.spec.cell import Stack
from imagebuilder.spec.merge import extended
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.repository import Repository
from imagebuilder.spec.yamlfile import read_document
from imagebuilder.temporary import scratch_folder

CODE_IN_IMAGE = "/opt/src"
_HEAD = """\
# yaml-language-server: $schema=../schemas/stack.json
# What goes into the image. Paths start from this file's folder.

"""


@dataclass(frozen=True)
class RepositoryStack:
    repository: Repository
    path: Path  # its folder exists
    overrides: Sequence[str] = ()

    @property
    def text(self) -> str:
        entries = {"requirements": list(map(self._entry, self.repository.all_files))} | self._code()
        entries["overrides"] = list(self.overrides)
        given = {key: value for key, value in entries.items() if value}
        return _HEAD + yaml.safe_dump(given, sort_keys=False, allow_unicode=True, width=float("inf"))

    def read(self) -> Stack:
        """As if it were in its place."""
        with scratch_folder() as folder:
            (draft := folder / self.path.name).write_text(self.text, encoding="utf-8")
            document = read_document(draft, StackEntries)
        return extended(Stack(name=""), replace(document, path=self.path))

    def _entry(self, path: Path) -> str | dict[str, Any]:
        parts = {"extras": self.repository.project_extras, "groups": list(self.repository.groups)}
        if path == self.repository.project_file and any(parts.values()):
            return {"file": self._relative(path)} | {key: names for key, names in parts.items() if names}
        return self._relative(path)

    def _code(self) -> dict[str, Any]:
        repository, root = self.repository, self.repository.root
        if not root:
            return {}
        if repository.is_package:
            extras = "" if repository.project_file else ",".join(repository.project_extras)
            line = f"-e {self._relative(root)}" + f"[{extras}]" * bool(extras)
            return {"pip": [line], "workdir": f"{CODE_IN_IMAGE}/{repository.name}"}
        place = f"{CODE_IN_IMAGE}/{self.path.stem}"
        environments = sorted(
            path.parent.name for path in (*root.glob("*/pyvenv.cfg"), *root.glob("*/conda-meta"))
        )
        copy = {"source": self._relative(root), "destination": place, "exclude": environments}
        return {"files": [{key: value for key, value in copy.items() if value}], "workdir": place}

    def _relative(self, path: Path) -> str:
        text = os.path.relpath(path, self.path.parent.resolve())
        return text if text.startswith("..") else f"./{text}"
