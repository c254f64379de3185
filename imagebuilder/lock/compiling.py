"""Resolves requirements among which some compile against torch.

Such a package's setup.py needs torch just to say what it requires, so its archive is read instead, and uv is
told the answer. One that comes as a dependency is found by resolving, and then all is resolved again.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from imagebuilder.compat.extensions import COMPILE_WITH_TORCH, Recipe, recipe_for, recipes
from imagebuilder.lock.archives import Archive, read_archive
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.wheels import Found, WheelResolver
from imagebuilder.spec.packages import pip_name_of

# Not indented: a package that imports it only on request, as fairscale does, builds without torch.
COMPILES_WITH_TORCH = re.compile(r"^(from|import) torch\.utils(\.| import )cpp_extension", re.MULTILINE)
IMPORTS_TORCH = re.compile(r"^(from|import) torch\b", re.MULTILINE)


@dataclass(frozen=True)
class Resolved:
    found: dict[str, Found]
    archives: dict[str, Archive]  # of whatever has to be built
    extensions: tuple[str, ...]
    build_requires: list[str]
    options: dict[str, Any]  # with these, `resolve` gives `found` again


def resolve_wheels(
    request: Request, for_compiled: WheelResolver, resolver: WheelResolver, constraints: list[str]
) -> Resolved:
    requirements = [*request.pip, *request.extensions]
    named = {pip_name_of(each) for each in (*request.extensions, request.wants("deepspeed")) if each}
    direct = {pip_name_of(each) for each in requirements if " @ " in each}
    named -= direct
    sources = _source_archives(
        for_compiled, [r for r in requirements if pip_name_of(r) in named], constraints
    )
    constraints = [*constraints, *(f"{name}=={each.pin.version}" for name, each in sources.items())]
    read = {each.pin: read_archive(each) for each in sources.values()}
    unread = set(recipes()) - named - direct  # any release of these requires nothing until it has been read
    cuda = request.cuda.partition(".")[0]

    def requirements_of_the_read() -> dict[Pin, list[str]]:
        return {
            pin: with_recipe(a.requires, recipe_for(pin.name, request.stack), cuda) for pin, a in read.items()
        }

    while True:
        known = requirements_of_the_read()
        options: dict[str, Any] = {
            "constraints": constraints,
            "from_source": named,
            "known_requirements": known | {Pin(name): () for name in unread},
        }
        found = resolver.resolve(requirements, **options)
        assumed = {name for name in unread & found.keys() if found[name].pin not in read}
        cuda = next((name[-2:] for name in found if name.startswith("nvidia-cudnn-cu")), cuda)
        if not assumed and known == requirements_of_the_read():
            break
        unread -= {name for name in assumed if found[name].pin.is_wheel}  # as from a private index
        read |= {found[name].pin: read_archive(found[name]) for name in assumed & unread}

    archives = {
        n: read.get(each.pin) or read_archive(each) for n, each in found.items() if not each.pin.is_wheel
    }
    compiled = {
        n for n, a in archives.items() if n in named or n in recipes() or COMPILES_WITH_TORCH.search(a.setup)
    }
    build_requires = [
        r
        for n, a in archives.items()
        for r in (*a.build_requires, *recipe_for(n, request.stack).build_requires)
    ]
    if compiled or any(IMPORTS_TORCH.search(archive.setup) for archive in archives.values()):
        build_requires += COMPILE_WITH_TORCH
    return Resolved(found, archives, tuple(sorted(compiled - {"deepspeed"})), build_requires, options)


def _source_archives(
    resolver: WheelResolver, requirements: list[str], constraints: Sequence[str] = ()
) -> dict[str, Found]:
    names = set(map(pip_name_of, requirements))
    return resolver.resolve(requirements, constraints=constraints, from_source=names, dependencies=False)


def with_recipe(declared: Sequence[str], recipe: Recipe, cuda: str) -> list[str]:
    """An archive's metadata names the CUDA of the machine that packed it."""
    requires = [*declared, *recipe.requires]
    if recipe.follows_cuda and cuda:
        return [re.sub(rf"(?<=^{recipe.follows_cuda})\d+", cuda, each) for each in requires]
    return requires
