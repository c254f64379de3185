"""Places where builds leave layers and compiled code for other machines: a folder or a repository."""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imagebuilder.engine.stored import TRANSFERS, Stored, for_each_sound, is_of, write_file
from imagebuilder.errors import BadInput
from imagebuilder.outputs import writing_to
from imagebuilder.registry.content import OCI_MANIFEST, Descriptor, RawManifest
from imagebuilder.site.settings import Settings
lazy from imagebuilder.registry.refusals import NotFound
lazy from imagebuilder.registry.repository import Repository

CACHE_TAG_PREFIX = "cache-"
MODULES_TYPE = "application/vnd.imagebuilder.modules.v1+json"
TITLE = "org.opencontainers.image.title"
MOST_SOURCES = 8


@dataclass(frozen=True)
class CacheKey:
    group: str  # cells in one group can have layers and modules in common
    image: str
    packages: tuple[str, ...] = ()  # how the hashes of this image's modules start
    writer: str = ""  # one of several that store at the same time

    @property
    def modules(self) -> str:
        return f"{CACHE_TAG_PREFIX}modules-{_short(self.group)}"

    @property
    def layers(self) -> str:
        return f"{CACHE_TAG_PREFIX}layers-{_short(self.group)}-{_short(self.image)}"

    def related(self, tags: Iterable[str]) -> list[str]:
        """This image's layers first, then those of other stacks in its group."""
        found = [tag for tag in tags if tag.startswith(self.layers.rpartition("-")[0])]
        return sorted(found, key=lambda tag: tag != self.layers)[:MOST_SOURCES]


type LazyRepository = Repository  # a dataclass would import the class itself, and requests with it
type Cache = FolderCache | RegistryCache


def open_cache(place: str, settings: Settings, *, push: bool = False) -> Cache:
    if place.startswith(("/", ".", "~")):
        folder = Path(place).expanduser().absolute()
        if '"' in str(folder) or folder.is_file():
            raise BadInput(
                f"{folder} cannot be a cache folder.", "Name a folder without a quote in its path."
            )
        if push:
            with writing_to(folder, "Give --cache-to another place."):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        return FolderCache(folder)
    # Docker would take `cache` or `ci/cache` for a repository on Docker Hub, and upload there.
    if not re.match(r"([^/]*[.:][^/]*|localhost)/", place):
        raise BadInput(
            f"The cache {place!r} could be a folder or a repository.",
            f"Write a folder as ./{place}, and a repository with its registry, such as ghcr.io/acme/ml.",
        )
    return RegistryCache(Repository.open(place, settings, push=push))


def export_options(cache: Cache, key: CacheKey, compression: str) -> str:
    # ECR takes a cache only as an image manifest.
    return f"{cache.layer_destination(key)},compression={compression},oci-mediatypes=true,image-manifest=true"


@dataclass(frozen=True)
class FolderCache:
    folder: Path

    def layer_sources(self, key: CacheKey) -> list[str]:
        """Values for BuildKit's --cache-from."""
        index = self.folder / "layers/index.json"
        manifests = json.loads(index.read_bytes())["manifests"] if index.exists() else []
        tags = [manifest["annotations"]["org.opencontainers.image.ref.name"] for manifest in manifests]
        return [f'type=local,"src={index.parent}",tag={tag}' for tag in key.related(tags)]

    def layer_destination(self, key: CacheKey) -> str:
        return f'type=local,"dest={self.folder / "layers"}",tag={key.layers}'

    def stored(self, key: CacheKey) -> dict[str, Stored]:
        top = self.folder / key.modules
        files = {str(file.relative_to(top)): file for file in (*top.glob("*.so"), *top.glob("objects/*/*.o"))}
        return {path: Stored.at(file) for path, file in files.items() if is_of(path, key.packages)}

    def store(self, key: CacheKey, files: Mapping[str, Stored]) -> set[str]:
        """Returns the paths of those that were sound."""
        return set(
            for_each_sound(files, lambda path, data: write_file(self.folder / key.modules / path, data))
        )


@dataclass(frozen=True)
class RegistryCache:
    repository: LazyRepository

    def layer_sources(self, key: CacheKey) -> list[str]:
        return [self._entry(tag) for tag in key.related(self.repository.tags())]

    def layer_destination(self, key: CacheKey) -> str:
        return self._entry(key.layers)

    def stored(self, key: CacheKey) -> dict[str, Stored]:
        tags = [tag for tag in self.repository.tags() if tag.startswith(key.modules)]
        with ThreadPoolExecutor(TRANSFERS) as pool:
            return {
                path: Stored(partial(self._read, blob), partial(self.repository.has_blob, blob.digest))
                for blobs in pool.map(self._blobs, tags)
                for path, blob in blobs.items()
                if is_of(path, key.packages)
            }

    def store(self, key: CacheKey, files: Mapping[str, Stored]) -> set[str]:
        """A registry cannot add to a tag, only replace it. So each writer has one of its own.

        Builds share one, and of two that store at the same moment one may lose until the next time.
        """

        def upload(path: str, sealed: bytes) -> Descriptor:
            return replace(self.repository.put_blob(sealed), annotations={TITLE: path})

        if new := for_each_sound(files, upload):
            tag = f"{key.modules}-{key.writer}".removesuffix("-")
            document = {
                "schemaVersion": 2,
                "mediaType": OCI_MANIFEST,
                "config": self.repository.put_blob(b"{}", MODULES_TYPE).to_json(),
                "layers": [blob.to_json() for blob in (self._blobs(tag) | new).values()],
            }
            self.repository.put_manifest(RawManifest.from_json(document), tag)
        return set(new)

    def _read(self, blob: Descriptor) -> bytes:
        try:
            return self.repository.get_blob(blob.digest)
        except NotFound:
            return b""

    def _blobs(self, tag: str) -> dict[str, Descriptor]:
        try:
            return {
                blob.annotations.get(TITLE, ""): blob for blob in self.repository.get_manifest(tag).layers
            }
        except NotFound:
            return {}

    def _entry(self, tag: str) -> str:
        return f"type=registry,ref={self.repository.name}:{tag}"


def _short(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
