"""The GitHub workflows that `init` offers: the project's own, except for where they install it from."""

import re
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.paths import BUILT_IN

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


def workflow_files(folder: Path, source: str) -> dict[Path, str]:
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
