"""A tiny Hugging Face Trainer run with DeepSpeed ZeRO and LoRA that trains, saves and resumes."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from imagebuilder.inimage.checks.collectives import local_group
from imagebuilder.inimage.checks.devices import require_gpus
from imagebuilder.inimage.checks.outcome import Failed, NoDevice
from imagebuilder.inimage.manifest import Manifest

STEPS = 6
SAVED_STEP = 3
TOLERANCE = 1e-4  # a hundredth of one step
ZERO = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_accumulation_steps": "auto",
    # The default buckets take gigabytes.
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 100_000, "allgather_bucket_size": 100_000},
}
TINY_LLAMA: dict[str, Any] = {
    "vocab_size": 32,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 32,
    "use_cache": False,
}


@dataclass(frozen=True)
class Run:
    losses: list[float]  # of the steps that this run took itself
    weights: Any
    device: str


def trains_and_resumes(manifest: Manifest) -> str:
    os.environ.update(local_group(1), RANK="0", LOCAL_RANK="0", HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    try:
        require_gpus(manifest)
        device = "cuda"
    except NoDevice:
        device = "cpu"
        _prepare_for_cpu()

    whole = _train(manifest, "whole", resume_from=None)
    if whole.device != device:
        raise Failed(f"the Trainer ran on {whole.device} instead of {device}")
    if not whole.losses[-1] < whole.losses[0]:
        raise Failed(f"the loss did not fall: {whole.losses}")
    checkpoint = Path("whole", f"checkpoint-{SAVED_STEP}")
    for pattern in ("adapter_model.*", "global_step*/*optim_states.pt"):
        if not any(checkpoint.glob(pattern)):
            raise Failed(f"the checkpoint holds no {pattern}")

    resumed = _train(manifest, "resumed", resume_from=str(checkpoint))
    import_module("torch.distributed").destroy_process_group()
    if len(resumed.losses) != STEPS - SAVED_STEP:
        raise Failed(f"the resumed run took {len(resumed.losses)} steps instead of {STEPS - SAVED_STEP}")
    error = (resumed.weights - whole.weights).abs().max().item()
    if not error < TOLERANCE:
        raise Failed(f"the resumed run's weights differ from the uninterrupted run's by {error:.2g}")
    return (
        f"ZeRO-2 with LoRA on {device}: loss {whole.losses[0]:.2f} to {whole.losses[-1]:.2f}; "
        f"resumed from step {SAVED_STEP} to the same weights"
    )


def _prepare_for_cpu() -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    # The cpu accelerator would compile a shared-memory all-reduce for a minute; without it, it uses gloo.
    vars(import_module("deepspeed.comm.torch"))["build_shm_op"] = lambda: None


def _train(manifest: Manifest, folder: str, resume_from: str | None) -> Run:
    import torch
    from transformers import Trainer, TrainingArguments

    arguments = TrainingArguments(
        output_dir=folder,
        deepspeed=ZERO,
        max_steps=STEPS,
        save_steps=SAVED_STEP,
        logging_steps=1,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        optim="adamw_torch",
        label_names=["labels"],
        report_to=[],
        disable_tqdm=True,
    )
    model = _tiny_model()
    trainer = Trainer(model=model, args=arguments, train_dataset=_samples(manifest))
    batches: list[None] = []
    model.register_forward_hook(lambda *_: batches.append(None))
    trainer.train(resume_from_checkpoint=resume_from)
    engine = trainer.model_wrapped
    if not hasattr(engine, "zero_optimization_stage") or engine.zero_optimization_stage() != 2:
        raise Failed(f"the Trainer did not use DeepSpeed ZeRO-2; its model is a {type(engine).__name__}")
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    weights = torch.cat([p.detach().flatten() for p in model.parameters() if p.requires_grad])
    return Run(losses[len(losses) - len(batches) :], weights.cpu(), weights.device.type)


def tiny_llama(**changes: Any) -> Any:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    return LlamaForCausalLM(LlamaConfig(**(TINY_LLAMA | changes)))


def _tiny_model() -> Any:
    from peft import LoraConfig, get_peft_model

    lora = LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=["q_proj", "v_proj"])
    return get_peft_model(tiny_llama(), lora)


def _samples(manifest: Manifest) -> Any:
    """All alike, so that the loss falls at once and the order of batches cannot matter."""
    tokens = list(range(3, 19))
    samples = [{"input_ids": tokens, "labels": tokens} for _ in range(4 * STEPS)]
    return import_module("datasets").Dataset.from_list(samples) if "datasets" in manifest.wheels else samples
