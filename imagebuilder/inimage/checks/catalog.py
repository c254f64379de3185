"""Every check, its time limit, and the images that it applies to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from typing import Literal

from imagebuilder.inimage.checks import (
    collectives,
    compiled,
    gaudi,
    imports,
    installed,
    kernels,
    megatron,
    op_results,
    post_training,
    pytorch,
    serving,
    system,
    toolkit,
    trainer,
)
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.inimage.packages import numbers

LABELS_CHECK = "labels"  # made from outside, since a container cannot see its image's labels
Device = Literal["hidden", "optional", "needed"]


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Manifest], str]
    limit: float  # seconds; generous, since it is there to end a hang and a first import may read a cold disk
    # hidden: runs as if there were no GPU. optional and needed: sees the devices, so runs one at a time.
    device: Device = "hidden"
    from_stack: bool = False


class UnknownCheck(ValueError):
    pass


def checks_for(manifest: Manifest) -> list[Check]:
    cuda = bool(manifest.cuda)
    torch = cuda and bool(manifest.torch)
    deepspeed = torch and bool(manifest.deepspeed)
    hugging_face = {"transformers", "accelerate", "peft"} <= manifest.wheels.keys()
    on_gaudi = bool(manifest.gaudi)
    adam_device: Device = "needed" if op_results.cpu_adam_needs_gpu(manifest) else "hidden"
    candidates = [
        (True, Check("versions", installed.versions_match, 60)),
        (True, Check("pip-check", installed.pip_check_passes, 120)),
        (True, Check("duplicates", installed.nothing_is_installed_twice, 60)),
        (True, Check("imports", imports.named_packages_import, 300, "optional")),
        (True, Check("conda", installed.conda_works, 120)),
        (True, Check("tools", system.tools_are_present, 60)),
        (True, Check("private-keys", system.no_private_keys, 60)),
        (cuda, Check("nvcc", toolkit.nvcc_builds, 180)),
        (torch, Check("cublas", toolkit.cublas_links, 120)),
        (torch, Check("torch", pytorch.torch_fits, 180)),
        (torch, Check("cudnn-nccl", pytorch.one_cudnn_and_nccl, 180)),
        (deepspeed, Check("deepspeed-import", compiled.deepspeed_imports, 180)),
        (deepspeed, Check("ds-report", compiled.report_lists_ops, 180)),
        (bool(manifest.ops), Check("ops", compiled.ops_load, 240)),
        ("cpu_adam" in manifest.ops, Check("cpu-adam", op_results.cpu_adam_matches, 180, adam_device)),
        ("async_io" in manifest.ops, Check("async-io", op_results.async_io_round_trips, 180)),
        (bool(manifest.extensions), Check("extensions", compiled.extensions_load, 240, "optional")),
        (torch, Check("gloo-allreduce", collectives.gloo_sums, 180)),
        (deepspeed and hugging_face, Check("trainer", trainer.trains_and_resumes, 300, "optional")),
        (cuda, Check("gpu-kernel", toolkit.kernel_runs, 180, "needed")),
        (torch, Check("gpu-torch", pytorch.torch_computes_on_gpu, 180, "needed")),
        ("fused_adam" in manifest.ops, Check("fused-adam", op_results.fused_adam_matches, 180, "needed")),
        (torch, Check("nccl-allreduce", collectives.nccl_sums, 300, "needed")),
        *(_for_packages(manifest) if torch else ()),
        (on_gaudi, Check("hl-smi", gaudi.hl_smi_lists_cards, 60, "needed")),
        (on_gaudi, Check("ds-report", gaudi.report_shows_fork, 180, "needed")),
        (on_gaudi, Check("hccl-allreduce", collectives.hccl_sums, 300, "needed")),
    ]
    checks = [check for applies, check in candidates if applies]
    for own in manifest.checks:
        name = own["name"]
        while name in (LABELS_CHECK, *(check.name for check in checks)):
            name = f"stack-{name}"
        run = partial(system.stack_command_succeeds, own["run"])
        checks.append(Check(name, run, own["timeout"], "optional", from_stack=True))
    return checks


def _for_packages(manifest: Manifest) -> list[tuple[bool, Check]]:
    def has(package: str, oldest: str) -> bool:
        """An older release, with another API, would fail a check although nothing is wrong with it."""
        return numbers(manifest.wheels.get(package, "")) >= numbers(oldest)

    trl, vllm = has("trl", "0.18"), has("vllm", "0.10")
    bitsandbytes, liger = has("bitsandbytes", "0.48"), has("liger-kernel", "0.6")
    core, engine = has("megatron-core", "0.15"), has("transformer-engine-torch", "2.0")
    return [
        (trl, Check("trl-dpo", post_training.dpo_learns_a_preference, 300)),
        (trl and vllm, Check("trl-grpo", post_training.grpo_learns_from_rewards, 300)),
        (vllm, Check("vllm", serving.vllm_loads, 300)),
        (bitsandbytes, Check("bitsandbytes", kernels.bitsandbytes_quantises, 180)),
        (liger, Check("liger", kernels.liger_matches_torch, 180)),
        (engine, Check("transformer-engine", megatron.transformer_engine_loads, 300)),
        (core, Check("megatron", megatron.megatron_shards_and_saves, 300)),
        (vllm, Check("gpu-vllm", serving.vllm_generates, 900, "needed")),
        (bitsandbytes, Check("gpu-bitsandbytes", kernels.bitsandbytes_quantises_on_gpu, 180, "needed")),
        (liger, Check("gpu-liger", kernels.liger_matches_torch_on_gpu, 180, "needed")),
        (engine, Check("gpu-transformer-engine", megatron.transformer_engine_computes, 300, "needed")),
        (core and engine, Check("gpu-megatron", megatron.megatron_trains, 300, "needed")),
    ]


def select(
    manifest: Manifest, only: Sequence[str] = (), require_gpu: bool = False, from_outside: bool = False
) -> list[Check]:
    """The checks to run in the image. If a GPU is required, one that needs a GPU is always among them."""
    checks = checks_for(manifest)
    names = [LABELS_CHECK] * from_outside + [check.name for check in checks]
    for name in only:
        if name not in names:
            guess = "".join(f" Did you mean {close}?" for close in get_close_matches(name, names, 1))
            raise UnknownCheck(f"This image has no check named {name!r}.{guess}\nIt has: {', '.join(names)}.")
    chosen = set(only or names)
    needing = [check.name for check in checks if check.device == "needed"]
    if require_gpu and chosen.isdisjoint(needing):
        chosen.update(needing[:1])
    return [check for check in checks if check.name in chosen]
