"""Keeps the pins of another tool's lock file, as constraints on the cell's own lock."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from imagebuilder.spec.dependencies.indexes import is_pytorchs, tie_to_index, use_index
from imagebuilder.spec.dependencies.markers import Pythons, only_on
from imagebuilder.spec.dependencies.needs import OF_THE_CELL, Needs
from imagebuilder.spec.dependencies.tomlfile import TomlFile
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY

# Each build of torch pins these itself, and those of two builds overwrite each other's files.
_CUDA_OF_TORCH = re.compile(
    r"nvidia-(cublas|cuda-(cupti|nvrtc|runtime)|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl"
    r"|nvjitlink|nvshmem|nvtx)(-cu\d+)?|cuda-(bindings|toolkit)"
)


@dataclass(frozen=True)
class IndexPin:
    name: str
    version: str
    pythons: Pythons
    index: str  # its URL, if the lock gives it


class LockFile(TomlFile):
    most_bytes = 32 * 2**20

    def where_is(self, name: str, version: str = "") -> str:
        return f"{self.name}:{self._packages.get((name, version)) or self._packages.get((name, ''), 1)}"

    @cached_property
    def _packages(self) -> dict[tuple[str, str], int]:
        """Their lines, by name and version, and by name alone."""
        found: dict[tuple[str, str], int] = {}
        for number, (line, following) in enumerate(pairwise([*self.text.splitlines(), ""]), start=1):
            if name := re.fullmatch(r"name = ['\"](.+)['\"]", line):
                for version in ("", *re.findall(r"^version = ['\"](.+)['\"]", following)):
                    found.setdefault((name[1], version), number)
        return found


def keep_pins(needs: Needs, file: LockFile, pins: Sequence[IndexPin], *, ask_for_all: bool) -> None:
    has_torch = any(pin.name == "torch" for pin in pins)
    asked = set(map(pip_name_of, needs.pip))
    for pin in pins:
        name, exactly = pin.name, f"{pin.name}=={pin.version}"
        with needs.at(file.where_is(name, pin.version)):
            if has_torch and _CUDA_OF_TORCH.fullmatch(name):
                needs.hint_at_torch_build(exactly, needed=False)
                continue
            if pin.version:
                needs.constrain(only_on(exactly, pin.pythons))
            # PyTorch's index also has copies of ordinary packages, which PyPI serves as well.
            if pin.index and (not is_pytorchs(pin.index) or name in TORCH_FAMILY or "+" in pin.version):
                tie_to_index(needs, name, use_index(needs, pin.index))
            if ask_for_all or (name in OF_THE_CELL and name not in asked):
                needs.add(needs.pip, only_on(name, pin.pythons))
