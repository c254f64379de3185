"""Packages that compile against torch: what each needs beyond its metadata, and the rules for them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from imagebuilder.compat.asked import asked_for
from imagebuilder.compat.checked import Problem
from imagebuilder.compat.facts import TABLES
from imagebuilder.compat.versions import numbers
from imagebuilder.spec.accelerators import Accelerator
from imagebuilder.spec.cell import Combination, Stack
from imagebuilder.spec.gpus import gpu_name
from imagebuilder.spec.packages import pip_name_of

COMPILE_WITH_TORCH = ("torch", "setuptools", "wheel", "packaging", "ninja", "numpy")


@dataclass(frozen=True)
class Recipe:
    source: str = ""
    comes_with: Mapping[str, Sequence[str]] = frozendict()  # package -> extras that bring it
    requires: Sequence[str] = ()  # what a CUDA build adds to the published requirements
    follows_cuda: str = ""  # a requirement whose name ends in the major version of torch's CUDA
    build_requires: Sequence[str] = ()
    environment: Mapping[str, str] = frozendict()
    oldest_gpu: float = 0
    oldest_cuda: str = ""
    gigabytes_per_compiler: float = 3
    shards_per_gpu: int = 0  # the nightly's compile jobs, for each GPU type of a cell
    seconds: Mapping[str, float] = frozendict()  # pattern of objects' names -> time for one GPU type


@cache
def recipes() -> Mapping[str, Recipe]:
    table = json.loads((TABLES / "recipes.json").read_bytes())
    return {package: Recipe(**entry) for package, entry in table.items()}


def recipe_for(package: str, stack: Stack | None = None) -> Recipe:
    """The built-in one, with what the stack's own adds."""
    recipe = recipes().get(package, Recipe())
    if not (own := stack.recipes.get(package) if stack else None):
        return recipe
    return replace(
        recipe,
        requires=(*recipe.requires, *own.requires),
        build_requires=(*recipe.build_requires, *own.build_requires),
        environment={**recipe.environment, **own.environment},
        gigabytes_per_compiler=own.gigabytes_per_compiler or recipe.gigabytes_per_compiler,
        shards_per_gpu=recipe.shards_per_gpu if own.shards_per_gpu is None else own.shards_per_gpu,
    )


def is_only_a_front(package: str) -> bool:
    """transformer-engine has no source of its own to compile: an extra of it brings the package that has."""
    return package not in recipes() and any(package in recipe.comes_with for recipe in recipes().values())


def known_extensions(stack: Stack, v: Combination) -> list[str]:
    """Those that can be told without resolving. A private index may hold a wheel of one under `pip`."""
    named = {pip_name_of(text) for text in stack.extensions}
    found = {name for name in named if asked_for(stack, name, v) and not is_only_a_front(name)}
    for name, recipe in recipes().items() if stack.pip or named else ():
        as_extra = any(
            requirement.extras & set(extras)
            for package, extras in recipe.comes_with.items()
            for requirement in asked_for(stack, package, v)
        )
        if (as_extra or asked_for(stack, name, v)) and name not in ("deepspeed", *stack.pip_sources):
            found.add(name)
    return sorted(found)


def obstacles(packages: Iterable[str], v: Combination) -> list[Problem]:
    """What keeps these packages from being compiled for the cell."""
    problems = []
    for name in packages:
        recipe = recipe_for(name)
        if v.accelerator.vendor_supplies_torch:
            problems.append(takes_wheels_only(v.accelerator, name))
        elif too_old := [gpu_name(gpu) for gpu in v.gpus if float(gpu) < recipe.oldest_gpu]:
            message = (
                f"{name} needs compute capability {recipe.oldest_gpu}, which {', '.join(too_old)} lacks."
            )
            fix = "Take that GPU out of the cell, or the package out of the stack."
            problems.append(Problem(message, fix, ("gpus",)))
        if v.cuda and numbers(v.cuda) < numbers(recipe.oldest_cuda):
            message = f"{name} needs CUDA {recipe.oldest_cuda} or later, and the cell has {v.cuda}."
            problems.append(Problem(message, "Use a newer CUDA.", ("cuda",)))
    return problems


def takes_wheels_only(accelerator: Accelerator, names: str) -> Problem:
    message = f"A {accelerator.release_title} image takes wheels only, and {names} would have to be built."
    return Problem(message, "Install it in a `run` step of the stack.")
