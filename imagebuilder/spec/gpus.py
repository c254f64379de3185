"""GPUs by the names people use for them: their compute capabilities, and the platforms of their hosts."""

import re
from collections.abc import Iterable
from functools import lru_cache

from imagebuilder.errors import BadInput
from imagebuilder.spec.accelerators import ACCELERATORS
from imagebuilder.spec.platforms import ARM64
from imagebuilder.spec.wording import quoted, suggestion

# The first card of each row stands for its capability in messages.
_CARDS = {
    "3.5": "K40 K20",
    "3.7": "K80",
    "5.0": "M10",
    "5.2": "M60 M40 GTX970 GTX980",
    "6.0": "P100 GP100",
    "6.1": "P40 P4 P4000 P5000 P6000 GTX1050 GTX1060 GTX1070 GTX1080 TitanXp",
    "7.0": "V100 V100S GV100 TitanV",
    "7.5": "T4 T4G GTX1650 GTX1660 RTX2060 RTX2070 RTX2080 TitanRTX "
    "QuadroRTX4000 QuadroRTX5000 QuadroRTX6000 QuadroRTX8000 RTX8000",
    "8.0": "A100 A30 A800",
    "8.6": "A10 A10G A16 A2 A40 A2000 A4000 A4500 A5000 A5500 A6000 RTX3050 RTX3060 RTX3070 RTX3080 RTX3090",
    "8.9": "L40S L40 L20 L4 L2 RTX4050 RTX4060 RTX4070 RTX4080 RTX4090 "
    "RTX2000Ada RTX4000Ada RTX4000SFFAda RTX4500Ada RTX5000Ada RTX5880Ada RTX6000Ada",
    "9.0": "H100 H200 H800 H20 GH200",
    "10.0": "B200 B100 GB200",
    "10.3": "B300 GB300",
    "12.0": "RTX5090 RTX5080 RTX5070 RTX5060 RTX5050 RTX6000D "
    "RTXPRO2000 RTXPRO3000 RTXPRO4000 RTXPRO4500 RTXPRO5000 RTXPRO6000",
    "12.1": "GB10",
}
CAPABILITY_OF = {card.lower(): number for number, cards in _CARDS.items() for card in cards.split()}
_WITHOUT_A_CARD = {"5.3", "6.2", "7.2", "8.7", "8.8", "10.1", "11.0"}  # Jetson and other embedded chips
_NEWEST = (12, 1)
# By card, or by a capability that no other host has. Every other GPU is found in x86-64 hosts.
HOST_PLATFORM = dict.fromkeys(["t4g", "gh200", "gb200", "gb300", "gb10", "12.1", *_WITHOUT_A_CARD], ARM64)
_AMD = re.compile(r"\b(amd|rocm|instinct|radeon|mi[ -]?[0-9]{2,3}[ax]?|gfx[0-9]\w+|rx ?[0-9]{3,4}\w*)\b")
_NUMBER = re.compile(r"(?:sm|compute)?[ _-]?(1?[0-9])\.?([0-9])[af]?(?:\+ptx)?")
_HOW = "Name a card (h100, rtx4090) or the number from `nvidia-smi --query-gpu=compute_cap --format=csv`."


@lru_cache(256)
def gpu_type(text: str) -> str:
    """The capability, or the card's name where that says more: "NVIDIA GH200" gives "gh200", for its host."""
    typed = text.strip().lower()
    if match := _NUMBER.fullmatch(typed):
        number = f"{match[1]}.{match[2]}"
        # A number above the table may be a new GPU: the compatibility rules judge it.
        if number in _CARDS or number in _WITHOUT_A_CARD or _order(number) > _NEWEST:
            return number
        raise BadInput(f"no GPU has compute capability {number}", _HOW)
    found = _types_named(typed)
    if len(found) > 1:
        raise BadInput(f"{quoted(text)} names several GPUs", "Give each on its own, as in [a100, h100].")
    if found:
        return found.pop()
    for other in ACCELERATORS:
        if other.device_type and other.device_type in typed:
            fix = f"For {other.release_title}, give a `{other.release_field}` release instead."
            raise BadInput(f"{quoted(text)} is not an NVIDIA GPU", fix)
    if _AMD.search(typed[:200].replace("_", " ")):
        fix = "imagebuilder makes images for NVIDIA GPUs and Intel Gaudi only."
        raise BadInput(f"{quoted(text)} is an AMD GPU, and ROCm is not supported", fix)
    raise BadInput(f"unknown GPU {quoted(text)}", f"{suggestion(typed, CAPABILITY_OF, ' ')} {_HOW}".strip())


def gpu_types(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(gpu_type, texts)), key=lambda gpu: (_order(capability(gpu)), gpu)))


def capability(text: str) -> str:
    """H100, sm_90, 9.0 and "NVIDIA H100 80GB HBM3" all give "9.0"."""
    gpu = gpu_type(text)
    return CAPABILITY_OF.get(gpu, gpu)


def capabilities(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({capability(text) for text in texts}, key=_order))


def gpu_name(gpu: str) -> str:
    """For messages: "9.0" gives "H100 (sm_90)"."""
    number = CAPABILITY_OF.get(gpu, gpu)
    card = gpu.upper() if gpu != number else _CARDS.get(number, "").partition(" ")[0]
    return f"{card} ({sm(number)})" if card else sm(number)


def sm(gpu: str) -> str:
    """9.0 -> sm_90"""
    return "sm_" + gpu.replace(".", "")


def cards() -> dict[str, list[str]]:
    """By capability, in rising order."""
    return {number: names.split() for number, names in _CARDS.items()}


def _types_named(typed: str) -> set[str]:
    """Looks for cards among the words, which may be split ("rtx 4090") or lack their series ("4090")."""
    plain = re.sub(r"(?<=[0-9])(ti|super)\b|(?<=090)d\b", "", typed[:200])
    plain = re.sub(r"([0-9]{4})[ _-]?pro\b", r"pro\1", plain)  # as the RTX PRO 6000 is often miscalled
    words = re.findall(r"[a-z0-9]+", plain)
    runs = {"".join(words[start : start + count]) for start in range(len(words)) for count in (1, 2, 3, 4)}
    names = {name for run in runs for name in (run, run.removeprefix("rtx"))} | {"rtx" + "".join(words)}
    return {name if name in HOST_PLATFORM else CAPABILITY_OF[name] for name in names & CAPABILITY_OF.keys()}


def _order(capability: str) -> tuple[int, ...]:
    return tuple(map(int, capability.split(".")))
