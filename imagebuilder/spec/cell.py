"""A stack says what goes into an image; a cell is one stack at one combination of versions."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from imagebuilder.errors import BadInput
from imagebuilder.spec.accelerators import ACCELERATORS, Accelerator
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.gpus import gpu_types
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.spec.recipes import RecipeEntry
from imagebuilder.spec.wording import quoted

# The kinds of base that a site can choose between, the default first.
BASE_NAMES = tuple(base.name for each in ACCELERATORS if len(each.bases) > 1 for base in each.bases)
type OpsRequest = Literal["default", "all"] | tuple[str, ...]
CPU_BASELINES = IMAGE_PLATFORM.cpu_baselines

_RELEASE = r"v?([0-9]{1,3}\.[0-9]{1,3}(?:\.[0-9]{1,3})?)"
# key -> (pattern whose groups make the value, what to write instead)
_SHAPES = {
    "cuda": (_RELEASE, "Write a release such as 12.4.1, or 12.4 for its newest patch."),
    "cudnn": (r"([0-9]{1,2}|none)", "Write 8, 9 or none. The base image fixes the exact version."),
    "os": (r"([a-z]{2,20})[ :-]?([0-9]{1,4}(?:\.[0-9]{1,2})?)", "Write a system such as ubuntu24.04."),
    "python": (r"([0-9]\.[0-9]{1,2})", "Write major and minor, such as 3.12. The lock fixes the patch."),
    "torch": (_RELEASE, "Write a release such as 2.11.0. A part such as +cu126 belongs in torch_build."),
    "torch_build": (r"\+?(cu[0-9]{3})", "Write one of torch's CUDA builds, such as cu126."),
    "deepspeed": (_RELEASE, "Write a release such as 0.20.4."),
    "gaudi": (_RELEASE, "Write a Gaudi software release such as 1.22.0."),
    "cpu_baseline": (f"({'|'.join(CPU_BASELINES)})", f"Choose from: {', '.join(CPU_BASELINES)}."),
}


@dataclass(frozen=True)
class StackFile:
    source: Path  # absolute; a file or a folder
    destination: str  # absolute path of that file or folder in the image
    exclude: tuple[str, ...] = ()
    readable: bool = False  # by all, even what is private here


@dataclass(frozen=True)
class StackCheck:
    name: str
    run: str
    timeout: int = 120


@dataclass(frozen=True)
class Wish:
    """What a dependency file asks of the cell, other than by a requirement."""

    key: Literal["python", "cuda", "torch_build"]
    value: str  # a specifier such as ">=3.10,<3.13" or "==11.8.*"; for torch_build, a name such as "cu126"
    origin: str
    needed: bool = True  # False where a file only offers that build, as in an index beside PyPI


@dataclass(frozen=True)
class Stack:
    """A stack with everything that it extends already merged in."""

    name: str
    description: str = ""
    base_image: str | None = None
    apt: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    pip_sources: Mapping[str, str] = frozendict()  # package name -> index alias
    # Those that dependency files name: alias -> URL with no login, or "" where only the site can give it.
    indexes: Mapping[str, str] = frozendict()
    extensions: tuple[str, ...] = ()
    direct: tuple[Direct, ...] = ()
    constraints: tuple[str, ...] = ()  # they limit a package without asking for it
    overrides: tuple[str, ...] = ()  # they replace whatever else is asked of a package
    wishes: tuple[Wish, ...] = ()
    recipes: Mapping[str, RecipeEntry] = frozendict()  # by package name
    deepspeed_ops: OpsRequest = "default"
    env: Mapping[str, str] = frozendict()
    files: tuple[StackFile, ...] = ()
    run: tuple[str, ...] = ()
    checks: tuple[StackCheck, ...] = ()
    user: str | None = None
    workdir: str | None = None
    labels: Mapping[str, str] = frozendict()
    notes: tuple[str, ...] = field(default=(), compare=False)  # what its dependency files ask for in vain
    # For messages: "requirements.txt:7" for each package, constraint, override or step as written above,
    # and for "run 2", "files /etc/x" and "env NAME".
    origins: Mapping[str, str] = field(default=frozendict(), compare=False)


@dataclass(frozen=True)
class Combination:
    """Versions as asked for. None means not given: compat derives it, or the image goes without."""

    cuda: str | None = None
    cudnn: str | None = None  # "8", "9" or "none"
    os: str | None = None
    python: str | None = None
    torch: str | None = None
    torch_build: str | None = None  # "cu130"
    deepspeed: str | None = None
    gaudi: str | None = None
    gpus: tuple[str, ...] = ()  # as `gpu_types` gives them; compute capabilities once completed
    cpu_baseline: str = IMAGE_PLATFORM.default_baseline

    @property
    def accelerator(self) -> Accelerator:
        """The last whose release is given. The first can do without, since torch implies a CUDA."""
        given = (each for each in reversed(ACCELERATORS) if getattr(self, each.release_field))
        return next(given, ACCELERATORS[0])

    @property
    def release(self) -> str:
        """Of the accelerator's software."""
        return getattr(self, self.accelerator.release_field) or ""


@dataclass(frozen=True)
class Cell:
    stack: Stack
    versions: Combination
    origin: str = ""  # "matrix.yaml:7", for messages
    matrix: Path | None = None  # the user's matrix file; None for the built-in one


def combination(*, gpus: Iterable[str] | None = None, **fields: str | None) -> Combination:
    """The one way to make one from what a user typed, in a matrix or as flags. None means not given."""
    given: dict[str, Any] = {key: version(key, text) for key, text in fields.items() if text is not None}
    return Combination(gpus=gpu_types(gpus or ()), **given)


def version(key: str, text: str) -> str:
    pattern, fix = _SHAPES[key]
    if match := re.fullmatch(pattern, text.strip().lower()):
        return "".join(match.groups())
    if text.lower() in ("none", "no", "false", "off") and key != "cudnn":
        fix = "Leave it out. In a matrix, null cancels a default."
    raise BadInput(f"{quoted(text)} is not a valid {key} value", fix)
