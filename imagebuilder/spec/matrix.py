"""Finds the user's project from any of its folders, and joins its matrix and stacks into cells."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from imagebuilder import paths
from imagebuilder.errors import BadInput
from imagebuilder.spec.cell import Cell
from imagebuilder.spec.expand import Listing, check_cell_count, read_matrix
from imagebuilder.spec.stacks import Stacks, yaml_files
from imagebuilder.spec.wording import all_at_once, shown
from imagebuilder.spec.yamltree import read_tree

type Listings = dict[str, Listing]


@dataclass
class Matrix:
    names: list[str] = field(default_factory=list)  # of its stacks, whether they were read or not
    cells: list[Cell] = field(default_factory=list)
    broken: dict[str, BadInput] = field(default_factory=dict)  # by the stack's name

    @contextmanager
    def reading(self, name: str, advice: str) -> Iterator[None]:
        try:
            yield
        except BadInput as problem:
            self.broken[name] = BadInput(problem.message, f"{problem.fix}\n{advice}".strip())


def load_cells(matrix: Path | None) -> list[Cell]:
    """Every cell of `matrix`, none of whose stacks may be broken."""
    loaded = load_matrix(matrix)
    if loaded.broken:
        raise all_at_once(loaded.broken.values())
    return loaded.cells


def load_matrix(matrix: Path | None, only: str | None = None) -> Matrix:
    """None means the project's matrix, or else the built-in one. `only` names the one stack to read."""
    project = project_folder()
    matrix = matrix or matrix_in(project)
    if matrix is None:
        advice = f"If {shown(project / 'stacks')}/ holds no imagebuilder stacks, run from another folder."
        own = _load({}, project, project / "matrix.yaml", only, advice)
        listings = {name: each for name, each in _built_in_listings().items() if name not in own.names}
        built_in = _load(listings, paths.BUILT_IN, None, only)
        return Matrix(own.names + built_in.names, own.cells + built_in.cells, own.broken | built_in.broken)
    listings = read_matrix(matrix)
    matrix = matrix.parent.resolve() / matrix.name
    is_built_in = matrix == paths.BUILT_IN.resolve() / "matrix.yaml"
    loaded = _load(listings, matrix.parent, None if is_built_in else matrix, only)
    if not loaded.names:
        fix = "List a stack under `stacks`; `imagebuilder init` shows how."
        raise BadInput(f"{shown(matrix)} has no cells", fix)
    return loaded


@cache
def _built_in_listings() -> Listings:
    return read_matrix(paths.BUILT_IN / "matrix.yaml")


def _load(
    listings: Listings, folder: Path, matrix: Path | None, only: str | None, advice: str = ""
) -> Matrix:
    stacks, loaded = Stacks(folder / "stacks"), Matrix()
    found: dict[str, tuple[Path, Listing | None]] = {}
    parents: set[Path] = set()
    for name in (every := list(dict.fromkeys([*listings, *stacks.own, *stacks.misnamed]))):
        with loaded.reading(name, advice):
            listing = listings.get(name)
            path = stacks.find(name, listing.where if listing else "")
            parents.update(stacks.lineage(path)[1:])
            found[name] = path, listing or _inherited(stacks, path, listings)
    count = 0
    some_are_unknown = bool(loaded.broken)  # one of them may be the child of a stack that has no cells
    for name, (path, listing) in found.items():
        if not listing and (path in parents or (some_are_unknown and name != only)):
            every.remove(name)
            continue
        check_cell_count(count := count + len(listing.origins if listing else ()), shown(path))
        if only in (None, name):
            with loaded.reading(name, advice):
                loaded.cells += _cells(stacks, path, listing, matrix)
    broken = {name: loaded.broken[name] for name in every if name in loaded.broken and only in (None, name)}
    return Matrix(every, loaded.cells, broken)


def _cells(stacks: Stacks, path: Path, listing: Listing | None, matrix: Path | None) -> list[Cell]:
    if not listing:
        fix = "Add a line such as `extends: llm-train`, or list its versions under `stacks` in matrix.yaml."
        raise BadInput(f"{shown(path)}: the stack {path.stem} has no cells", fix)
    stack = stacks.stack(path)
    return [Cell(stack, versions, origin, matrix) for versions, origin in listing.origins.items()]


def _inherited(stacks: Stacks, path: Path, listings: Listings) -> Listing | None:
    for ancestor in stacks.lineage(path)[1:]:
        if ancestor.stem in listings:
            return listings[ancestor.stem]
        if stacks.is_built_in(ancestor) and ancestor.stem in _built_in_listings():
            return _built_in_listings()[ancestor.stem]
    return None


def project_folder() -> Path:
    """The nearest folder with a matrix or stacks, or else the current one."""
    here, *above = paths.up_to_repository(Path.cwd())
    if matrix_in(here) or yaml_files(here / "stacks"):
        return here
    return next(filter(_is_project, above), here)


def matrix_in(folder: Path) -> Path | None:
    return next(filter(Path.exists, [folder / "matrix.yaml", folder / "matrix.yml"]), None)


def _is_project(folder: Path) -> bool:
    """Other tools use these names too, and anybody can put files in a folder such as /tmp."""
    if folder.stat().st_mode & stat.S_ISVTX and folder.stat().st_mode & stat.S_IWOTH:
        return False
    if (matrix := matrix_in(folder)) and _may_have_key(matrix, "stacks"):
        return True
    built_in = {path.stem for path in yaml_files(paths.BUILT_IN / "stacks")}
    return any(
        path.stem in built_in or _may_have_key(path, "extends") for path in yaml_files(folder / "stacks")
    )


def _may_have_key(path: Path, key: str) -> bool:
    """A broken file with that word counts, so that its mistake is reported."""
    try:
        keys = read_tree(path).value
    except BadInput:
        return path.is_file() and f"{key}:".encode() in path.read_bytes()
    return isinstance(keys, dict) and key in keys
