"""Moves compiled modules and objects between this machine's cache and the places that it shares."""

import secrets
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from imagebuilder.engine.caches import Cache, CacheKey, FolderCache, open_cache
from imagebuilder.engine.stored import Stored, module_of, object_path
from imagebuilder.errors import Failure
from imagebuilder.paths import Cached
from imagebuilder.pipeline.balance import Object
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.render.compiled import reuse_group
from imagebuilder.render.shares import package_hashes


@dataclass
class Reuse:
    key: CacheKey
    sources: dict[str, Cache]  # by the user's names for them, as long as they answer
    say: Callable[[str], None]

    @classmethod
    def of(cls, prepared: PreparedCell) -> Reuse:
        rendered, settings = prepared.rendered, prepared.site.settings
        key = CacheKey(
            reuse_group(prepared.cell, prepared.lock), rendered.image, package_hashes(rendered.plan)
        )
        sources = {place: open_cache(place, settings) for place in prepared.options.cache_from}
        return cls(key, sources, prepared.progress.say)

    @property
    def local(self) -> FolderCache:
        return FolderCache(Cached.COMPILED.folder)

    @property
    def folder(self) -> Path:
        """What a build is given as its context `reusable`."""
        return self.local.folder / self.key.modules

    def from_each_source(self, take: Callable[[Cache], object]) -> None:
        for place, source in list(self.sources.items()):
            try:
                take(source)
            except (Failure, OSError) as reason:  # a fork's pull request, say, can still build
                self.say(f"Going on without the cache {place}: {reason}")
                del self.sources[place]

    def layer_sources(self) -> list[str]:
        found: list[str] = []
        self.from_each_source(lambda source: found.extend(source.layer_sources(self.key)))
        return found

    def fetch(self) -> None:
        """Modules first, and then objects for those that no place has."""
        self.folder.mkdir(parents=True, exist_ok=True)
        offers: dict[Cache, dict[str, Stored]] = {}

        def take_modules(source: Cache) -> None:
            offers[source] = source.stored(self.key)
            self.add(_modules(offers[source]), self.local)

        def take_objects(source: Cache) -> None:
            held = self.local.stored(self.key)
            lacking = {name for name in set(map(module_of, offers[source])) if not _is_held(name, held)}
            self.add(
                {path: each for path, each in offers[source].items() if module_of(path) in lacking},
                self.local,
            )

        if self.key.packages:
            self.from_each_source(take_modules)
            self.from_each_source(take_objects)

    def keep_modules(self, built: Path) -> None:
        self.add({file.name: Stored.at(file) for file in built.glob("*.so")}, self.local)
        for file in built.glob("*.so"):
            shutil.rmtree(self.folder / object_path(file.name, ""), ignore_errors=True)

    def share_modules(self, destination: Cache) -> None:
        self.add(_modules(self.local.stored(self.key)), destination)

    def add(self, files: Mapping[str, Stored], destination: Cache) -> None:
        held = destination.stored(self.key) if files else {}
        destination.store(self.key, {path: each for path, each in files.items() if not _is_held(path, held)})


class Supply:
    """One writer's objects on their way into a cache. Each is filed under every module that needs it."""

    def __init__(self, destination: Cache, key: CacheKey, objects: list[Object]) -> None:
        self.destination, self.key = destination, replace(key, writer=secrets.token_hex(6))
        self.needs = {
            object_path(module, each.name): (module, each) for each in objects for module in each.modules
        }

    @property
    def lacking(self) -> list[Object]:
        return list(dict.fromkeys(each for _, each in self.needs.values()))

    def take_from(self, cache: Cache) -> None:
        stored = cache.stored(self.key) if self.needs else {}
        if cache == self.destination:
            paths = {*self.needs, *(module for module, _ in self.needs.values())}
            self._note_held({path for path in paths if _is_held(path, stored)})
        self._store({module: stored[module] for module, _ in self.needs.values() if module in stored})
        self.take_objects({Path(path).name: each for path, each in stored.items()})

    def take_objects(self, files: Mapping[str, Stored]) -> None:
        self._store({path: files[each.name] for path, (_, each) in self.needs.items() if each.name in files})

    def _store(self, files: Mapping[str, Stored]) -> None:
        self._note_held(self.destination.store(self.key, files))

    def _note_held(self, held: set[str]) -> None:
        self.needs = {path: need for path, need in self.needs.items() if not held & {path, need[0]}}


def _is_held(path: str, stored: Mapping[str, Stored]) -> bool:
    return path in stored and stored[path].is_intact()


def _modules(files: Mapping[str, Stored]) -> dict[str, Stored]:
    return {path: each for path, each in files.items() if path == module_of(path)}
