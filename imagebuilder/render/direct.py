"""How a package from no index gets into a build: its files travel in the context, without their address."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.lock.fingerprints import address_key
from imagebuilder.lock.lockfile import Lock, Pin, Project
from imagebuilder.lock.source_cache import FOLDER, file_for_builds
from imagebuilder.render.compiled import COMPILE_PROJECT
from imagebuilder.render.context import Fetched
from imagebuilder.render.installing import Parts, script
from imagebuilder.render.plan import Copy, Run, Stage
from imagebuilder.spec.direct import SOURCES
from imagebuilder.spec.folder import AS_CREDENTIALS, Entry
from imagebuilder.spec.package_folder import package_contents


def copied_source(parts: Parts, cell: CheckedCell, lock: Lock, pin: Pin) -> Copy:
    place = f"sources/{pin.name}"
    if pin.build != FOLDER:
        parts.files[f"{place}.tar"] = Fetched(file_for_builds(pin), pin.sha256)
        return Copy((f"{place}.tar",), f"{SOURCES / pin.name}/", keyword="ADD")
    address = lock.projects[pin.name].address
    folder = next(each.address for each in cell.stack.direct if address_key(each) == address)
    parts.files[place] = Entry("folder", folder)
    for name, entry in package_contents(Path(folder), cell.matrix).entries.items():
        parts.files[f"{place}/{name}"] = entry
    return Copy((f"{place}/",), f"{SOURCES / pin.name}/")


def preparation(pin: Pin, project: Project) -> str:
    """The command that builds it."""
    tree, commit = SOURCES / pin.name, pin.build if pin.source == "git" else ""
    repository = shlex.join(["/run/project/in-repository", str(tree), pin.version, commit]) + " "
    has_history = pin.source == "git" or pin.build == FOLDER
    link = shlex.join(["ln", "-s", str(tree / project.subdirectory), "/src"])
    return f"rm -rf /src && {link} && {COMPILE_PROJECT.format(repository * has_history)}"


def installed(parts: Parts, pin: Pin, project: Project, wheel: Copy | None = None) -> Stage:
    """`wheel` brings the one that was built from its source."""
    if not wheel:
        file = f"{pin.name.replace('-', '_')}-{pin.version}-{pin.build}"
        parts.files[f"sources/{pin.name}/{file}"] = Fetched(file_for_builds(pin), pin.sha256)
        wheel = Copy((f"sources/{pin.name}/",), "/wheel/")
    tree = SOURCES / pin.name
    copies = [wheel, *[Copy((str(tree),), f"/out{tree}", wheel.stage)] * project.editable]
    words = [
        "/run/project/project-layer",
        _origin(pin),
        *[str(tree / project.subdirectory)] * project.editable,
    ]
    install = Run((shlex.join(words),), (script("project"),))
    return Stage(f"built-{pin.name}", "installer", f"{pin.name}, installed", (*copies, install))


def locked_versions(lock: Lock) -> dict[str, str]:
    """Of the image's Python packages, but for local folders, whose version may change with their code."""
    pins = lock.packages.wheels + lock.packages.direct
    return {pin.name: pin.version for pin in pins if pin.build != FOLDER}


def notes_on_folders(cell: CheckedCell) -> Iterator[str]:
    for direct in cell.stack.direct:
        left_out = package_contents(Path(direct.address), cell.matrix).left_out if direct.is_folder else {}
        if names := [ascii(name)[1:-1] for name, reason in left_out.items() if reason == AS_CREDENTIALS]:
            yield f"Left out of {direct.name or direct.file_name} {AS_CREDENTIALS}: {', '.join(names)}"


def _origin(pin: Pin) -> str:
    if pin.build == FOLDER:
        return FOLDER
    return f"git:{pin.build}" if pin.source == "git" else f"sha256:{pin.sha256}"
