"""What a package needs, beyond its own metadata, to compile with no network and no GPU."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Recipe:
    source: str = ""
    requires: Sequence[str] = ()  # what a CUDA build adds to the published requirements
    build_requires: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    oldest_gpu: float = 0
    gigabytes_per_compiler: float = 3


@cache
def recipe_for(package: str) -> Recipe:
    return Recipe(**json.loads(Path(__file__).with_suffix(".json").read_bytes()).get(package, {}))
