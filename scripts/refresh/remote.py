"""Reads an index's listings, and parts of its files."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urljoin

import requests

type File = dict[str, Any]  # as the JSON form of the simple API lists it
TIMEOUT = 120
_SESSION = requests.Session()


def get(url: str, headers: Mapping[str, str] | None = None, stream: bool = False) -> requests.Response:
    response = _SESSION.get(url, headers=headers, timeout=TIMEOUT, stream=stream)
    response.raise_for_status()
    return response


class RemoteFile(io.RawIOBase):
    """Lets zipfile read a few members of a wheel without downloading the rest."""

    def __init__(self, url: str, size: int) -> None:
        self.url, self.size, self.position = url, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = (0, self.position, self.size)[whence] + offset
        return self.position

    def read(self, size: int = -1) -> bytes:
        end = self.size if size < 0 else min(self.size, self.position + size)
        data = (
            get(self.url, {"Range": f"bytes={self.position}-{end - 1}"}).content
            if end > self.position
            else b""
        )
        self.position += len(data)
        return data


def index_files(index: str, package: str) -> Iterator[File]:
    page = get(f"{index}/{package}/", {"Accept": "application/vnd.pypi.simple.v1+json"})
    for file in page.json()["files"]:
        if not file.get("yanked"):
            yield file | {"url": urljoin(page.url, file["url"])}


def open_wheel(file: File) -> zipfile.ZipFile:
    return zipfile.ZipFile(RemoteFile(file["url"], file["size"]))


def metadata_of(wheel: zipfile.ZipFile) -> bytes:
    """A wheel may hold those of vendored packages too, further down."""
    return wheel.read(
        min(
            (name for name in wheel.namelist() if name.endswith(".dist-info/METADATA")),
            key=lambda name: name.count("/"),
        )
    )
