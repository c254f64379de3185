"""What an index lists for a package, and how large its files are. uv shows only the files that it chose."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from html.parser import HTMLParser
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

import requests
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth
from urllib3 import Retry
from uv import find_uv_bin

from imagebuilder.errors import NotReady
from imagebuilder.lock.shared import shared
from imagebuilder.site.mirrors import Login, Site
from imagebuilder.spec.sources import Source

JSON_PAGE = "application/vnd.pypi.simple.v1+json"
CHECK_THE_INDEX = "Check the network, or the index settings with `imagebuilder setup`."
AT_ONCE = 8
RETRIES = Retry(3, backoff_factor=0.1, status_forcelist=(429, 502, 503, 504), raise_on_status=False)

type File = dict[str, Any]  # as in the JSON form of an index's page


@dataclass(frozen=True)
class Release:
    version: Version
    uploaded: datetime | None
    python: str


@contextmanager
def opened(source: Source, url: str, login: Login | None, **headers: str) -> Iterator[requests.Response]:
    try:
        with requests.Session() as session:
            session.mount(url, HTTPAdapter(max_retries=RETRIES))
            auth = HTTPBasicAuth(login[0].encode(), login[1].encode()) if login else None
            with session.get(url, auth=auth, headers=headers, stream=True, timeout=60) as response:
                yield response
    except requests.RequestException as error:
        reason = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        if reason in ("HTTP 401", "HTTP 403"):
            fix = "Correct the login in its URL with `imagebuilder setup`."
            raise NotReady(f"The index '{source.alias}' refuses the login ({reason}).", fix) from None
        wanted = unquote(url.rstrip("/").rpartition("/")[2].partition("?")[0])
        raise NotReady(
            f"The index '{source.alias}' did not give {wanted} ({reason}).", CHECK_THE_INDEX
        ) from None


def size_of(source: Source, url: str, login: Login | None) -> int:
    with opened(source, url, login, **{"Accept-Encoding": "identity"}) as response:
        response.raise_for_status()
        return int(response.headers.get("Content-Length") or sum(map(len, response.iter_content(1 << 20))))


def listed_files(site: Site, source: Source, name: str, absent: tuple[int, ...] = (404,)) -> list[File]:
    files, page = shared(
        ("files", site.index(source), name, absent), lambda: _listing(site, source, name, absent)
    )
    return [file | {"url": urljoin(page, file["url"])} for file in files]


def _listing(
    site: Site, source: Source, name: str, absent: tuple[int, ...] = (404,)
) -> tuple[list[File], str]:
    """Also gives the URL from which their links start."""
    url = f"{site.index(source) or public_index()}/{name}/"
    with opened(source, url, site.login(source, url), Accept=f"{JSON_PAGE}, text/html;q=0.1") as page:
        if page.status_code in absent:
            return [], url
        page.raise_for_status()
        is_json = "json" in page.headers.get("Content-Type", "")
        files = (
            page.json().get("files", []) if is_json else _Links(page.content.decode(errors="replace")).files
        )
        return files, page.url


def listed_releases(site: Site, source: Source, name: str) -> list[Release]:
    return shared(("releases", site.index(source), name), lambda: releases(_listing(site, source, name)[0]))


def releases(files: list[File]) -> list[Release]:
    """Oldest first, without those that are yanked or not final."""
    found: dict[Version, Release] = {}
    firsts: dict[
        tuple[str, ...], File
    ] = {}  # a release may have a hundred wheels, and parsing a name is slow
    for file in files:
        if not file.get("yanked"):
            is_wheel = file["filename"].endswith(".whl")
            firsts.setdefault(tuple(file["filename"].split("-")[: 2 if is_wheel else None]), file)
    for file in firsts.values():
        parse = parse_wheel_filename if file["filename"].endswith(".whl") else parse_sdist_filename
        with suppress(ValueError):  # eggs, installers and misspelt versions
            version = Version(parse(file["filename"])[1].public)
            uploaded = datetime.fromisoformat(file["upload-time"]) if file.get("upload-time") else None
            if not version.is_prerelease:
                found.setdefault(version, Release(version, uploaded, file.get("requires-python") or ""))
    return [found[version] for version in sorted(found)]


@cache
def public_index() -> str:
    """uv's own default."""
    command = [find_uv_bin(), "pip", "compile", "--no-config", "--no-cache", "--emit-index-url", "-q", "-"]
    said = subprocess.run(
        command, input="", env={"UV_PYTHON": sys.executable}, capture_output=True, text=True
    )
    return said.stdout.split()[-1]


class _Links(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.files: list[File] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        link = dict(attrs)
        if tag == "a" and (href := link.get("href")):
            url, fragment = urldefrag(href)
            algorithm, _, digest = fragment.partition("=")
            file: File = {
                "filename": unquote(url.partition("?")[0].rpartition("/")[2]),
                "url": url,
                "hashes": {algorithm: digest} if digest else {},
                "requires-python": link.get("data-requires-python"),
                "yanked": "data-yanked" in link,
            }
            uploaded = link.get("data-upload-time")
            self.files.append(file | {"upload-time": uploaded} if uploaded else file)
