"""Writes the site into a folder, which may hold an earlier catalog and files that are not ours."""

from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.files import write_atomically
from imagebuilder.registry.repository import Repository
from imagebuilder.release.catalog.collect import read_index
from imagebuilder.release.catalog.index import Index
from imagebuilder.release.catalog.pages import GENERATOR, site_files


def write_catalog(repository: Repository, out: Path, *, force: bool, identity: str | None = None) -> Index:
    """The registry is read in full before the first file is written."""
    if not force and out.is_dir() and any(out.iterdir()):
        raise BadInput(f"{out} is not empty.", "Give --out another folder, or add --force to write into it.")
    index = read_index(repository, identity)
    files = {out / name: text for name, text in site_files(index).items()}
    try:
        for path, text in files.items():
            write_atomically(path, text)
        for page in set(out.glob("images/*.html")) - files.keys():
            if GENERATOR.encode() in page.read_bytes():
                page.unlink()
    except OSError as error:
        raise BadInput(f"{out} cannot be written: {error}", "Give --out another folder.") from None
    return index
