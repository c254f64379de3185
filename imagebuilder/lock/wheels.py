"""Resolves Python packages for the image's platform with uv, and picks one file of each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from imagebuilder.compat.asked import parse
from imagebuilder.errors import Refused
from imagebuilder.lock import uv
from imagebuilder.lock.choosing import best_file
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.listing import AT_ONCE, Release, listed_releases, public_index, releases, size_of
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.overrides import overrides_of
from imagebuilder.lock.private import PrivateIndexes
from imagebuilder.site.mirrors import Login, Site, without_login
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import PYPI, Source
lazy from imagebuilder.lock.archives import read_archive

# What PyPI itself says. A proxy that drops it would have uv fetch and build everything again in each call.
PYPIS_CACHING = {"api": "max-age=600", "files": "max-age=365000000, immutable"}

_sizes: dict[str, int] = {}  # by SHA-256


@dataclass(frozen=True)
class Found:
    pin: Pin
    source: Source
    url: str
    uploaded: datetime | None
    login: Login | None = field(default=None, repr=False)


class Unsolved(Conflict):
    """uv's own answer, with the question, so that parts of that can be asked again."""

    def __init__(
        self, proof: str, resolver: WheelResolver, wanted: list[str], options: dict[str, Any]
    ) -> None:
        super().__init__(f"The pip packages cannot be installed together:\n{proof}", proof=proof)
        self.resolver, self.requirements, self.options = resolver, wanted, options


@dataclass(frozen=True)
class WheelResolver:
    site: Site
    python: str
    sources: Mapping[str, str]
    keep: Sequence[Pin] = ()  # these stay as they are wherever the requirements allow
    impatient: bool = False
    overrides: Sequence[str] = ()
    indexes: Sequence[str] = ()  # aliases of private ones that no source needs to name
    # Packages from no index. Even a question that leaves one out must not reach its namesake on an index.
    addresses: Sequence[str] = ()
    # Copies of a resolver share these two: the packages whose source cannot be built, and what the archives
    # of sources that build with torch say they require.
    wheels_only: set[str] = field(default_factory=set, compare=False)
    read: dict[Pin, Sequence[str]] = field(default_factory=dict, compare=False)

    def resolve(self, requirements: Iterable[str], **options: Any) -> dict[str, Found]:
        """Takes the options of `_packages`."""
        packages = self._readable_packages(list(requirements), options)
        from_source = set(options.get("from_source", ()))
        listed = [each for each in packages if "archive" not in each]  # direct packages have pins already
        chosen = [self._choose(package, package["name"] in from_source) for package in listed]
        _sizes.update({pin.sha256: pin.size for pin in self.keep if pin.size})
        with ThreadPoolExecutor(AT_ONCE) as pool:
            return {each.pin.name: each for each in pool.map(_with_size, chosen)}

    def versions(self, requirements: Iterable[str], **options: Any) -> dict[str, str]:
        """Like `resolve`, but chooses no files."""
        return {
            each["name"]: each["version"] for each in self._readable_packages(list(requirements), options)
        }

    def _readable_packages(self, requirements: list[str], options: dict[str, Any]) -> list[Any]:
        while True:
            try:
                return self._packages(requirements, **options) if requirements else []
            except Conflict as conflict:
                raise Unsolved(conflict.proof, self, requirements, options) from None
            except Refused as failure:
                unbuilt = uv.FAILED_TO_BUILD.search(failure.message)
                if not (unbuilt and uv.LACKS_TORCH.search(failure.message)):
                    raise
                release = Pin(*unbuilt[1].split("=="))
                if release in self.read or not options.get("dependencies", True):
                    raise
                alone = replace(self, overrides=())
                source = alone.resolve([unbuilt[1]], from_source=[release.name], dependencies=False)
                self.read[release] = read_archive(source[release.name]).requires

    def _packages(
        self,
        requirements: list[str],
        *,
        constraints: Iterable[str] = (),
        from_source: Iterable[str] = (),
        known_requirements: Mapping[Pin, Sequence[str]] = frozendict(),
        without: Iterable[str] = (),
        dependencies: bool = True,
        before: datetime | None = None,
        cutoffs: Mapping[str, datetime | None] | None = None,  # by package, in place of `before`
    ) -> list[Any]:
        told = {pin.name for pin in known_requirements}
        known = {pin: requires for pin, requires in self.read.items() if pin.name not in told}
        options = {
            "constraint-dependencies": [*constraints, *self.addresses],
            "override-dependencies": list(self.overrides),
            "exclude-dependencies": list(without),
            "dependency-metadata": [
                {"name": pin.name, "requires-dist": list(requires)}
                | ({"version": pin.version} if pin.version else {})  # or for every release
                for pin, requires in (known | dict(known_requirements)).items()
            ],
        }
        flags = [f"--no-binary={name}" for name in from_source] + ([] if dependencies else ["--no-deps"])
        flags += [f"--only-binary={name}" for name in self.wheels_only - set(from_source)]
        flags += [f"--exclude-newer={before.isoformat()}"] if before else []
        flags += [
            f"--exclude-newer-package={name}={cutoff.isoformat() if cutoff else 'false'}"
            for name, cutoff in (cutoffs or {}).items()
        ]
        packages = self._compile(requirements, options, flags)
        # uv ties a package to an index only if it is asked for by name.
        unnamed = self._tied.keys() - set(map(pip_name_of, requirements))
        if indirect := {package["name"] for package in packages} & unnamed:
            packages = self._compile([*requirements, *indirect], options, flags)
        return packages

    def releases_of(self, name: str) -> list[Release]:
        files = self._private.files_for(name)
        return releases(files) if files else listed_releases(self.site, self._private.source_of(name), name)

    @cached_property
    def _private(self) -> PrivateIndexes:
        return PrivateIndexes(self.site, self.sources, set(map(pip_name_of, self.overrides)), self.indexes)

    @property
    def _tied(self) -> dict[str, Source]:
        """The packages for which uv can go straight to their index."""
        return {
            n: s for n, s in self._private.sources.items() if s != PYPI and s not in self._private.proxies
        }

    def _compile(self, requirements: list[str], options: dict[str, Any], flags: list[str]) -> list[Any]:
        named = set(map(pip_name_of, requirements))
        sources = {name: source for name, source in self._tied.items() if name in named}
        urls = {source: url for source in {PYPI, *sources.values()} if (url := self.site.index(source))}
        indexes: list[dict[str, Any]] = [
            {"name": source.alias, "url": url, "default" if source == PYPI else "explicit": True}
            for source, url in urls.items()
        ]
        if PYPI not in urls:
            indexes.append({"url": public_index(), "default": True, "cache-control": PYPIS_CACHING})
        variables = dict(uv.IMPATIENT) if self.impatient else {}
        for source, url in urls.items():
            names = [f"UV_{source.variable}_{part}" for part in ("USERNAME", "PASSWORD")]
            variables.update(zip(names, self.site.login(source, url) or (), strict=False))
        with self._private.served() if self._private.is_needed else nullcontext("") as private:
            if private:
                indexes.insert(0, {"url": private, "exclude-newer": False})  # it may give no dates
                direct = os.environ.get("NO_PROXY") or os.environ.get("no_proxy", "")
                variables["NO_PROXY"] = variables["no_proxy"] = f"{direct},localhost"
            settings = options | {
                "index": indexes,
                "sources": {n: {"index": s.alias} for n, s in sources.items()},
            }
            packages, said = uv.compile_project(
                self.python, requirements, settings, flags, variables, self.keep
            )
        if said:
            raise uv.failure(said.replace(private, "a private index") if private else said, self.site)
        return packages

    def _choose(self, package: dict[str, Any], from_source: bool) -> Found:
        file, build = best_file(package, self.python, from_source, {pin.sha256 for pin in self.keep})
        source = self._private.source_of(package["name"])
        sha256, url = file["hashes"]["sha256"], without_login(file["url"])
        pin = Pin(package["name"], package["version"], build, sha256, source.alias, file.get("size", 0))
        return Found(pin, source, url, file.get("upload-time"), self.site.login(source, url))


def resolver_for(request: Request, site: Site) -> WheelResolver:
    return WheelResolver(
        site,
        request.python,
        request.sources,
        overrides=overrides_of(request),
        indexes=request.indexes,
        addresses=[f"{each.name} @ {each.url}" for each in map(parse, request.pip) if each.url],
    )


def _with_size(found: Found) -> Found:
    """Layers and the disk check go by sizes, which an index's HTML pages leave out."""
    pin = found.pin
    if not pin.size and pin.sha256 not in _sizes:
        _sizes[pin.sha256] = size_of(found.source, found.url, found.login)
    return replace(found, pin=replace(pin, size=pin.size or _sizes[pin.sha256]))
