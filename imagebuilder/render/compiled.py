"""The packages that are built from source, each with the job that dockerfiles/build/compile runs."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.compat.extensions import COMPILE_WITH_TORCH, recipe_for, recipes
from imagebuilder.lock.lockfile import Lock, Pin, Project
from imagebuilder.lock.source_cache import FOLDER
from imagebuilder.lock.verdict import extensions_of, require_compilable
from imagebuilder.paths import BUILT_IN
from imagebuilder.render.layers import heavy_group

# What a module passes through on its way from the archive, under dockerfiles/.
SCRIPTS = ("build/compile/*.py", "build/fetch/fetch-source", "build/finish/link-cuda")
COMPILER_ENVIRONMENT = (
    *("PATH=/opt/env/bin:/usr/local/cuda/bin:$PATH", "CUDA_HOME=/usr/local/cuda"),
    "LIBRARY_PATH=/usr/local/cuda/lib64/stubs",
)
# The hash seed fixes the order of DeepSpeed's metadata, which comes from a set.
COMPILE = "mkdir /modules && PYTHONHASHSEED=0 python -B /run/compile/build_wheel.py /run/job.json"
COMPILE_PROJECT = (
    "mkdir /modules && {}env PYTHONHASHSEED=0 python -B /run/project/build_project.py /run/job.json"
)
# By these, the tools that take a version from git are told the locked one.
VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)
SCRIPTS_FOR_DEEPSPEED = ("deepspeed_ops.py", "lean_headers.py")
# Locked for the build only because torch imports them, and at the versions that the stack's packages allow.
FOR_IMPORTING_TORCH = (
    *("cuda-bindings", "cuda-pathfinder", "cuda-toolkit", "filelock", "fsspec"),
    *("mpmath", "networkx", "sympy", "typing-extensions"),
)


@dataclass(frozen=True)
class Compiled:
    pin: Pin
    about: str
    job: str
    uses_torch: bool
    is_plain: bool  # build_wheel.py alone can build it


def architectures(cell: CheckedCell) -> str:
    """With PTX for the newest, so that a later GPU can still run the code."""
    return ";".join(cell.versions.gpus) + "+PTX"


def reuse_group(cell: CheckedCell, lock: Lock) -> str:
    """Cells in one group can have compiled modules in common. Each module's own key decides if they do."""
    v = cell.versions
    return (
        f"cuda{lock.request.cuda or v.cuda}-py{v.python}-torch{v.torch}-{v.torch_build}-sm{'-'.join(v.gpus)}"
    )


def plan_compiled(cell: CheckedCell, lock: Lock, ops: OpPlan) -> list[Compiled]:
    require_compilable(cell, lock)
    with_torch = {"deepspeed", *extensions_of(lock)}
    return [
        _compiled(cell, lock, ops, pin, uses_torch=pin.name in with_torch)
        for pin in lock.packages.wheels + lock.packages.direct
        if not pin.is_wheel
    ]


def _compiled(cell: CheckedCell, lock: Lock, ops: OpPlan, pin: Pin, *, uses_torch: bool) -> Compiled:
    recipe, own = recipe_for(pin.name, cell.stack), cell.stack.recipes.get(pin.name)
    project = lock.projects.get(pin.name) or Project("", lock.backends[pin.name])
    is_direct = pin.name in lock.projects
    environment = {
        "TORCH_CUDA_ARCH_LIST": architectures(cell),
        "SOURCE_DATE_EPOCH": "315532800",
        **dict.fromkeys(VERSION_VARIABLES if is_direct else (), pin.version),
        **recipe.environment,
    }
    if uses_torch and pin.name != "deepspeed":
        environment.setdefault("FORCE_CUDA", "1")  # with no GPU in sight, many would leave their kernels out
    if cell.derived.skip_deepspeed_cuda_check:
        environment["DS_SKIP_CUDA_CHECK"] = "1"
    headers = [each for each in lock.packages.wheels if heavy_group(each)]
    tools = _build_requirements(lock, pin.name) if not is_direct else _own_tools(lock, project)
    recipe_text = (
        own.model_dump_json(include={"environment", "config_settings"}, exclude_defaults=True) if own else ""
    )
    job: dict[str, Any] = {
        "name": pin.name,
        "backend": project.backend,
        "uses_torch": uses_torch,
        "ops": list(ops.built) if pin.name == "deepspeed" else [],
        "cpu_baseline": cell.versions.cpu_baseline,
        "gigabytes_per_compiler": recipe.gigabytes_per_compiler,
        "environment": environment,
        "inputs": _digest(
            [pin, *headers, *tools], _scripts(pin.name == "deepspeed") + recipe_text.removeprefix("{}")
        ),
        "cutlass": _digest(list(lock.packages.cutlass)),
    }
    settings = (
        {key: each[0] if len(each) == 1 else each for key, each in own.config_settings.items()} if own else {}
    )
    if is_direct or settings:
        told: dict[str, Any] = {
            "backend": project.backend,
            "backend_path": project.backend_path,
            "editable": project.editable,
        }
        told |= {"config_settings": settings, "is_folder": pin.build == FOLDER}
        job |= {"backend": "__main__", "project": told}
    about = f"{pin.name} {pin.version}" + (f": {', '.join(ops.built)}" if job["ops"] else ", from source")
    return Compiled(pin, about, json.dumps(job, indent=1) + "\n", uses_torch, "project" not in job)


def _build_requirements(lock: Lock, package: str) -> list[Pin]:
    """The lock has one list for all packages. Whatever is not known to be another's may be this one's."""
    own = {*COMPILE_WITH_TORCH, *recipe_for(package).build_requires}
    others = {name for recipe in recipes().values() for name in recipe.build_requires} - own
    return [
        *(pin for pin in lock.packages.build if pin.name not in (*others, *FOR_IMPORTING_TORCH)),
        *(pin for pin in lock.packages.python if pin.name in own),  # conda's take the place of wheels
    ]


def _own_tools(lock: Lock, project: Project) -> list[Pin]:
    from_conda = (pin for pin in lock.packages.python if pin.name in COMPILE_WITH_TORCH)
    return [*(pin for pin in project.build if pin.name not in FOR_IMPORTING_TORCH), *from_conda]


@cache
def _scripts(deepspeed: bool) -> str:
    paths = sorted(path for pattern in SCRIPTS for path in (BUILT_IN / "dockerfiles").glob(pattern))
    used = (path for path in paths if deepspeed or path.name not in SCRIPTS_FOR_DEEPSPEED)
    hashes = (hashlib.sha256(path.read_bytes()).hexdigest() for path in used)
    return " ".join([*hashes, *COMPILER_ENVIRONMENT, COMPILE])


def _digest(pins: list[Pin], more: str = "") -> str:
    return hashlib.sha256(("".join(pin.sha256 for pin in pins) + more).encode()).hexdigest()
