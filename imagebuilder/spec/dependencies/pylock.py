"""pylock.toml. It does not say which packages its project asks for, so every one is taken."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.pylock import Package, Pylock, PylockValidationError
from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.indexes import alias_of_host, is_pytorchs, tie_to_index
from imagebuilder.spec.dependencies.markers import pythons_of
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.dependencies.pins import IndexPin, LockFile, keep_pins
from imagebuilder.spec.dependencies.uv_settings import direct_at, wish_python
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.wording import quoted, suggestion

_FOLDER_ON_PYPI = re.compile(r"/packages/(\w\w/){2}[0-9a-f]{60}$")  # and on its mirrors


def read_pylock(needs: Needs, path: Path, extras: Sequence[str], groups: Sequence[str] | None) -> None:
    file = LockFile(path)
    try:
        lock = Pylock.from_dict(file.data())
    except PylockValidationError as error:
        raise BadInput(f"{file.name} is not a valid lock: {error}", "Lock the project again.") from None
    groups = list(map(canonicalize_name, lock.default_groups or ())) if groups is None else groups
    known_groups = [*(lock.dependency_groups or ()), *(lock.default_groups or ())]
    for kind, chosen, known in (("extra", extras, lock.extras or ()), ("group", groups, known_groups)):
        for name in set(chosen) - set(map(canonicalize_name, known)):
            fix = suggestion(name, known, "" if known else "Remove it.")
            raise BadInput(f"{file.name} lists no {kind} {quoted(name)}", fix)
    if lock.environments and not any(map(pythons_of, lock.environments)):
        raise BadInput(f"{file.name} was not made for Linux on x86-64", "Lock the project again for that.")
    with needs.at(file.where("requires-python")):
        wish_python(needs, lock.requires_python)
    pins = []
    for package in lock.packages:
        version = str(package.version or "")
        with needs.at(file.where_is(package.name, version)):
            if not (pythons := pythons_of(package.marker, frozenset(extras), frozenset(groups))):
                continue
            if direct := _direct(package, path.parent):
                needs.add_direct(direct, pythons)
            else:
                pins.append(IndexPin(package.name, version, pythons, package.index or _index(needs, package)))
    keep_pins(needs, file, pins, ask_for_all=True)


def _index(needs: Needs, package: Package) -> str:
    """A lock need not name its indexes. A package that is not PyPI's must not be sought there."""
    file = next(iter(package.wheels or ()), package.sdist)
    folder = ((file and file.url) or "").rpartition("/")[0]
    if is_pytorchs(folder):
        return folder
    if not _FOLDER_ON_PYPI.search(folder):
        tie_to_index(needs, package.name, alias_of_host(folder))
    return ""


def _direct(package: Package, folder: Path) -> Direct | None:
    name = package.name
    if vcs := package.vcs:
        url = vcs.url or (folder / str(vcs.path)).resolve().as_uri()
        return direct_at(name, f"{vcs.type}+{url}@{vcs.commit_id}", folder, vcs.subdirectory)
    if archive := package.archive:
        direct = direct_at(name, str(archive.path or archive.url), folder, archive.subdirectory)
        return replace(direct, sha256=archive.hashes.get("sha256", ""))
    if directory := package.directory:
        direct = direct_at(name, str(Path(directory.path, directory.subdirectory or "")), folder)
        return replace(direct, editable=bool(directory.editable))
    return None
