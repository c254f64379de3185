"""Files and folders that a user has named as a command's result."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from imagebuilder.errors import BadInput, is_full_disk


def require_new_file(path: Path, *, force: bool) -> None:
    if path.exists() and not (force and path.is_file()):
        raise BadInput(f"{path} exists.", "Give --out another place, or add --force to replace it.")


def require_empty_folder(folder: Path, *, force: bool) -> None:
    if not force and folder.is_dir() and any(folder.iterdir()):
        raise BadInput(
            f"{folder} is not empty.", "Give --out another folder, or add --force to write into it."
        )


@contextmanager
def writing_to(place: Path, fix: str = "Give --out another place.") -> Iterator[None]:
    """A place that cannot be written is bad input. A full disk is the machine's fault, and passes."""
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise
        at = f" ({error.filename})" if error.filename not in (None, str(place)) else ""
        raise BadInput(f"{place} cannot be written{at}: {error.strerror or error}.", fix) from None
