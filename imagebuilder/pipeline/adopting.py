"""Starts a matrix, a stack and a lock for a repository: all of them, or none."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.machines import require_served_hosts
from imagebuilder.compat.nvidia import PYTHONS
from imagebuilder.compat.pick import Machines
from imagebuilder.compat.versions import cuda_of, minor_release, newest
from imagebuilder.compat.wishes import meets
from imagebuilder.errors import BadInput, Refused
from imagebuilder.lock.lockfile import write_lock
from imagebuilder.lock.probing import Target
from imagebuilder.lock.reading import read_tree
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.store import lock_name
from imagebuilder.lock.verdict import extensions_of
from imagebuilder.outputs import writing_to
from imagebuilder.pipeline.cell_search import CellSearch, Choice
from imagebuilder.pipeline.no_cell import no_cell
from imagebuilder.pipeline.resolving_entry import entry_of
from imagebuilder.pipeline.why_this_cell import reasons
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.spec.cell import Cell, Combination, Stack
from imagebuilder.spec.direct import Direct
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
    extras: Sequence[str] | None  # None: those for training
    groups: Sequence[str]
    overrides: Sequence[str]
    step: Callable[[str], None]

    def adopt(self, repository: Repository, folder: Path | None, name: str | None, force: bool) -> Adoption:
        require_served_hosts(self.versions.gpus)
        folder, name = _folder(repository, folder), slug(name or _name(repository))
        matrix, stack = folder / "matrix.yaml", folder / f"stacks/{name}.yaml"
        with ExitStack() as undo, sharing(), site_network(self.site):
            with writing_to(folder, "Choose another folder."):
                refuse_to_overwrite([matrix, stack, *schema_files(folder)], force)
                make_folder(stack.parent, undo)  # the stack's paths lead through it
            repository = self._with_metadata(repository).with_parts(self.extras, self.groups)
            draft, choice, why, notes = self._choose(
                RepositoryStack(repository, stack, self.overrides), matrix
            )
            files = {
                matrix: _MATRIX.format(name=name, entry=entry_of(choice.cell)),
                stack: draft.text,
                folder / "locks" / lock_name(choice.cell): _lock_text(choice),
            } | schema_files(folder)
            with writing_to(folder, "Choose another folder."):
                refuse_to_overwrite(list(files), force)
                write_together(files)
            undo.pop_all()
        return Adoption(draft.repository, choice.cell, why, [*notes, *_notes(choice)], matrix, list(files))

    def _with_metadata(self, repository: Repository) -> Repository:
        """Where no file lists them, only the build back end knows a package's name and extras."""
        if not (repository.root and repository.is_package) or (repository.project_file and repository.name):
            return repository
        self.step("reading the project's metadata")
        direct = Direct("path", str(repository.root), editable=True)
        python = self.versions.python or named_python(repository.root) or PYTHONS[0]
        target = Target(python, newest(facts.torch_builds()), minor_release(newest(facts.images())))
        metadata = read_tree(direct, repository.root, self.site, target, Stack("any")).metadata
        extras = {**repository.offered, **dict.fromkeys(metadata.extras)}
        return replace(repository, name=metadata.name, offered=extras)

    def _choose(
        self, draft: RepositoryStack, matrix: Path
    ) -> tuple[RepositoryStack, Choice, dict[str, str], list[str]]:
        search = self._search(draft, matrix)
        if choice := search.best():
            return draft, choice, reasons(choice, search), []
        failure, unasked = no_cell(search), draft.repository.extras if self.extras is None else ()
        if unasked and isinstance(failure, Refused):
            draft = replace(draft, repository=replace(draft.repository, extras=()))
            if choice := (search := self._search(draft, matrix)).best():
                note = f"It does not lock with the extras {', '.join(unasked)}. {failure.message}"
                return draft, choice, reasons(choice, search), [note]
        raise failure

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


def _lock_text(choice: Choice) -> str:
    with scratch_folder() as folder:
        write_lock(folder / "lock", choice.lock)
        return (folder / "lock").read_text(encoding="utf-8")


def _notes(choice: Choice) -> Iterator[str]:
    yield from choice.cell.stack.notes
    yield from choice.cell.unknown
    if compiled := extensions_of(choice.lock):
        yield f"The first build compiles {', '.join(compiled)}, which can take hours on a small machine."
