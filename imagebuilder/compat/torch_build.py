"""Which build of torch goes with a toolkit, and the rules for it."""

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown
from imagebuilder.compat.facts import release_exists
from imagebuilder.compat.toolkit import compiles_for
from imagebuilder.compat.versions import build_for, cuda_of, major, minor_release, numbers
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.gpus import gpu_name, sm


def listed_build(v: Combination) -> facts.TorchBuild | None:
    return facts.torch_builds().get(v.torch or "", {}).get(v.torch_build or "none")


def runs_on(build: facts.TorchBuild, gpu: str) -> bool | None:
    """Code for sm_86 runs on sm_89: the same generation, and no older. None if the tables cannot tell."""
    if build.gpus.sure:
        return any(
            major(code) == major(gpu) and numbers(code) <= numbers(gpu) for code in build.gpus.value.split()
        )
    generation = gpu if major(gpu) < 8 else f"{major(gpu)}.0"
    return False if compiles_for(cuda_of(build.build.value), generation) is False else None


def choose_build(torch: str, cuda: str, gpus: tuple[str, ...], wished: str | None) -> str:
    """Of those that serve the GPUs: the wished one, the toolkit's own, the closest older, or the closest."""

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        gap = numbers(cuda)[1] - numbers(cuda_of(name))[1]
        return any(runs_on(builds[name], gpu) is False for gpu in gpus), name != wished, gap < 0, abs(gap)

    builds = facts.torch_builds().get(torch, {})
    candidates = [name for name in builds if name and major(cuda_of(name)) == major(cuda)]
    return min(candidates, key=rank, default=build_for(cuda))


def torch_rules(cell: CheckedCell) -> Findings:
    v = cell.versions
    if not (v.torch and v.torch_build and v.cuda):
        return
    yield from release_exists("torch", "torch", v.torch, facts.torch_builds())
    yield from _matches_toolkit(v, v.torch_build, v.cuda)
    builds = facts.torch_builds().get(v.torch)
    if not builds:
        return
    name, build = f"torch {v.torch}+{v.torch_build}", listed_build(v)
    if build is None and ("" not in builds or numbers(v.torch_build) < _oldest_current_build()):
        wanted = f"{v.torch_build} build" if cell.asked.torch_build else f"build for CUDA {major(v.cuda)}"
        yield Problem(
            f"torch {v.torch} has no {wanted}.",
            f"Its builds are {', '.join(filter(None, builds))}.",
            ("torch", "torch_build" if cell.asked.torch_build else "cuda"),
        )
    elif build is None or not build.build.sure:
        yield Unknown(f"It is unverified that {name} exists.")
    yield from _has_wheel(v, build)
    if build:
        yield from _runs_on_gpus(name, build, v.gpus)
        if build.cudnn.sure and v.cudnn not in ("none", str(major(build.cudnn.value))):
            yield Note(f"{name} loads its own cuDNN {build.cudnn.value}, not the image's cuDNN {v.cudnn}.")


def _oldest_current_build() -> tuple[int, ...]:
    """Of the newest release that is listed in full. A build that torch has dropped does not come back."""
    complete = [builds for builds in facts.torch_builds().values() if "" not in builds]
    return min(map(numbers, complete[-1]))


def _matches_toolkit(v: Combination, build: str, cuda: str) -> Findings:
    if major(cuda_of(build)) != major(cuda):
        yield Problem(
            f"torch's {build} build compiles no extensions with CUDA {cuda}: the major versions differ.",
            "Leave the torch build out, and one is chosen for the toolkit.",
            ("torch_build", "cuda"),
        )
    elif cuda_of(build) != minor_release(cuda):
        yield Note(f"torch {v.torch} is the {build} build; it warns when it compiles with CUDA {cuda}.")


def pythons_of(torch: str) -> list[str]:
    """The Pythons of PyPI's wheels. Other builds follow them."""
    builds = facts.torch_builds().get(torch, {}).values()
    return next((build.python.value.split() for build in builds if build.pypi), [])


def _has_wheel(v: Combination, build: facts.TorchBuild | None) -> Findings:
    python = minor_release(v.python or "")
    sure = build is not None and build.python.sure
    pythons = build.python.value.split() if build and sure else pythons_of(v.torch or "")
    if python not in pythons:
        yield Problem(
            f"torch {v.torch} has no {v.torch_build} wheel for Python {python}.",
            f"It has wheels for {', '.join(pythons)}.",
            ("python", "torch"),
        )
    elif build and build.build.sure and not sure:
        yield Unknown(
            f"It is unverified that torch {v.torch}+{v.torch_build} has a wheel for Python {python}."
        )


def _runs_on_gpus(name: str, build: facts.TorchBuild, gpus: tuple[str, ...]) -> Findings:
    if missing := [gpu_name(gpu) for gpu in gpus if runs_on(build, gpu) is False]:
        has = f"It has {', '.join(map(sm, build.gpus.value.split()))}. " if build.gpus.sure else ""
        yield Problem(
            f"{name} has no code for {', '.join(missing)}.",
            f"{has}Use another torch release or build.",
            ("torch", "torch_build", "cuda", "gpus"),
        )
    elif not build.gpus.sure:
        yield Unknown(f"The GPUs that {name} has code for are unverified.")
