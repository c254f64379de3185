"""Keeps a public namesake from taking the place of a private package, at any depth.

uv can put a private index before the public one, but then takes from it every public package that it proxies,
and the namesakes that it merges in. So uv first asks a server on loopback, which lists only private files.
"""

import json
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

from imagebuilder.errors import Failure, NotReady, Refused
from imagebuilder.lock.listing import JSON_PAGE, File, listed_files
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.sources import PYPI, TORCH_FAMILY, Source, source_named

SIGNS_OF_A_PROXY = ("pip", "setuptools", "numpy")
SET_BY_THE_MATRIX = (*TORCH_FAMILY, "deepspeed")


class PrivateIndexes:
    """Those that a stack names under `pip_sources`, or in its dependency files."""

    def __init__(
        self, site: Site, sources: Mapping[str, str], overridden: Set[str], aliases: Iterable[str]
    ) -> None:
        self.site, self.sources = site, {name: source_named(alias) for name, alias in sources.items()}
        named = (*self.sources.values(), *map(source_named, aliases))
        self.indexes = sorted({source for source in named if source.is_private})
        # An override makes uv forget a package's index, so PyTorch's builds are then served here too.
        self._untied = {name for name in overridden if self.sources.get(name, PYPI) != PYPI}
        self.is_needed = bool(self.indexes or self._untied)
        self.found_on: dict[str, Source] = {}
        self._absent: dict[Source, tuple[int, ...]] = dict.fromkeys(self.indexes, (404,))
        self._pages: dict[str, list[File]] = {}
        self.proxies = {index for index in self.indexes if self._carries_public_packages(index)}

    def _carries_public_packages(self, index: Source) -> bool:
        try:
            return any(listed_files(self.site, index, name) for name in SIGNS_OF_A_PROXY)
        except NotReady:  # a storage bucket answers 403 for whatever it lacks
            self._absent[index] = (403, 404)
            return any(listed_files(self.site, index, name, (403, 404)) for name in SIGNS_OF_A_PROXY)

    def source_of(self, name: str) -> Source:
        return self.sources.get(name) or self.found_on.get(name, PYPI)

    def files_for(self, name: str) -> list[File]:
        """Empty for a public package."""
        if name not in self._pages:
            self._pages[name] = self._named(name) if name in self.sources else self._unnamed(name)
        return self._pages[name]

    def _named(self, name: str) -> list[File]:
        index = self.sources[name]
        if index not in self.indexes and name not in self._untied:
            return []
        own, public = self._own_and_public(index, name)
        if not (own or public):
            raise Refused(
                f"The index '{index.alias}' has no package {name}.", "Correct the stack's `pip_sources`."
            )
        return own or public

    def _unnamed(self, name: str) -> list[File]:
        if name in SET_BY_THE_MATRIX:
            return []
        offers = {index: files for index in self.indexes if (files := self._own_and_public(index, name))[0]}
        if not offers:
            return []
        index, (own, public) = next(iter(offers.items()))
        rivals = [
            a for a, (files, _) in offers.items() if set(map(_identity, files)) != set(map(_identity, own))
        ]
        # Files beside the public ones may be private, or ones that were withdrawn after the proxy kept them.
        if rivals := rivals + [PYPI] * bool(public):
            raise Refused(
                f"The indexes '{index.alias}' and '{rivals[0].alias}' have different packages named {name}.",
                f"Say which is meant in the stack, as in `pip_sources: {{{name}: {index.alias}}}`.",
            )
        self.found_on[name] = index
        return own

    def _own_and_public(self, index: Source, name: str) -> tuple[list[File], list[File]]:
        """A private name reaches the public index only from an index that forwards names there itself."""
        files = listed_files(self.site, index, name, self._absent.get(index, (404,)))
        public = listed_files(self.site, PYPI, name) if files and index in self.proxies else []
        known = {*map(_identity, public), *((file["filename"], None) for file in public)}
        return [f for f in files if _identity(f) not in known], [f for f in files if _identity(f) in known]

    def _with_login(self, name: str, url: str) -> str:
        """uv cannot tell which of a host's logins goes with a file."""
        login = self.site.login(self.source_of(name), url)
        prefix = ":".join(quote(each, safe="") for each in login) + "@" if login else ""
        return url.replace("://", f"://{prefix}", 1)

    @contextmanager
    def served(self) -> Iterator[str]:
        """Yields the URL for uv, and afterwards raises whatever went wrong in answering it."""
        indexes, token = self, secrets.token_hex(16)  # other users of this machine can reach the port
        failures: list[Failure] = []

        class Page(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                given, _, name = self.path.strip("/").partition("/")
                has_token = secrets.compare_digest(given.encode(), token.encode())
                try:
                    files = indexes.files_for(name) if has_token else []
                except Failure as failure:
                    failures.append(failure)
                    self.send_error(400)  # unlike 404, this stops uv from trying the public index
                    return
                files = [file | {"url": indexes._with_login(name, file["url"])} for file in files]
                self.send_response(200 if files else 404)
                self.send_header("Content-Type", JSON_PAGE)
                self.end_headers()
                self.wfile.write(json.dumps({"name": name, "files": files}).encode())

            def log_message(self, *_: object) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_: object) -> None:
                """uv hangs up on the pages that it no longer needs."""

        with Server(("127.0.0.1", 0), Page) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://localhost:{server.server_port}/{token}"
            finally:
                server.shutdown()
        if failures:
            raise failures[0]


def _identity(file: File) -> tuple[str, str | None]:
    return file["filename"], file.get("hashes", {}).get("sha256")
