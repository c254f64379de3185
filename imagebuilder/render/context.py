"""A build context as a value: it can be hashed before anything is written."""

import gzip
import hashlib
import io
import os
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from imagebuilder.lock.source_cache import FIXED_TIME
from imagebuilder.spec.folder import Entry


@dataclass(frozen=True)
class Fetched:
    """A file that is known by its lock, and need not be in the cache until the context is written."""

    path: Path
    sha256: str


# Text is written as it is; bytes are from `as_tar`; an Entry is one of the user's.
type Content = str | bytes | Entry | Fetched
Files = Mapping[str, Content]


@dataclass(frozen=True)
class Context:
    files: Files

    def digest(self) -> str:
        total = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            total.update(os.fsencode(f"{name}\0{_fingerprint(content)}\0"))
        return total.hexdigest()

    def names(self) -> list[str]:
        """Of all that `write` makes. A folder's ends in a slash, and comes before what it holds."""
        own = {
            name
            for name, content in self.files.items()
            if isinstance(content, Entry) and content.kind == "folder"
        }
        above = {parent for name in self.files for parent in _with_parents(name.rpartition("/")[0])}
        return sorted([*(f"{name}/" for name in own | above), *(self.files.keys() - own)])

    def write(self, folder: Path) -> None:
        """Modes are fixed, so that neither the umask nor how imagebuilder was installed changes a layer."""
        folder.mkdir(parents=True, exist_ok=True)
        # The Dockerfile comes last, so that half a context cannot be built.
        for name in sorted(self.names(), key="Dockerfile".__eq__):
            path, content = f"{folder}/{name}", self.files.get(name.rstrip("/"))
            if name.endswith("/"):
                os.makedirs(path, exist_ok=True)  # noqa: PTH103
                os.chmod(path, content.mode if isinstance(content, Entry) else 0o755)  # noqa: PTH101
                continue
            if os.access(path, os.F_OK, follow_symlinks=False):
                os.unlink(path)  # noqa: PTH108
            if isinstance(content, Entry):
                _copy(content, path)
            elif isinstance(content, Fetched):
                _copy(Entry("file", str(content.path), 0o644), path)
            elif content is not None:
                _create(path, content.encode() if isinstance(content, str) else content)


@lru_cache(4096)
def _with_parents(folder: str) -> tuple[str, ...]:
    return (folder, *map(str, PurePosixPath(folder).parents[:-1])) if folder else ()


def _new_file(path: str, mode: int) -> BinaryIO:
    """Without pathlib, which would double the time that many files take."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    os.fchmod(descriptor, mode)
    return io.BufferedWriter(io.FileIO(descriptor, "w"))


def _create(path: str, data: bytes) -> None:
    with _new_file(path, _mode_for(data)) as file:
        file.write(data)


def _mode_for(data: bytes) -> int:
    return 0o755 if data.startswith(b"#!") else 0o644


def _copy(entry: Entry, path: str) -> None:
    if entry.kind == "link":
        Path(path).symlink_to(entry.source)
    else:
        with io.FileIO(entry.source) as source, _new_file(path, entry.mode) as file:
            shutil.copyfileobj(source, file)


def as_tar(files: Mapping[str, str]) -> bytes:
    """With gzip. A name that ends in a slash is a folder."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            member.mode = 0o755 if member.isdir() else _mode_for(text.encode())
            member.size, member.mtime = len(text.encode()), FIXED_TIME
            tar.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(archive.getvalue(), compresslevel=1, mtime=0)


def own_files(folder: Path, prefix: str) -> dict[str, str]:
    """imagebuilder's files below a folder, all of which are text."""
    return {
        f"{prefix}/{path.relative_to(folder).as_posix()}": path.read_text(encoding="utf-8")
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


@lru_cache(512)
def _hash(content: str | bytes) -> str:
    """An archive counts by what it holds: builds of zlib compress differently."""
    return hashlib.sha256(
        content.encode() if isinstance(content, str) else gzip.decompress(content)
    ).hexdigest()


def _fingerprint(content: Content) -> str:
    if isinstance(content, Fetched):
        return content.sha256
    if not isinstance(content, Entry):
        return _hash(content)
    if content.kind == "link":
        return f"link to {content.source}"
    if content.kind == "folder":
        return f"folder {content.mode:o}"
    with io.FileIO(content.source) as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {content.mode:o}"
