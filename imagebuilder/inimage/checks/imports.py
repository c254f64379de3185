"""The check that every package which a stack names can be imported, by the modules among its files."""

import json
import re
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from imagebuilder.inimage.checks.devices import has_device
from imagebuilder.inimage.checks.importer import line_that_misses_a_device
from imagebuilder.inimage.checks.outcome import MAX_LINE_LENGTH, NoDevice, Skipped, ending, fail_on, key_lines
from imagebuilder.inimage.launch import LAUNCH
from imagebuilder.inimage.manifest import Manifest, manifest_path
from imagebuilder.inimage.packages import canonical

NAMED_PACKAGES = "named-packages.json"  # beside the manifest
# A library with no Python tag in its name, such as libcudnn.so, is no module.
MODULE_FILE = re.compile(r"((?:[A-Za-z_]\w*/)*[A-Za-z_]\w*)\.(?:py|abi3\.so|cpython-[\w-]+\.so)")
# What careless packaging leaves beside the real modules.
STRAY = re.compile(
    r"(?:unit_?)?test(?:s|ing|_\w+)?|docs?|examples?|samples?|demos?|benchmarks?|"
    r"scripts|tools|build|setup|conftest"
)


@dataclass(frozen=True)
class Package:
    files: list[str]  # absolute
    parts: list[str]  # what it requires whatever the extras


def named_packages_import(manifest: Manifest) -> str:
    listed = manifest_path().with_name(NAMED_PACKAGES)
    named = (
        json.loads(listed.read_bytes()) if listed.exists() else {"pip": _unrequired(manifest), "conda": []}
    )
    locked = set(manifest.wheels).union(*manifest.conda.values())
    owners: dict[str, str] = {}
    problems, without_modules = [], []
    for kind, find in (("pip", wheel), ("conda", conda_package)):
        for name in named[kind]:
            if modules := list(_modules(name, find, set())):
                owners |= dict.fromkeys(modules, name)
            elif find(name):
                without_modules.append(name)
            elif name in locked:  # a marker can leave a wheel out of the lock
                problems.append(f"{name} is not installed")

    waiting = {}
    for module, error, missed in _failures(list(owners)):
        if missed and not has_device(manifest):
            waiting[module] = f"{owners[module]} cannot be imported without a GPU: {missed[:MAX_LINE_LENGTH]}"
        else:
            problems.append(f"{owners[module]}: import {module} fails: {error}")
    fail_on(problems)
    imported = [module for module in owners if module not in waiting]
    seen = [f"imported {', '.join(imported)}"] if imported else []
    seen += [f"no Python module in {', '.join(without_modules)}"] if without_modules else []
    seen += (
        [] if listed.exists() else ["the image lists no names, so these are the wheels that none requires"]
    )
    if waiting:
        raise NoDevice("\n".join([*waiting.values(), "; ".join(seen)]))
    if not imported:
        raise Skipped("; ".join(["the stack names nothing to import", *seen]))
    return "; ".join(seen)


def _unrequired(manifest: Manifest) -> list[str]:
    required = {name for found in metadata.distributions() for name in requirements(found)}
    return sorted(manifest.wheels.keys() - required)


def _modules(name: str, find: Callable[[str], Package | None], seen: set[str]) -> Iterator[str]:
    """A package with no module stands for those that it requires."""
    if name not in seen and (package := find(name)):
        seen.add(name)
        modules = modules_of(name, package.files)
        yield from modules or (module for part in package.parts for module in _modules(part, find, seen))


def _failures(modules: list[str]) -> Iterator[tuple[str, str, str]]:
    """Each module that fails, its error, and the words in which it misses a device.

    One process imports them all, so torch loads once. A failure counts only in a fresh process, since
    packages that clash, or a half-finished import, must not put the blame on the next.
    """
    report, log = Path("imports.json").absolute(), Path("imports.log").absolute()
    while modules:
        report.write_text('{"done": 0}')
        with log.open("wb") as errors:
            command = [sys.executable, LAUNCH, "checks.importer", str(report), *modules]
            status = subprocess.run(command, stderr=errors).returncode
        outcome = json.loads(report.read_text())
        if outcome["done"] == 0:
            output = log.read_text(errors="replace")
            error = outcome.get("error", f"Python {ending(status)}\n{key_lines(output)}".strip())
            # Warnings about a missing GPU are common, and say nothing of why a process then died.
            last_words = "".join(output.partition("Fatal Python error")[0].strip().splitlines()[-1:])
            yield modules[0], error, outcome.get("missed", line_that_misses_a_device(last_words))
        modules = modules[outcome["done"] or 1 :]


def wheel(name: str) -> Package | None:
    try:
        found = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None
    folder = Path(str(found.locate_file(""))).absolute()
    # Debian and some conda packages list no files, only their top-level names.
    tops = (found.read_text("top_level.txt") or "").split()
    files = [f"{folder}/{file}" for file in found.files or ()]
    if not found.read_text("RECORD"):
        files = [str(file) for top in tops for end in ("/**/*.py", ".py") for file in folder.glob(top + end)]
    if '"editable"' in (found.read_text("direct_url.json") or ""):  # its record lists only a pointer
        files = [f"{folder}/{top}.py" for top in tops or [name.replace("-", "_")] if find_spec(top)]
    return Package(files, requirements(found))


def requirements(found: metadata.Distribution) -> list[str]:
    plain = (line for line in found.requires or () if not re.search(r";.*\bextra\b", line))
    return [canonical(re.split(r"[^\w.-]", line)[0]) for line in plain]


def conda_package(name: str) -> Package | None:
    for file in Path(sys.prefix, "conda-meta").glob(f"{name}-*-*.json"):
        if file.name.rsplit("-", 2)[0] == name:
            record = json.loads(file.read_bytes())
            files = [f"{sys.prefix}/{path}" for path in record["files"]]
            # A program or C library does not stand for the Python packages that it happens to use.
            return Package(files, [] if files else [spec.split()[0] for spec in record["depends"]])
    return None


def modules_of(name: str, files: Iterable[str]) -> list[str]:
    """The module of the package's own name. Failing that, its outermost public packages or modules."""
    found = _module_names(files)
    packages = {module.removesuffix(".__init__") for module in found if module.endswith(".__init__")}
    loose = {module for module in found if not module.endswith("__init__")}
    own = [module for module in packages | loose if canonical(module) == canonical(name)]
    if public := [module for module in own if "._" not in module]:
        return sorted(public)

    def outermost(modules: set[str]) -> list[str]:
        return [
            module
            for module in sorted(modules, key=lambda module: (module.count("."), module))
            if not any(module[: dot.start()] in packages for dot in re.finditer(r"\.", module))
            and not any(part.startswith("_") or STRAY.fullmatch(part) for part in module.split("."))
        ]

    # Of loose files in a namespace one will do: the others often need extras.
    single = outermost(loose)
    return outermost(packages) or [module for module in single if "." not in module] or single[:1]


def _module_names(files: Iterable[str]) -> set[str]:
    # The deepest folder has the file: a .pth file can put one inside site-packages on the path.
    folders = sorted((f"{Path(folder).absolute()}/" for folder in sys.path), key=len, reverse=True)
    standard = (f"{sysconfig.get_path('stdlib')}/", f"{sysconfig.get_path('stdlib')}/lib-dynload/")
    names = set()
    for file in files:
        folder = next((folder for folder in folders if file.startswith(folder)), None)
        if folder and folder not in standard and (match := MODULE_FILE.fullmatch(file, len(folder))):
            names.add(match[1].replace("/", "."))
    return names
