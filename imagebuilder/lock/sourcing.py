"""Puts packages from no index before the resolver, as wheels that hold only their metadata."""

import io
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imagebuilder.compat.checked import refused
from imagebuilder.compat.extensions import recipe_for, takes_wheels_only
from imagebuilder.compat.prebuilt import built_for, misfits, with_libraries
from imagebuilder.errors import Refused
from imagebuilder.lock.choosing import suits
from imagebuilder.lock.compiling import with_recipe
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.fingerprints import digest
from imagebuilder.lock.gathering import Gathered, Gatherer
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.probing import Target
from imagebuilder.lock.source_cache import cached
from imagebuilder.outputs import write_atomically
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.packages import pip_name_of

STAND_IN = re.compile(r" ?[@(] ?file://\S+/metadata/\S+?\.whl\)?")  # as the resolver quotes one
# In place of an address that nothing has asked for, since the bare name might be a stranger's package.
UNLOCKED = "0+give.its.address.in.the.stack"


def target_of(request: Request) -> Target:
    """Where a trial leaves torch free, a setup.py is still shown the cell's."""
    versions = request.versions or Combination()
    build = (versions.torch_build or "").removeprefix("cu")
    cuda = f"{build[:-1]}.{build[-1]}" if build else ".".join(versions.release.split(".")[:2])
    return Target(request.python, versions.torch or "", cuda)


def _leaves_torch_free(request: Request) -> bool:
    return "torch" in request.pip and f"torch=={target_of(request).torch}" not in request.pip


def gathered_for(
    request: Request, site: Site, kept: Mapping[str, Pin], step: Callable[[str], None] = lambda _: None
) -> dict[str, Gathered]:
    if not (request.stack and request.direct):
        return {}
    found = Gatherer(request.stack, site, target_of(request), kept, step).gather()
    if found and request.accelerator.vendor_supplies_torch:
        raise refused([takes_wheels_only(request.accelerator, ", ".join(found))])
    if "torch" in found:
        message = f"{found['torch'].direct.title} comes from an address, and the matrix sets it."
        raise Refused(message, "Remove the line, and give the cell that `torch` and `torch_build`.")
    for package in found.values():
        _require_fit(package, request)
    return found


def for_resolver(request: Request, found: Mapping[str, Gathered]) -> Request:
    """They replace whatever an index would give, the cell's DeepSpeed included."""
    texts = {name: stand_in(package, request, found) for name, package in found.items()}
    others = [text for text in request.pip if pip_name_of(text) not in found]
    said = (built_for(each.direct.file_name).torch for each in found.values() if each.direct.is_wheel)
    others += [f"torch=={torch}.*" for torch in said if torch and _leaves_torch_free(request)]
    return replace(
        request,
        pip=(*texts.values(), *others),
        extensions=tuple(text for text in request.extensions if pip_name_of(text) not in found),
        overrides=tuple(texts.get(pip_name_of(text), text) for text in request.overrides),
        sources={name: alias for name, alias in request.sources.items() if name not in found},
    )


def for_trial(request: Request, site: Site) -> tuple[Request, dict[str, str]]:
    """Also gives their versions."""
    found = gathered_for(request, site, {})
    return for_resolver(request, found), {name: package.pin.version for name, package in found.items()}


def stand_in(package: Gathered, request: Request, found: Mapping[str, Gathered]) -> str:
    """Its requirement, as the resolver is given it."""
    name, version, metadata = package.pin.name, package.pin.version, package.reading.metadata
    requires = with_recipe(metadata.requires, recipe_for(name, request.stack), target_of(request).cuda[:2])
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Provides-Extra: {extra}" for extra in metadata.extras]
    for wanted in map(Requirement, requires):
        if wanted.url:
            wanted.url = None
            wanted.specifier = SpecifierSet(
                "" if canonicalize_name(wanted.name) in found else f"=={UNLOCKED}"
            )
        lines.append(f"Requires-Dist: {wanted}")
    stem = f"{name.replace('-', '_')}-{version}"
    file = cached(f"metadata/{digest(lines)[:16]}/{stem}-py3-none-any.whl")
    if not file.exists():
        with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
            wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        write_atomically(file, content.getvalue())
    extras = f"[{','.join(package.direct.extras)}]" * bool(package.direct.extras)
    return f"{name}{extras} @ {file.as_uri()}"


def _require_fit(package: Gathered, request: Request) -> None:
    direct, metadata, target = package.direct, package.reading.metadata, target_of(request)
    if unknown := set(direct.extras) - set(metadata.extras):
        fix = f"It has: {', '.join(metadata.extras) or 'none'}."
        raise Refused(f"{direct.title} has no extra named {min(unknown)}.", fix)
    if not any(SpecifierSet(metadata.python).contains(f"{request.python}.{patch}") for patch in (0, 99)):
        message = f"{direct.title} needs Python {metadata.python}, and the cell has {request.python}."
        raise Conflict(message, "Give the cell such a Python.", packages=(direct.name, "python"))
    if not direct.is_wheel:
        return
    fix = "Name the wheel that was built for this cell, or change the cell to fit."
    if not suits(direct.file_name, request.python):
        message = (
            f"{direct.title}: {direct.file_name} is not for Python {request.python} on the image's Linux."
        )
        raise Conflict(message, fix, packages=(direct.name, "python"))
    said = built_for(direct.file_name if "+" in direct.file_name else metadata.version)
    if not _leaves_torch_free(request) and (
        wrong := misfits(with_libraries(said, cached(package.pin.sha256)), target.torch, target.cuda)
    ):
        message = f"{direct.title}: {direct.file_name} was built for {'; and for '.join(wrong)}."
        raise Conflict(
            message, f"{fix} Or compile it: put its name under `extensions`.", packages=(direct.name, "torch")
        )
