"""The packages of an image for NVIDIA GPUs: a Python of its own, wheels in layers, and what is compiled."""

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.errors import Refused
from imagebuilder.lock.lockfile import Lock
from imagebuilder.lock.source_cache import FOLDER
from imagebuilder.render.base import Base
from imagebuilder.render.installing import Parts, link
from imagebuilder.render.layers import plan_wheel_layers
from imagebuilder.render.plan import Stage
from imagebuilder.render.source_builds import SourceBuilds


def add_packages(parts: Parts, cell: CheckedCell, lock: Lock, base: Base, ops: OpPlan) -> None:
    packages = lock.packages
    if base.kind.needs_toolkit and not packages.toolkit:
        raise Refused(
            f"The slim base needs conda-forge's CUDA {cell.versions.cuda} toolkit, and the lock has none.",
            "Use `--base nvidia`, or try `imagebuilder lock --upgrade`.",
        )
    conda = parts.add_conda("conda", "conda itself", "/opt/conda", packages.conda)
    toolkit = parts.add_conda("toolkit", "nvcc", "/opt/cuda", base.toolkit(lock))
    python = parts.add_conda("python", "Python and the stack's conda packages", "/opt/env", packages.python)
    cutlass = parts.add_conda("cutlass", "CUTLASS, to compile with", "/opt/cutlass", packages.cutlass)
    parts.stages.append(Stage("installer", "tools", "The installers, with the image's Python", (*python,)))
    layers = plan_wheel_layers(packages.wheels)
    for layer in layers:
        parts.add_wheels(layer.stage, layer.about, "wheel-layer /pins", layer.pins)
    heavy = [link(layer.stage) for layer in layers if layer.heavy]
    built = SourceBuilds(parts, cell, lock, base, [*toolkit, *python, *cutlass], heavy).add(ops)
    parts.foundation += [link(layer.stage) for layer in layers if layer.in_foundation]
    parts.foundation += [*conda, *toolkit, *python, link("os")]
    local = {pin.name for pin in packages.direct if pin.build == FOLDER}
    parts.local += [built[name] for name in sorted(local)]
    parts.large += [layer for name, layer in built.items() if name not in local]
    for layer in layers:
        if not layer.in_foundation:
            (parts.small if layer.is_shared else parts.large).append(link(layer.stage))
