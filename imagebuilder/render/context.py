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

FIXED_TIME = 315532800
# Text is written as it is; bytes are from `as_tar`; a Path is a user's file, copied with its mode.
Files = Mapping[str, str | bytes | Path]


@dataclass(frozen=True)
class Context:
    files: Files

    def digest(self) -> str:
        total = hashlib.sha256()
        for name, content in sorted(self.files.items()):
            total.update(f"{name}\0{_fingerprint(content)}\0".encode())
        return total.hexdigest()

    def write(self, folder: Path) -> None:
        """Modes are fixed, so that neither the umask nor how imagebuilder was installed changes a layer."""
        folder.mkdir(parents=True, exist_ok=True)
        root, was_used = f"{folder}/", any(folder.iterdir())
        for parent in sorted({parent for name in self.files for parent in _parents(name)}):
            os.makedirs(root + parent, exist_ok=True)  # noqa: PTH103
            os.chmod(root + parent, 0o755)  # noqa: PTH101
        for name, content in self.files.items():
            if isinstance(content, Path) and content.is_dir() and not content.is_symlink():
                (folder / name).mkdir(exist_ok=True)
                (folder / name).chmod(0o755)
                continue
            if was_used:
                (folder / name).unlink(missing_ok=True)
            if isinstance(content, Path):
                _copy(content, folder / name)
            else:
                _create(root + name, content.encode() if isinstance(content, str) else content)


@lru_cache(4096)
def _parents(name: str) -> tuple[str, ...]:
    return tuple(map(str, PurePosixPath(name).parents[:-1]))


def _create(path: str, data: bytes) -> None:
    """Without pathlib, which would double the time that a large matrix takes."""
    with open(path, "xb") as file:  # noqa: PTH123
        os.fchmod(file.fileno(), _mode_for(data))
        file.write(data)


def _mode_for(data: bytes) -> int:
    return 0o755 if data.startswith(b"#!") else 0o644


def _copy(source: Path, path: Path) -> None:
    if source.is_symlink():
        path.symlink_to(source.readlink())
    else:
        shutil.copyfile(source, path)
        path.chmod(0o755 if _is_executable(source) else 0o644)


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


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


@lru_cache(512)
def _hash(content: str | bytes) -> str:
    """An archive counts by what it holds: builds of zlib compress differently."""
    return hashlib.sha256(
        content.encode() if isinstance(content, str) else gzip.decompress(content)
    ).hexdigest()


def _fingerprint(content: str | bytes | Path) -> str:
    if not isinstance(content, Path):
        return _hash(content)
    if content.is_symlink():
        return f"link to {content.readlink()}"
    if content.is_dir():
        return "folder"
    with content.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {_is_executable(content)}"
