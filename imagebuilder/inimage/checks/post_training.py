"""A few steps of TRL's DPO and GRPO on a tiny random model, which has to learn what they reward."""

import os
from typing import Any

from imagebuilder.inimage.checks.outcome import Failed, Skipped
from imagebuilder.inimage.checks.trainer import tiny_llama
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.inimage.packages import numbers

WORDS = ("<pad>", "<end>", "say", "yes", "no", "maybe")
PROMPT = "say"
STEPS = 12
SETTINGS = {
    "output_dir": "run",
    "max_steps": STEPS,
    "learning_rate": 0.02,
    "use_cpu": True,
    "bf16": False,
    "gradient_checkpointing": False,
    "save_strategy": "no",
    "report_to": [],
    "disable_tqdm": True,
}


def dpo_learns_a_preference(manifest: Manifest) -> str:
    _require_own_trainers(manifest)
    _stay_offline()
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    pairs = Dataset.from_list([{"prompt": PROMPT, "chosen": " yes", "rejected": " no"}] * STEPS)
    trainer = DPOTrainer(
        model=_model(),
        ref_model=_model(),
        args=DPOConfig(**SETTINGS, per_device_train_batch_size=1),
        train_dataset=pairs,
        processing_class=_tokenizer(),
    )
    return _train("DPO", trainer)


def grpo_learns_from_rewards(manifest: Manifest) -> str:
    """GRPOTrainer also imports what it needs of vLLM, so a release that TRL cannot drive fails here."""
    _require_own_trainers(manifest)
    _stay_offline()
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    def says_yes(completions: list[str], **_: Any) -> list[float]:
        return [float(text.split()[:1] == ["yes"]) for text in completions]

    group = {"per_device_train_batch_size": 32, "num_generations": 32, "max_completion_length": 2}
    trainer = GRPOTrainer(
        model=_model(),
        reward_funcs=says_yes,
        args=GRPOConfig(**SETTINGS, **group, beta=0.0),
        train_dataset=Dataset.from_list([{"prompt": PROMPT}] * STEPS),
        processing_class=_tokenizer(),
    )
    return _train("GRPO", trainer)


def _require_own_trainers(manifest: Manifest) -> None:
    """Projects that allow this pair replace the constructors. An older transformers would break ZeRO."""
    trl, transformers = (manifest.wheels.get(name, "") for name in ("trl", "transformers"))
    if numbers(trl) < (0, 27, 2) and numbers(transformers) >= (5, 1):
        raise Skipped(
            f"TRL {trl}'s own trainers do not start under transformers {transformers}. "
            "If your code does not replace their constructors, ask for trl>=0.27.2 or transformers<5.1"
        )


def _stay_offline() -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")


def _train(method: str, trainer: Any) -> str:
    before = _chance_of_yes(trainer.model)
    trainer.train()
    after = _chance_of_yes(trainer.model)
    moved = f"{STEPS} steps of {method} took the chance of the wanted answer from {before:.2f} to {after:.2f}"
    if not after > 2 * before:
        raise Failed(f"the model did not learn: {moved}")
    return moved


def _chance_of_yes(model: Any) -> float:
    import torch

    logits = model(torch.tensor([[WORDS.index(PROMPT)]])).logits
    return float(logits.detach()[0, -1].softmax(-1)[WORDS.index("yes")])


def _model() -> Any:
    return tiny_llama(vocab_size=len(WORDS), pad_token_id=0, bos_token_id=None, eos_token_id=1)


def _tokenizer() -> Any:
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words,
        pad_token="<pad>",
        eos_token="<end>",
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )
