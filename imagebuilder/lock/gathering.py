"""Fetches and reads a stack's packages from no index, and those that their own metadata names by address."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagebuilder.compat.asked import applies
from imagebuilder.errors import BadInput, Refused
from imagebuilder.lock.fetching import checked_out, downloaded, unpacked
from imagebuilder.lock.fingerprints import address_key, digest
from imagebuilder.lock.lockfile import Lock, Pin
from imagebuilder.lock.probing import Target
from imagebuilder.lock.reading import Reading, read_tree, read_wheel
from imagebuilder.lock.shared import shared
from imagebuilder.lock.source_cache import FOLDER, cached
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.direct import Direct, parse_direct
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.wording import located


@dataclass(frozen=True)
class Gathered:
    direct: Direct
    pin: Pin
    reading: Reading
    tree: Path | None  # a wheel has none


def pins_by_address(lock: Lock | None) -> dict[str, Pin]:
    return {lock.projects[pin.name].address: pin for pin in lock.packages.direct} if lock else {}


@dataclass(frozen=True)
class Gatherer:
    stack: Stack
    site: Site
    target: Target
    kept: Mapping[str, Pin] = field(default_factory=dict)  # by the address's fingerprint
    step: Callable[[str], None] = lambda _: None

    def gather(self) -> dict[str, Gathered]:
        """The stack's own address or override for a package outranks any other address."""
        found: dict[str, Gathered] = {}
        for direct in self.stack.direct:
            if not direct.marker or self._holds(Marker(direct.marker)):
                each = self._read(direct)
                if other := found.get(each.pin.name):
                    each = replace(each, direct=self._joined(other.direct, each.direct))
                found[each.pin.name] = each
        own = {*found, *map(pip_name_of, self.stack.overrides)}
        waiting = [(name, extra) for name in found for extra in ("", *found[name].direct.extras)]
        for name, extra in waiting:
            for wanted in self._requirements(found[name], extra):
                needed = canonicalize_name(wanted.name)
                if wanted.url and needed not in own:
                    direct = _named_by(name, wanted)
                    if needed in found:
                        self._joined(found[needed].direct, direct)
                    else:
                        found[needed] = self._read(direct)
                if needed in found:
                    waiting += sorted({(needed, each) for each in ("", *wanted.extras)} - set(waiting))
        return found

    def fetch(self, direct: Direct) -> tuple[Pin, Path | None]:
        """The pin lacks a name and version."""
        key = address_key(direct)
        kept = self.kept.get(key, Pin(""))
        if direct.is_folder:
            return Pin("", "", FOLDER, digest(key), direct.kind), Path(direct.address)
        self.step(f"fetching {direct.name or direct.file_name}")
        if direct.kind == "git":
            commit = checked_out(direct, self.site, kept.build)
            return Pin("", "", commit, digest([commit, direct.subdirectory]), direct.kind), cached(commit)
        sha256 = downloaded(direct, self.site, kept.sha256)
        build = direct.file_name.split("-", 2)[2] if direct.is_wheel else "archive"
        pin = Pin("", "", build, sha256, direct.kind, cached(sha256).stat().st_size)
        return pin, None if direct.is_wheel else unpacked(direct, sha256)

    def _read(self, direct: Direct) -> Gathered:
        pin, tree = self.fetch(direct)
        self.step(f"reading {direct.name or direct.file_name}")
        try:
            reading = self._reading(direct, pin, tree) if tree else Reading(read_wheel(cached(pin.sha256)))
            if not direct.name and reading.metadata.name in self.stack.recipes and tree:
                reading = self._reading(replace(direct, name=reading.metadata.name), pin, tree)
            list(map(Requirement, (*reading.metadata.requires, *reading.build_requires)))
        except (ValueError, KeyError, TypeError, AttributeError, zipfile.BadZipFile) as error:
            message = f"{direct.title}: its metadata is not valid: {error}"
            raise Refused(message, "Correct the package, or the address.") from None
        name, version = reading.metadata.name, reading.metadata.version
        if direct.name not in ("", name):
            raise Refused(
                f"{direct.title}: the package there is named {name}.", "Correct the name or the address."
            )
        if tree:  # a build puts what it finds into the local part, and tags may be added to a locked commit
            kept = self.kept.get(address_key(direct)) if direct.kind == "git" else None
            is_given = name in self.stack.recipes and self.stack.recipes[name].version
            version = kept.version if kept and not is_given else Version(version).public
        return Gathered(replace(direct, name=name), replace(pin, name=name, version=version), reading, tree)

    def _reading(self, direct: Direct, pin: Pin, tree: Path) -> Reading:
        """Only a build that imports torch is asked again for each torch."""

        def ask() -> Reading:
            return read_tree(direct, tree, self.site, self.target, self.stack)

        question = ("reading", direct, pin, self.target.python, repr(self.stack.recipes))
        first = shared(question, lambda: shared((question, self.target), ask))
        return shared((question, self.target), ask) if first.imports_torch else first

    def _requirements(self, package: Gathered, extra: str) -> Iterator[Requirement]:
        for wanted in map(Requirement, package.reading.metadata.requires):
            if not wanted.marker or self._holds(wanted.marker, extra):
                yield wanted

    def _holds(self, marker: Marker, extra: str = "") -> bool:
        # `applies` knows no extras, so the one in force takes the variable's place.
        text = str(marker).replace(f'extra == "{canonicalize_name(extra)}"', 'extra == ""')
        return applies(Requirement(f"any; {text}"), Combination(python=self.target.python))

    def _joined(self, first: Direct, second: Direct) -> Direct:
        if address_key(first) != address_key(second):
            raise Refused(
                f"{first.name} has two addresses ({first.origin}; {second.origin}).",
                f"Keep one in the stack's pip list, as in `{first.name} @ ADDRESS`; it outranks the others.",
            )
        return replace(
            first,
            extras=tuple(sorted({*first.extras, *second.extras})),
            editable=first.editable or second.editable,
            extension=first.extension or second.extension,
        )


def _named_by(parent: str, wanted: Requirement) -> Direct:
    origin = f"required by {parent}"
    # A package from elsewhere must not reach this machine's files, or send its variables to a host.
    if wanted.url is None or "file:" in wanted.url[:9] or "://" not in wanted.url or "${" in wanted.url:
        message = f"{wanted.name}, {origin}, has a path or a variable in its address."
        raise BadInput(message, f"Give it in the stack's pip list, as in `{wanted.name} @ ADDRESS`.")
    with located(f"{wanted.name}, {origin}"):
        direct = parse_direct(f"{wanted.name} @ {wanted.url}", Path("/"))
    assert direct
    return replace(direct, origin=origin)
