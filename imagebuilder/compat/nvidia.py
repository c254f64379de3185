"""NVIDIA cells: what one leaves out, what follows from its versions, and the rules that it must meet."""

from collections.abc import Callable, Collection
from dataclasses import replace

from imagebuilder.compat import facts
from imagebuilder.compat.candidates import full_cuda, toolkits_for, torches_for
from imagebuilder.compat.checked import CheckedCell, Derived, Findings, Note, Problem, Unknown
from imagebuilder.compat.held import companion, pins_for
from imagebuilder.compat.limits import applying
from imagebuilder.compat.machines import driver_rules, host_problems, min_driver
from imagebuilder.compat.ops import op_rules
from imagebuilder.compat.toolkit import CURRENT_CUDNN, compiles_for, image_tag, toolkit_rules
from imagebuilder.compat.torch_build import choose_build, listed_build, pythons_of, runs_on, torch_rules
from imagebuilder.compat.versions import (
    cuda_of,
    in_full,
    in_range,
    minor_release,
    newest,
    numbers,
)
from imagebuilder.compat.wishes import meets, wished_build
from imagebuilder.spec.accelerators import BaseKind
from imagebuilder.spec.cell import Cell, Combination, Stack
from imagebuilder.spec.sources import PYPI, pytorch_index

SYSTEMS = ("ubuntu24.04", "ubuntu22.04", "ubuntu26.04", "ubuntu20.04")  # in order of preference
PYTHONS = ("3.12", "3.11", "3.13", "3.10", "3.14", "3.15")
OLDEST_PYTHON = "3.10"  # the tools inside an image need it
PINNED_BY_RELEASE: tuple[str, ...] = ()
TRAINING_GPUS = ("8.0", "9.0", "10.0")


def releases() -> Collection[str]:
    return facts.images()


def settle(cell: Cell, judge: Callable[[Combination], CheckedCell]) -> Combination:
    """Where CUDA or torch is left open, the best choice that works, or failing that the least bad."""
    asked, stack = cell.versions, cell.stack
    torches = [asked.torch] if asked.torch else torches_for(cell)
    if asked.cuda and len(torches) == 1:
        return _complete(asked, stack)
    tried = []
    for torch in torches:
        for cuda in [asked.cuda] if asked.cuda else toolkits_for(replace(asked, torch=torch), stack):
            checked = judge(_complete(replace(asked, torch=torch, cuda=cuda), stack))
            # A given torch keeps its usual toolkit even if a detail of that build is unverified.
            if not checked.problems and ((asked.torch and not checked.driver) or not checked.unknown):
                return checked.versions
            tried.append(checked)
    return min(tried, key=lambda checked: (len(checked.problems), len(checked.unknown))).versions


def _complete(asked: Combination, stack: Stack) -> Combination:
    """`asked` has a cuda. Nothing here looks at the base, so a cell has one id on both."""
    cuda = full_cuda(asked.cuda or "")
    torch = asked.torch and in_full(asked.torch, facts.torch_builds())
    deepspeed = asked.deepspeed and in_full(asked.deepspeed, facts.deepspeed_releases())
    os, cudnn = _os_and_cudnn(cuda, asked)
    with_wheels = pythons_of(torch or "") or PYTHONS
    python = asked.python or min(PYTHONS, key=lambda p: (p not in with_wheels, not meets(stack, "python", p)))
    build = asked.torch_build or (torch and choose_build(torch, cuda, asked.gpus, wished_build(stack, asked)))
    v = replace(
        asked,
        cuda=cuda,
        cudnn=cudnn,
        os=os,
        python=python,
        torch=torch,
        torch_build=build,
        deepspeed=deepspeed,
    )
    return v if v.gpus else replace(v, gpus=_default_gpus(v))


def _os_and_cudnn(cuda: str, asked: Combination) -> tuple[str, str]:
    def rank(image: facts.Image) -> tuple[bool, bool, bool, int]:
        preference = SYSTEMS.index(image.os) if image.os in SYSTEMS else len(SYSTEMS)
        other_os, other_cudnn = asked.os not in (None, image.os), asked.cudnn not in (None, image.cudnn)
        return other_os, other_cudnn, image.cudnn == "none", preference

    best = min(facts.images().get(cuda, ()), key=rank, default=None)
    os, cudnn = (best.os, best.cudnn) if best else (SYSTEMS[0], CURRENT_CUDNN)
    return asked.os or os, asked.cudnn or cudnn


def _default_gpus(v: Combination) -> tuple[str, ...]:
    """A100, H100 and B200, as far as the toolkit, torch and DeepSpeed go."""
    build = listed_build(v)

    def served(gpu: str) -> bool:
        return (
            compiles_for(v.cuda or "", gpu) is not False
            and (build is None or runs_on(build, gpu) is not False)
            and not any("gpus" in limit.blamed for limit in applying("conflict", replace(v, gpus=(gpu,))))
        )

    return tuple(filter(served, TRAINING_GPUS)) or TRAINING_GPUS[:1]


def derive(v: Combination, stack: Stack, base: BaseKind) -> Derived:
    cuda = v.cuda or ""
    tag, toolkit, build = image_tag(v), facts.toolkit_like(cuda), listed_build(v)
    in_conda_forge = toolkit.conda_forge.certain if toolkit else None
    torchaudio = companion("torchaudio", v, stack)
    # For a torch past the tables, only PyTorch's index is sure to serve the build that the cell names.
    from_pypi = not v.torch or (build and build.pypi)
    return Derived(
        vendor_image=f"nvidia/cuda:{tag}" if tag else "",
        torch_source=(PYPI if from_pypi else pytorch_index(v.torch_build or "")).alias,
        torchvision=companion("torchvision", v, stack),
        torchaudio=torchaudio,
        torch_cudnn=companion("cudnn", v, stack),
        torch_nccl=companion("nccl", v, stack),
        pins=pins_for(v, stack) + ((f"torchaudio=={torchaudio}",) if torchaudio else ()),
        min_driver=min_driver(cuda),
        slim_toolkit=in_conda_forge == "yes" or (in_conda_forge is None and base.needs_toolkit),
        skip_deepspeed_cuda_check=_deepspeed_rejects_toolkit(v),
    )


def _deepspeed_rejects_toolkit(v: Combination) -> bool:
    if not (v.deepspeed and v.torch_build and v.cuda):
        return False
    pair = {minor_release(v.cuda), cuda_of(v.torch_build)}
    tolerated = any(all(in_range(cuda, limit.cuda) for cuda in pair) for limit in applying("tolerance", v))
    return len(pair) > 1 and not tolerated


def rules(cell: CheckedCell) -> Findings:
    yield from host_problems(cell.asked.gpus)
    for rule in (toolkit_rules, driver_rules, _python_rules, torch_rules, _deepspeed_rules):
        yield from rule(cell)
    for limit in applying("conflict", cell.versions, cell.build_os):
        yield Problem(limit.why, limit.fix, limit.blamed)
    for limit in applying("doubt", cell.versions):
        if limit.gpu in cell.versions.gpus:
            yield Unknown(limit.why)
    yield from op_rules(cell)


def _python_rules(cell: CheckedCell) -> Findings:
    python = cell.versions.python or ""
    if not in_range(python, f">={OLDEST_PYTHON}"):
        yield Problem(
            f"Python {python} is too old for the tools inside the image.",
            f"Use Python {OLDEST_PYTHON} or later.",
            ("python",),
        )
    elif cell.versions.torch not in facts.torch_builds():
        last = newest(pythons_of(newest(facts.torch_builds())))
        if numbers(python)[:2] > numbers(last):
            yield Unknown(f"Python {python} is newer than the tables, which end at {last}.")


def _deepspeed_rules(cell: CheckedCell) -> Findings:
    if release := cell.versions.deepspeed:
        yield from facts.release_exists("DeepSpeed", "deepspeed", release, facts.deepspeed_releases())
        if any(each.name == "deepspeed" for each in cell.stack.direct):
            yield Note(f"The stack has its own DeepSpeed, which the rules take for release {release}.")
    if cell.derived.skip_deepspeed_cuda_check:
        yield Note(
            f"DeepSpeed {release} rejects CUDA {cell.versions.cuda} beside torch's "
            f"{cell.versions.torch_build}, "
            "though only the minor version differs, so the image sets DS_SKIP_CUDA_CHECK=1."
        )
