"""Where imagebuilder's own files and the user's settings, state and cache live."""

import os
from enum import Enum
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries matrix.yaml, stacks/ and dockerfiles/ inside the package; a checkout has them beside it.
BUILT_IN = PACKAGE / "built_in" if (PACKAGE / "built_in").is_dir() else PACKAGE.parent


def config_folder() -> Path:
    return _user_folder("XDG_CONFIG_HOME", ".config")


def state_folder() -> Path:
    return _user_folder("XDG_STATE_HOME", ".local/state")


def cache_folder() -> Path:
    return _user_folder("XDG_CACHE_HOME", ".cache")


class Cached(Enum):
    """What is kept only to save time, and `clean` removes."""

    BASES = "bases"
    BEGUN = "begun"
    COMPILED = "compiled"
    CONDA_CONTENTS = "conda-contents"
    CONDA_INDEX = "conda-index"
    NOTES = "notes"
    SOURCES = "sources"
    STAGES = "stages"

    @property
    def folder(self) -> Path:
        return cache_folder() / self.value


def up_to_repository(folder: Path) -> list[Path]:
    """The folder and those above it, as far as the root of its git repository if it is in one."""
    folders = [folder, *folder.parents]
    return next((folders[:n] for n, each in enumerate(folders, 1) if (each / ".git").is_dir()), folders)


def _user_folder(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "imagebuilder"
