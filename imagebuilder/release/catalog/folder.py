"""Writes the site into a folder, which may hold an earlier catalog and files that are not ours."""

from pathlib import Path

from imagebuilder.files import write_atomically
from imagebuilder.outputs import require_empty_folder, writing_to
from imagebuilder.registry.repository import Repository
from imagebuilder.release.catalog.collect import read_index
from imagebuilder.release.catalog.index import Index
from imagebuilder.release.catalog.pages import GENERATOR, site_files


def write_catalog(repository: Repository, out: Path, *, force: bool, identity: str | None = None) -> Index:
    """The registry is read in full before the first file is written."""
    require_empty_folder(out, force=force)
    index = read_index(repository, identity)
    files = {out / name: text for name, text in site_files(index).items()}
    with writing_to(out):
        for path, text in files.items():
            write_atomically(path, text)
        for page in set(out.glob("images/*.html")) - files.keys():
            if GENERATOR.encode() in page.read_bytes():
                page.unlink()
    return index
