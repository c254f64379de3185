"""What a job asks for, whichever scheduler runs it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from imagebuilder.cluster.mounts import Mount, require_distinct_targets
from imagebuilder.errors import BadInput
from imagebuilder.spec.accelerators import ACCELERATORS, Accelerator

ENTRYPOINT = "/usr/local/bin/ml-entrypoint"
LONGEST_NAME = 50  # Kubernetes adds a number and a suffix, within 63
LAUNCHERS = ("torchrun", "deepspeed", "accelerate", "mpirun", "srun")
MOST_NAMED_NODES = 1024  # pdsh reaches no more at once, and more names may not fit in one argument
# The images ask NVIDIA's hook for every GPU, and it fails on a node that has no driver.
WITHOUT_GPUS = {"NVIDIA_VISIBLE_DEVICES": "void", "DS_ACCELERATOR": "cpu"}


@dataclass(frozen=True)
class Job:
    image: str
    command: Sequence[str]
    nodes: int = 1
    gpus_per_node: int | None = None  # None leaves it to the scheduler's file
    cpus_per_node: int | None = None
    accelerator: str | None = None  # None goes by the image's name
    mounts: Sequence[Mount] = ()
    env: Sequence[str] = ()
    launcher: str = "torchrun"
    keys: Path | None = None
    checkpoint_dir: str | None = None
    given_name: str | None = None

    def __post_init__(self) -> None:
        if PurePosixPath(self.command[0]).name in LAUNCHERS:
            raise BadInput(
                f"The job starts one process for each GPU itself, so it needs no {self.command[0]}.",
                "Give just the script and its arguments, as in `-- train.py --epochs 3`.",
            )
        if bad := [entry for entry in self.env if not re.match(r"(?a)[A-Za-z_]\w*=", entry)]:
            raise BadInput(
                f"--env {bad[0].partition('=')[0]} is not NAME=VALUE.",
                "For a secret, export it before `sbatch`, or use --secret on Kubernetes.",
            )
        if self.given_name is not None and self.given_name != self.name:
            raise BadInput(
                f"--name {self.given_name!r} is not a job's name.",
                f"Use up to {LONGEST_NAME} lower-case letters, digits and dashes, as in {self.name}.",
            )
        if self.launcher == "deepspeed" and self.nodes > 1 and not self.keys:
            raise BadInput(
                "DeepSpeed's launcher reaches the other nodes over SSH, which needs --keys.",
                "Make a folder with `imagebuilder keygen`, or leave out --launcher: torchrun needs no SSH.",
            )
        require_distinct_targets(self.mounts)

    @property
    def name(self) -> str:
        words = [word for word in self.command if word.endswith(".py")] or ["train"]
        wanted = self.given_name or PurePosixPath(words[0]).stem
        name = re.sub(r"[^a-z0-9]+", "-", wanted.lower()).lstrip("-0123456789")
        return name[:LONGEST_NAME].rstrip("-") or "train"

    @property
    def hardware(self) -> Accelerator:
        default, *others = ACCELERATORS
        named = self.accelerator or self.image.rpartition("/")[2]
        return next((each for each in others if each.name in named), default)

    @property
    def doctor(self) -> list[str]:
        return ["ml-doctor", *([f"--checkpoint-dir={self.checkpoint_dir}"] if self.checkpoint_dir else [])]

    @property
    def least_gpus(self) -> int:
        """What each node must have."""
        return 1 if self.gpus_per_node is None else self.gpus_per_node

    @property
    def variables(self) -> dict[str, str]:
        return ({} if self.least_gpus else WITHOUT_GPUS) | dict(entry.split("=", 1) for entry in self.env)


@dataclass(frozen=True)
class JobFile:
    text: str
    notes: tuple[str, ...]  # what to do before it is submitted
