"""The engine's `run` flags that training needs on this machine."""

import os
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Image
from imagebuilder.inimage.manifest import LABEL_PREFIX

DEVICE_FOLDER = Path("/dev")
GIB = 2**30
ACCELERATORS = ("nvidia", "gaudi", "none")
GAUDI_ENVIRONMENT = ("HABANA_VISIBLE_DEVICES=all", "OMPI_MCA_btl_vader_single_copy_mechanism=none")
GAUDI_FLAGS = ("--runtime=habana", *(f"--env={entry}" for entry in GAUDI_ENVIRONMENT), "--ipc=host")
UNLIMITED_MEMLOCK = "--ulimit=memlock=-1:-1"


@dataclass(frozen=True)
class Devices:
    accelerator: str  # one of ACCELERATORS
    flags: tuple[str, ...]
    notes: tuple[str, ...]  # what had to be left out, and why


def device_flags(engine: Engine, image: Image) -> list[str]:
    """GPUs or Gaudi cards, RDMA devices, shared memory and locked memory, as far as the engine has them."""
    return list(find_devices(engine, image).flags)


def find_devices(engine: Engine, image: Image | None, accelerator: str = "auto") -> Devices:
    """Without the image nothing can be tried, and the flags go by what the engine says of itself."""
    notes = []
    if accelerator == "auto":
        accelerator = _accelerator_for(engine, image)
        if reason := _why_unavailable(engine, image, accelerator):
            notes.append(f"No {'Gaudi cards' if accelerator == 'gaudi' else 'GPUs'}: {reason}")
            accelerator = "none"
    flags = [*_accelerator_flags(engine, accelerator), *engine.training_flags]
    if accelerator != "none":
        flags.append("--cap-add=SYS_NICE")  # for NUMA placement, which NCCL's host buffers need
    if (rdma := DEVICE_FOLDER / "infiniband").is_dir():
        flags += [f"--device={rdma}", "--cap-add=IPC_LOCK"]
    if accelerator != "gaudi":
        # Half of the RAM, as on a host. It is a ceiling: only pages in use cost memory.
        flags.append(f"--shm-size={max(1, engine.facts.memory // 2 // GIB)}g")
    if _refusal(engine, image, UNLIMITED_MEMLOCK):
        notes.append(f"The engine refuses {UNLIMITED_MEMLOCK}, so its own limit stays. RDMA needs more.")
    else:
        flags.append(UNLIMITED_MEMLOCK)
    return Devices(accelerator, tuple(flags), tuple(notes))


def caller_flags(engine: Engine) -> list[str]:
    """Makes what the container writes to a mount belong to the caller."""
    if engine.facts.rootless:
        return []  # there the container's root is the caller
    other_groups = sorted(set(os.getgroups()) - {os.getgid()})
    return [f"--user={os.getuid()}:{os.getgid()}", *(f"--group-add={group}" for group in other_groups)]


def _accelerator_flags(engine: Engine, accelerator: str) -> list[str]:
    if accelerator == "gaudi":
        return list(GAUDI_FLAGS)
    return [engine.gpu_flag] if accelerator == "nvidia" else []


def _accelerator_for(engine: Engine, image: Image | None) -> str:
    labels = image.labels if image else {}
    if LABEL_PREFIX + "cuda" in labels:
        return "nvidia"
    is_gaudi = LABEL_PREFIX + "gaudi" in labels or "habana" in engine.facts.runtimes
    return "gaudi" if is_gaudi else "nvidia"


def _why_unavailable(engine: Engine, image: Image | None, accelerator: str) -> str:
    if accelerator == "gaudi" and "habana" not in engine.facts.runtimes:
        return "the engine has no `habana` runtime."
    # `--gpus` needs no registered runtime, only the driver (/dev/dxg under WSL) and NVIDIA's hook.
    has_driver = any((DEVICE_FOLDER / name).exists() for name in ("nvidiactl", "dxg"))
    if accelerator == "nvidia" and not has_driver and "nvidia" not in engine.facts.runtimes:
        return "this machine has no NVIDIA driver."
    # A driver that is too old for the image should stop the real run, not send it to the CPU.
    return _refusal(
        engine, image, *_accelerator_flags(engine, accelerator), "--env=NVIDIA_DISABLE_REQUIRE=true"
    )


def _refusal(engine: Engine, image: Image | None, *flags: str) -> str:
    """Why the engine will not start a container with these flags, or "". Only a trial tells."""
    if image is None:
        return ""
    trial = engine.call("run", "--rm", "--network=none", "--entrypoint=true", *flags, image.id)
    # 127: the container was set up, and the image merely has no `true`.
    return "" if trial.returncode in (0, 127) else trial.stderr.strip().partition("\n\n")[0]
