"""What an image says about itself. The build writes it; checks and the doctor read it."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

FORMAT = 1
MANIFEST_PATH = "/opt/imagebuilder/image.json"
LABEL_PREFIX = "imagebuilder."


@dataclass(frozen=True)
class Manifest:
    id: str
    stack: str
    inputs: str  # hash of everything that the image was built from
    base_kind: str  # nvidia, slim, gaudi or custom
    base_image: str
    base_digest: str
    os: str
    python: str
    cuda: str | None = None  # major.minor on the slim base
    gaudi: str | None = None
    torch: str | None = None  # without a local part such as +cu126
    torch_build: str | None = None
    deepspeed: str | None = None
    cudnn: str | None = None  # version of the wheel that torch loads
    nccl: str | None = None
    min_driver: str | None = None
    cpu_baseline: str = "x86-64-v3"
    gpus: list[str] = field(default_factory=list)  # compute capabilities: ["8.0", "9.0"]
    ops: list[str] = field(default_factory=list)
    omitted_ops: dict[str, str] = field(default_factory=dict)  # op -> why
    extensions: list[str] = field(default_factory=list)  # distribution names
    wheels: dict[str, str] = field(default_factory=dict)  # canonical name -> locked version
    overridden: list[str] = field(default_factory=list)  # packages on which the stack lifts others' pins
    conda: dict[str, dict[str, str]] = field(default_factory=dict)  # prefix -> name -> "version=build"
    checks: list[dict[str, Any]] = field(default_factory=list)  # the stack's own: name, run, timeout
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps(vars(self), indent=1) + "\n"

    def labels(self) -> dict[str, str]:
        """The part that can be read without starting or pulling the image."""
        labels = {}
        for name, value in vars(self).items():
            if name in ("wheels", "conda", "checks") or not value:
                continue
            text = json.dumps(value) if isinstance(value, dict) else value
            labels[LABEL_PREFIX + name] = ",".join(text) if isinstance(text, list) else str(text)
        return labels


def manifest_path() -> Path:
    return Path(os.environ.get("IMAGEBUILDER_MANIFEST", MANIFEST_PATH))


def load_manifest() -> Manifest | None:
    """This image's manifest, or None outside an image. IMAGEBUILDER_MANIFEST names another file."""
    path = manifest_path()
    return Manifest(**json.loads(path.read_bytes())) if path.exists() else None
