"""Gets a published image's lock, SBOM and test records back out as files."""

import json
from pathlib import Path

from imagebuilder.files import write_atomically
from imagebuilder.outputs import require_new_file, writing_to
from imagebuilder.registry.repository import Repository
from imagebuilder.release.published import PublishedImage
from imagebuilder.release.reading import read_lock_text, read_sbom_text


def save_attachments(repository: Repository, image: PublishedImage, out: Path, *, force: bool) -> list[Path]:
    records = [record.model_dump(mode="json") for record in image.records]
    files = {
        out / "locks" / image.release.lock_name: read_lock_text(repository, image),
        out / "sbom.cdx.json": read_sbom_text(repository, image),
        out / "records.json": json.dumps({"records": records}, indent=1) + "\n",
    }
    with writing_to(out):
        for path, text in files.items():
            if not (path.is_file() and path.read_bytes() == text.encode()):
                require_new_file(path, force=force)
        for path, text in files.items():
            write_atomically(path, text)
    return list(files)
