"""What an image is called outside a registry."""

import re
from pathlib import Path


def is_local_name(reference: str) -> bool:
    """Whether `build` gave this name, which no registry knows."""
    return reference.removeprefix("localhost/").startswith("imagebuilder/")


def default_file(reference: str, kind: str) -> Path:
    return Path(re.sub(r"[^\w.]+", "-", reference.rpartition("/")[2]) + f".{kind}")
