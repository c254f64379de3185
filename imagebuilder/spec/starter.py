"""The files that `imagebuilder init` writes: all of them, or none."""

import os
import re
from contextlib import ExitStack
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.outputs import writing_to
from imagebuilder.paths import BUILT_IN
from imagebuilder.spec.matrix import matrix_in
from imagebuilder.spec.models import MatrixFile, StackEntries, json_schema
from imagebuilder.spec.wording import shown

STACK = "my-team"
_TEMPLATES = Path(__file__).with_name("starter_files")
# With no matrix at all, the nightly would also publish every built-in cell.
_ONLY_OWN_STACKS = (
    "# Each stack in stacks/ that is not listed here takes the cells of the one it extends.\nstacks: {}\n"
)
SHARED = (
    ".github/workflows/nightly.yml",
    ".github/workflows/nightly-cell.yml",
    ".github/workflows/pull-request.yml",
    ".github/actions/imagebuilder/action.yml",
    ".github/actions/make-room/action.yml",
)
SOURCE_FILE = ".github/actions/imagebuilder/source.txt"
# Neither form has room for a login, or for a bare name, which pip would look up on an index.
_URL = re.compile(r"(git\+)?https://[\w.-]+(:\d+)?/[\w.+%~/@-]+(#[\w=&/.-]+)?", re.ASCII)
_WHEEL = re.compile(r"(\w[\w.+-]*/|\.\w[\w.+-]*/|\./)*imagebuilder-[\w.+-]+\.whl", re.ASCII)


def write_starter(folder: Path, *, force: bool, workflows: str | None = None) -> list[Path]:
    """`workflows` is where they install imagebuilder from."""
    with writing_to(folder, "Choose another folder."):
        if workflows is None:
            files = _matrix_and_stack(folder)
        else:
            files = _still_needed(folder) | workflow_files(folder, workflows)
        refuse_to_overwrite(list(files), force)
        write_together(files)
    return list(files)


def _matrix_and_stack(folder: Path) -> dict[Path, str]:
    files = {
        folder / name: (_TEMPLATES / name).read_text() for name in ("matrix.yaml", f"stacks/{STACK}.yaml")
    }
    return files | schema_files(folder)


def schema_files(folder: Path) -> dict[Path, str]:
    return {
        folder / "schemas/matrix.json": json_schema(MatrixFile),
        folder / "schemas/stack.json": json_schema(StackEntries),
    }


def _still_needed(folder: Path) -> dict[Path, str]:
    if matrix_in(folder):
        return {}
    if any(folder.glob("stacks/*.y*ml")):
        return {folder / "matrix.yaml": _ONLY_OWN_STACKS}
    return _matrix_and_stack(folder)


def refuse_to_overwrite(files: list[Path], force: bool) -> None:
    for path in files:
        if path.is_dir():
            raise BadInput(f"{shown(path)} is a folder", "Move it, or choose another folder.")
        if path.suffix == ".yaml" and (twin := path.with_suffix(".yml")).exists():
            raise BadInput(f"{shown(twin)} is already there", "Move it, or choose another folder.")
    if not force and (taken := [shown(path) for path in files if os.path.lexists(path)]):
        fix = "Nothing was written. Choose another folder, or pass --force to overwrite."
        raise BadInput(f"already there: {', '.join(taken)}", fix)


def write_together(files: dict[Path, str]) -> None:
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in files}
    with ExitStack() as undo:
        for path, text in files.items():
            make_folder(path.parent, undo)
            undo.callback(drafts[path].unlink, missing_ok=True)
            drafts[path].write_text(text, encoding="utf-8")
        for path, draft in drafts.items():
            draft.replace(path)
        undo.pop_all()


def make_folder(folder: Path, undo: ExitStack) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir()
            undo.callback(each.rmdir)


def workflow_files(folder: Path, source: str) -> dict[Path, str]:
    """The project's own, except for where they install it from."""
    files = {folder / name: (BUILT_IN / name).read_text(encoding="utf-8") for name in SHARED}
    note = "# Where the workflows get imagebuilder. It is not on PyPI: never name it here without a source."
    return files | {folder / SOURCE_FILE: f"{note}\n{_requirement(folder, source)}\n"}


def _requirement(folder: Path, source: str) -> str:
    if _URL.fullmatch(source):
        return f"imagebuilder @ {source}"
    if not _WHEEL.fullmatch(source):
        raise BadInput(
            "--workflows takes the place to install imagebuilder from, which is not on PyPI.",
            "Give git+https://HOST/PATH@COMMIT or an archive's https URL, with no login in it, "
            "or the path of a wheel within your repository.",
        )
    if not (folder / source).is_file():
        raise BadInput(f"{folder / source} does not exist.", "Make it with `pip wheel --no-deps CHECKOUT`.")
    return f"./{source.removeprefix('./')}"
