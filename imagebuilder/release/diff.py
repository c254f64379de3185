"""What changes between two published images, from their notes and SBOMs. No layer is fetched."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from imagebuilder.registry.repository import Repository
from imagebuilder.release.inventory import Package
from imagebuilder.release.notes import Layer
from imagebuilder.release.published import PublishedImage
from imagebuilder.release.reading import read_sbom_text
from imagebuilder.release.sbom import packages_in

KIND_ORDER = ("pip", "conda", "apt")
SHOWN_OF_AN_ORIGIN = 16


@dataclass(frozen=True)
class Change:
    kind: str
    name: str
    prefix: str  # such as /opt/env; empty for apt
    old: str | None  # None if it was added
    new: str | None  # None if it was removed

    @property
    def action(self) -> str:
        return "changed" if self.old and self.new else "added" if self.new else "removed"


@dataclass(frozen=True)
class Difference:
    packages: tuple[Change, ...]
    layers: tuple[Layer, ...]  # those that someone who has the old image pulls
    bytes_to_pull: int
    bytes_to_pull_classic: int  # Docker's classic store pulls again everything above a changed layer


def read_packages(repository: Repository, image: PublishedImage) -> tuple[Package, ...]:
    return packages_in(read_sbom_text(repository, image))


def compare(old: tuple[Repository, PublishedImage], new: tuple[Repository, PublishedImage]) -> Difference:
    before, after = old[1].layers, new[1].layers
    missing = layers_to_pull(before, after)
    shared = list(takewhile(lambda pair: pair[0].digest == pair[1].digest, zip(before, after, strict=False)))
    return Difference(
        package_changes(read_packages(*old), read_packages(*new)),
        missing,
        sum(layer.size for layer in missing),
        sum(layer.size for layer in layers_to_pull((), after[len(shared) :])),
    )


def layers_to_pull(old: Sequence[Layer], new: Sequence[Layer]) -> tuple[Layer, ...]:
    held = {layer.digest for layer in old}
    return tuple({layer.digest: layer for layer in new if layer.digest not in held}.values())


def package_changes(old: Iterable[Package], new: Iterable[Package]) -> tuple[Change, ...]:
    before, after = _versions(old), _versions(new)
    changes = (
        Change(*key, before.get(key), after.get(key))
        for key in sorted(before | after, key=lambda key: (KIND_ORDER.index(key[0]), key))
    )
    return tuple(change for change in changes if change.old != change.new)


def _versions(packages: Iterable[Package]) -> dict[tuple[str, str, str], str]:
    """Keyed by prefix, so that a new Python does not move every package."""
    found = defaultdict(set)
    for package in packages:
        prefix = re.sub(r"/lib/python[^/]*/\w+-packages$", "", package.location)
        version = f"{package.version}={package.build}" if package.kind == "conda" else package.version
        version += f" ({package.origin[:SHOWN_OF_AN_ORIGIN]})" * bool(package.origin)
        found[package.kind, package.name, prefix].add(version)
    return {key: ", ".join(sorted(versions)) for key, versions in found.items()}
