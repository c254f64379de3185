"""Which wheels share a layer. A wheel's layer follows from its own name and size, so that the same pins
give the same layer in every stack, and a changed pin changes one layer."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from imagebuilder.lock.lockfile import Pin

# In the image's order: what changes least comes first.
HEAVY_GROUPS = {
    "cublas": r"nvidia-cublas.*",
    "cudnn": r"nvidia-cudnn(-cu\d+)?",
    "nccl": r"nvidia-nccl.*",
    "nvidia": r"nvidia-(cuda-|cufft|cufile|curand|cusolver|cusparse|nvjitlink|nvshmem|nvtx).*",
    "triton": r"triton",
    "torch": r"torch",
}
# Other wheels that may add to site-packages/nvidia, which the slim base links into CUDA_HOME.
MORE_NVIDIA = r"nvidia-(?!ml-py).*"
OWN_LAYER_BYTES = 6_000_000
MOST_OWN_LAYERS = 32  # overlayfs allows about 125 layers, the base's included
SHARED_LAYERS = 4


@dataclass(frozen=True)
class WheelLayer:
    stage: str
    about: str
    pins: tuple[Pin, ...]
    heavy: bool
    in_foundation: bool
    is_shared: bool  # by small wheels


def heavy_group(pin: Pin) -> str | None:
    return _heavy_group(pin.name)


@cache
def _heavy_group(name: str) -> str | None:
    return next((group for group, names in HEAVY_GROUPS.items() if re.fullmatch(names, name)), None)


def plan_wheel_layers(pins: Iterable[Pin]) -> list[WheelLayer]:
    wheels = [pin for pin in pins if pin.is_wheel]
    large = [pin for pin in wheels if not heavy_group(pin) and pin.size >= OWN_LAYER_BYTES]
    own = {pin.name for pin in sorted(large, key=lambda pin: -pin.size)[:MOST_OWN_LAYERS]}
    groups = defaultdict(list)
    for pin in wheels:
        if group := heavy_group(pin):
            groups[0, list(HEAVY_GROUPS).index(group), f"wheels-{group}"].append(pin)
        elif re.fullmatch(MORE_NVIDIA, pin.name):
            groups[1, 0, "wheels-nvidia-more"].append(pin)
        elif pin.name in own:
            groups[2, 0, f"wheel-{pin.name}"].append(pin)
        else:
            groups[3, 0, f"wheels-small-{zlib.crc32(pin.name.encode()) % SHARED_LAYERS + 1}"].append(pin)
    return [
        WheelLayer(
            stage,
            _about(members),
            tuple(sorted(members)),
            heavy=tier == 0,
            in_foundation=tier <= 1,
            is_shared=tier == 3,
        )
        for (tier, _, stage), members in sorted(groups.items())
    ]


def _about(pins: list[Pin]) -> str:
    largest = max(pins, key=lambda pin: pin.size)
    return f"{largest.name} {largest.version}" + (f" and {len(pins) - 1} more" if len(pins) > 1 else "")
