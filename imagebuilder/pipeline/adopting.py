"""Starts a matrix, a stack and a lock for a repository: all of them, or none."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.machines import require_served_hosts
from imagebuilder.compat.pick import Machines
from imagebuilder.compat.versions import cuda_of, minor_release
from imagebuilder.compat.wishes import meets
from imagebuilder.errors import BadInput
from imagebuilder.lock.lockfile import write_lock
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.store import lock_name
from imagebuilder.lock.verdict import extensions_of
from imagebuilder.outputs import writing_to
from imagebuilder.pipeline.cell_search import CellSearch, Choice
from imagebuilder.pipeline.no_cell import no_cell
from imagebuilder.pipeline.resolving_entry import entry_of
from imagebuilder.pipeline.why_this_cell import reasons
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Cell, Combination, Stack
from imagebuilder.spec.fields import slug
from imagebuilder.spec.packaging_files import imports_torch, named_python, would_be_taken_for_a_package
from imagebuilder.spec.repository import Repository
from imagebuilder.spec.repository_stack import RepositoryStack
from imagebuilder.spec.sources import PYPI
from imagebuilder.spec.starter import make_folder, refuse_to_overwrite, schema_files, write_together
from imagebuilder.spec.wording import shown
from imagebuilder.temporary import scratch_folder

OUT_OF_THE_WAY = "training-image"  # Python cannot import it, so no build takes it for a package
_MATRIX = """\
# yaml-language-server: $schema=schemas/matrix.json
# Which stacks to build, at which versions. Each entry is a cell, and a stack's first is its default.

stacks:
  '{name}':
    {entry}
"""


@dataclass(frozen=True)
class Adoption:
    repository: Repository
    cell: CheckedCell
    reasons: dict[str, str]
    notes: list[str]
    matrix: Path
    written: list[Path]


@dataclass(frozen=True)
class Adopter:
    site: Site
    versions: Combination  # those that were given
    driver: str | None
    overrides: Sequence[str]
    step: Callable[[str], None]

    def adopt(self, repository: Repository, folder: Path | None, name: str | None, force: bool) -> Adoption:
        require_served_hosts(self.versions.gpus)
        folder, name = _folder(repository, folder), slug(name or _name(repository))
        matrix = folder / "matrix.yaml"
        draft = RepositoryStack(repository, folder / f"stacks/{name}.yaml", self.overrides)
        with writing_to(folder, "Choose another folder."):
            refuse_to_overwrite([matrix, draft.path, *schema_files(folder)], force)
        with ExitStack() as undo, sharing():
            with writing_to(folder, "Choose another folder."):
                make_folder(draft.path.parent, undo)  # the stack's paths lead through it
            search = self._search(draft, matrix)
            if not (choice := search.best()):
                raise no_cell(search)
            why = reasons(choice, search)
            draft = replace(draft, package=_own_package(repository, choice))
            files = {
                matrix: _MATRIX.format(name=name, entry=entry_of(choice.cell)),
                draft.path: draft.text,
                folder / "locks" / lock_name(choice.cell): _lock_text(choice),
            } | schema_files(folder)
            with writing_to(folder, "Choose another folder."):
                refuse_to_overwrite(list(files), force)
                write_together(files)
            undo.pop_all()
        return Adoption(repository, choice.cell, why, list(_notes(choice)), matrix, list(files))

    def _search(self, draft: RepositoryStack, matrix: Path) -> CellSearch:
        stack, root, settings = draft.read(), draft.repository.root, self.site.settings
        versions = replace(self.versions, cuda=self.versions.cuda or _toolkit_of_no_build(stack))
        names_a_build = any(wish.key == "torch_build" for wish in stack.wishes)
        # Many repositories leave torch out of their files, since its build depends on the machine.
        needs_torch = versions.torch or versions.torch_build or (root and imports_torch(root))
        return CellSearch(
            Cell(stack, versions, shown(matrix), matrix.absolute()),
            Machines(settings.base, settings.real_os, self.driver),
            self.site,
            # PyPI's wheels of other packages are compiled for PyPI's build of torch.
            lambda cell: (cell.derived.torch_source != PYPI.alias and not names_a_build,),
            self.step,
            needs=frozenset(["torch"] if needs_torch else []),
            first_python=named_python(root) if root else None,
        )


def _folder(repository: Repository, given: Path | None) -> Path:
    folder, root = given or Path(), repository.root
    if not (root and would_be_taken_for_a_package(folder.resolve() / "stacks", root)):
        return folder
    if given and folder.resolve() != root:
        raise BadInput(
            f"setuptools would take {shown(folder)} for a second package, and no longer install the project",
            f"Choose a name that Python cannot import, such as {OUT_OF_THE_WAY}.",
        )
    return folder / OUT_OF_THE_WAY


def _name(repository: Repository) -> str:
    folder = repository.root or repository.files[0].parent
    folder = folder.parent if folder.name == "requirements" else folder
    return "-".join(re.findall(r"[a-z0-9]+", folder.name.lower()[:32])) or "repository"


def _toolkit_of_no_build(stack: Stack) -> str | None:
    """A file may ask for a CUDA release for which torch was never built."""
    built_for = {cuda_of(name) for builds in facts.torch_builds().values() for name in builds if name}
    wished = [minor_release(cuda) for cuda in facts.images() if meets(stack, "cuda", cuda)]
    return wished[-1] if wished and not built_for.intersection(wished) else None


def _own_package(repository: Repository, choice: Choice) -> str:
    return ""


def _lock_text(choice: Choice) -> str:
    with scratch_folder() as folder:
        write_lock(folder / "lock", choice.lock)
        return (folder / "lock").read_text(encoding="utf-8")


def _notes(choice: Choice) -> Iterator[str]:
    yield from choice.cell.stack.notes
    yield from choice.cell.unknown
    if compiled := extensions_of(choice.lock):
        yield f"The first build compiles {', '.join(compiled)}, which can take hours on a small machine."
