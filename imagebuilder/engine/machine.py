"""Whether an engine can build, found out in seconds rather than halfway through."""

import re
import shutil
import subprocess
from pathlib import Path

from imagebuilder.engine.docker import Engine
from imagebuilder.errors import BadInput, NotReady

OLDEST_DOCKER = 23  # the first whose own Dockerfile parser knows COPY --link and named contexts
BOOT_SECONDS = 180  # a Kubernetes builder may have to start its pods
GB = 10**9
WORKING_BYTES = 2 * GB


def require_builder(engine: Engine) -> None:
    version = engine.info["ServerVersion"]
    if version.split(".")[0].isdigit() and int(version.split(".")[0]) < OLDEST_DOCKER:
        raise NotReady(
            f"Docker {version} is too old to link layers.", f"Install Docker {OLDEST_DOCKER} or newer."
        )
    if not any(plugin["Name"] == "buildx" for plugin in engine.info["ClientInfo"].get("Plugins") or []):
        raise NotReady(
            "Docker has no buildx plugin.", "Install the package docker-buildx or docker-buildx-plugin."
        )


def require_named_builder(engine: Engine, builder: str) -> None:
    try:
        done = engine.call("buildx", "inspect", "--bootstrap", "--", builder, timeout=BOOT_SECONDS)
        reasons = re.findall(r"(?im)^error:\s*(.*)", done.stdout + done.stderr)
    except subprocess.TimeoutExpired:
        reasons = [f"no answer in {BOOT_SECONDS} s"]
    if reasons or done.returncode:
        raise NotReady(
            f"The builder {builder} cannot be used: {' '.join(reasons) or done.stderr.strip()}",
            "`docker buildx ls` shows the builders, and `docker buildx create` adds one.",
        )
    if re.search(r"(?m)^Driver:\s+docker$", done.stdout):
        raise BadInput(
            f"{builder} is a Docker engine's own builder.",
            "Leave out --builder; DOCKER_CONTEXT or DOCKER_HOST chooses another engine.",
        )


def free_bytes(engine: Engine) -> int | None:
    """None if the engine's store is on another machine or in a VM."""
    store = Path(engine.info["DockerRootDir"])
    return shutil.disk_usage(store).free if store.exists() else None


def build_cache_bytes(engine: Engine) -> int:
    total = re.search(r"Total:\s*([\d.]+)([GT])B", engine.call("builder", "du").stdout)
    return int(float(total[1]) * GB * (1000 if total[2] == "T" else 1)) if total else 0


def require_disk(engine: Engine, needed: int, *, partly_cached: bool = False) -> None:
    free = free_bytes(engine)
    if free is not None and free < needed and partly_cached:
        needed = max(WORKING_BYTES, needed - build_cache_bytes(engine))
    if free is not None and free < needed:
        raise NotReady(
            f"This build needs about {needed / GB:.0f} GB in {engine.info['DockerRootDir']}, "
            f"and {free / GB:.0f} GB are free.",
            "Free some disk: `docker system df` shows its use, and `docker builder prune` drops build cache.",
        )
