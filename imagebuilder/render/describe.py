"""What the image will say about itself: its manifest, labels and environment."""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict
from functools import cache

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.inimage.manifest import LABEL_PREFIX, Manifest
from imagebuilder.lock.lockfile import Lock, Pin
from imagebuilder.lock.verdict import extensions_of
from imagebuilder.paths import BUILT_IN
from imagebuilder.render.base import Base
from imagebuilder.render.compiled import architectures
from imagebuilder.render.direct import locked_versions
from imagebuilder.render.layers import heavy_group
from imagebuilder.spec.image_keys import OCI_PREFIX
from imagebuilder.spec.packages import name_of, pip_name_of


def manifest_for(cell: CheckedCell, lock: Lock, base: Base, ops: OpPlan) -> Manifest:
    versions, packages = cell.versions, lock.packages
    assert versions.python
    loaded = {heavy_group(pin): pin.version for pin in packages.wheels}
    loaded = {pin.name: pin.version for pin in base.toolkit(lock)} | loaded
    wheels = locked_versions(lock)
    prefixes = {"/opt/conda": packages.conda, "/opt/env": packages.python}
    return Manifest(
        id=cell.id,
        stack=cell.stack.name,
        inputs="",
        base_kind="custom" if base.is_custom else base.kind.name,
        base_image=base.reference,
        base_digest=base.digest,
        os=base.os,
        python=versions.python,
        cuda=lock.request.cuda if base.kind.needs_toolkit else versions.cuda,
        gaudi=versions.gaudi,
        torch=versions.torch,
        torch_build=versions.torch_build,
        deepspeed=wheels.get("deepspeed") if "deepspeed" in lock.projects else versions.deepspeed,
        cudnn=loaded.get("cudnn"),
        nccl=loaded.get("nccl"),
        min_driver=cell.derived.min_driver,
        cpu_baseline=versions.cpu_baseline,
        gpus=list(versions.gpus),
        ops=list(ops.built),
        omitted_ops=dict(ops.omitted),
        extensions=extensions_of(lock),
        wheels=wheels,
        overridden=sorted(set(map(pip_name_of, lock.request.overrides))),
        conda={prefix: _builds(pins) for prefix, pins in prefixes.items() if pins},
        checks=[asdict(check) for check in cell.stack.checks],
    )


def named_packages(cell: CheckedCell, lock: Lock) -> str:
    """What the stack asked for, as against what came along with it: the `imports` check imports each."""
    wanted = map(pip_name_of, (*lock.request.pip, *lock.request.extensions))
    removed = set(map(pip_name_of, lock.request.overrides)) - {pin.name for pin in lock.packages.wheels}
    names = {
        "pip": sorted(set(wanted) - removed | lock.projects.keys()),
        "conda": sorted(set(map(name_of, cell.stack.conda))),
    }
    return json.dumps(names, indent=1) + "\n"


def labels_for(
    cell: CheckedCell, manifest: Manifest, name: str, layers: list[str], week: str
) -> dict[str, str]:
    standard = {
        "title": manifest.stack,
        "description": cell.stack.description,
        "version": name.partition(":")[2],
        "base.name": manifest.base_image,
        "base.digest": manifest.base_digest,
    }
    labels = {OCI_PREFIX + key: text for key, text in standard.items()} | manifest.labels()
    labels |= {LABEL_PREFIX + "layers": ",".join(layers), LABEL_PREFIX + "week": week}
    return {key: text for key, text in labels.items() if text} | dict(cell.stack.labels)


def environment_for(cell: CheckedCell, base: Base) -> dict[str, str]:
    environment = {"LANG": "C.UTF-8", "BASH_ENV": "/etc/profile.d/imagebuilder.sh"}
    environment |= _fixed_environment()
    environment |= cell.versions.accelerator.environment
    if cell.versions.gpus:
        environment["TORCH_CUDA_ARCH_LIST"] = architectures(cell)
    if not cell.versions.accelerator.vendor_supplies_torch:
        environment["CONDA_DEFAULT_ENV"] = "/opt/env"  # where `conda install` goes
    environment |= base.kind.environment
    if cell.derived.skip_deepspeed_cuda_check:
        environment["DS_SKIP_CUDA_CHECK"] = "1"
    return environment


@cache
def _fixed_environment() -> frozendict[str, str]:
    return frozendict(json.loads((BUILT_IN / "dockerfiles/environment.json").read_bytes()))


def image_name(cell: CheckedCell, lock: Lock, base: Base) -> str:
    """The tag names the base and OS that were really used. `cuda13.0` is the matrix's newest 13.0."""
    variant = cell.variant
    if base.kind.needs_toolkit and not cell.has_newer_patch:
        variant = re.sub(r"^cuda[\d.]+", f"cuda{lock.request.cuda}", variant)
    kind = "-custom" if base.is_custom else base.kind.tag_part
    return f"imagebuilder/{cell.stack.name}:{variant}{kind}-{base.os}"


def _builds(pins: Iterable[Pin]) -> dict[str, str]:
    return {pin.name: f"{pin.version}={pin.conda_build}" for pin in pins}
