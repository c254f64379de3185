"""Locks for NVIDIA images: conda's Python, torch and DeepSpeed from an index, and the slim base's toolkit."""

from dataclasses import replace

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.ops import plan_ops
from imagebuilder.compat.versions import minor_release
from imagebuilder.errors import Refused
from imagebuilder.lock.lockfile import Lock, Pin, Request, Solve
from imagebuilder.lock.overrides import with_fixed
from imagebuilder.spec.sources import PYPI, TORCH_FAMILY
lazy from imagebuilder.lock.compiling import resolve_wheels as resolve_wheels
lazy from imagebuilder.site.mirrors import Site

NVCC = ("cuda-nvcc-impl", "cuda-cuobjdump", "cuda-driver-dev", "cuda-profiler-api")


def with_own_needs(request: Request, cell: CheckedCell) -> Request:
    v, derived = cell.versions, cell.derived
    own = [f"{name}=={version}" for name in ("torch", "deepspeed") if (version := getattr(v, name))]
    torchvision = (f"torchvision=={derived.torchvision}",) if derived.torchvision else ()
    tied = () if derived.torch_source == PYPI.alias else TORCH_FAMILY
    built = plan_ops(cell).built
    return replace(
        with_fixed(request, ["pip", *own]),
        cuda=minor_release(v.release) if derived.slim_toolkit else "",
        cudnn="" if v.torch else v.cudnn or "",
        constraints=request.constraints + torchvision,
        sources=dict.fromkeys(tied, derived.torch_source) | request.sources,
        ops=tuple(op for op in ("evoformer_attn", "gds") if op in built),
    )


def caps(request: Request) -> dict[str, str]:
    return {}


def fork_commit(request: Request, site: Site) -> str:
    return ""


def environment(request: Request, solve: Solve) -> tuple[Pin, ...]:
    return solve([f"python={request.python}", *request.conda])


def toolkit(lock: Lock, solve: Solve) -> tuple[Pin, ...]:
    """Empty where conda-forge lacks a part of it: the lock still serves the nvidia base."""
    request = lock.request
    specs = [f"cuda-version={request.cuda}", *NVCC]
    if request.wants("torch"):
        # torch's wheels bring the libraries, but old ones lack cuFile and those from 2.15 lack cuRAND.
        brought = {pin.name.split("-")[1] for pin in lock.packages.wheels if pin.name.startswith("nvidia-")}
        needed = ["curand", "cufile"] if "gds" in request.ops else ["curand"]
        specs += [f"lib{library}-dev" for library in needed if library not in brought]
    else:
        specs += ["cuda-libraries-dev", "cuda-nvtx-dev", "nccl"]
        specs += [f"cudnn={request.cudnn}"] if request.cudnn.isdigit() else []
    try:
        return solve(specs) if request.cuda else ()
    except Refused:
        return ()
