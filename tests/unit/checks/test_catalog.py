import pytest

from imagebuilder.inimage.checks.catalog import UnknownCheck, checks_for, select

EVERY_IMAGE = {"versions", "pip-check", "duplicates", "imports", "conda", "tools", "private-keys"}
TOOLKIT = EVERY_IMAGE | {"nvcc", "gpu-kernel"}
TORCH = TOOLKIT | {"cublas", "torch", "cudnn-nccl", "gloo-allreduce", "gpu-torch", "nccl-allreduce"}
DEEPSPEED = TORCH | {"deepspeed-import", "ds-report"}
HUGGING_FACE = dict.fromkeys(("transformers", "accelerate", "peft"), "1")
WITH_TORCH = {"cuda": "13.0", "torch": "2.14.1"}
WITH_DEEPSPEED = WITH_TORCH | {"deepspeed": "0.20.4"}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cuda": "13.0"}, TOOLKIT),
        (WITH_TORCH | {"wheels": HUGGING_FACE}, TORCH),
        (WITH_TORCH | {"extensions": ["flash-attn"]}, TORCH | {"extensions"}),
        (WITH_DEEPSPEED | {"ops": ["cpu_adam"]}, DEEPSPEED | {"ops", "cpu-adam"}),
        (WITH_DEEPSPEED | {"wheels": HUGGING_FACE}, DEEPSPEED | {"trainer"}),
        (WITH_TORCH | {"wheels": {"trl": "1.21.1", "vllm": "0.6.3"}}, TORCH | {"trl-dpo"}),
        (WITH_TORCH | {"wheels": {"trl": "0.9.6", "liger-kernel": "0.8.7"}}, TORCH | {"liger", "gpu-liger"}),
        (WITH_TORCH | {"wheels": {"megatron-core": "0.21.0"}}, TORCH | {"megatron"}),
        (
            {
                "gaudi": "1.22.0",
                "torch": "2.7.1",
                "deepspeed": "1.22.0",
                "wheels": HUGGING_FACE | {"trl": "1.0"},
            },
            EVERY_IMAGE | {"hl-smi", "ds-report", "hccl-allreduce"},
        ),
    ],
)
def test_only_checks_that_apply_are_listed(manifest, fields, expected):
    assert sorted(check.name for check in checks_for(manifest(**fields))) == sorted(expected)


def test_a_stacks_check_never_replaces_a_built_in_one(manifest):
    own = [{"name": name, "run": "true", "timeout": 5} for name in ("mine", "conda", "labels")]
    names = [check.name for check in checks_for(manifest(checks=own))]
    assert names[-3:] == ["mine", "stack-conda", "stack-labels"]
    assert "conda" in names


def test_a_misspelt_name_gets_a_suggestion(manifest):
    with pytest.raises(UnknownCheck, match="Did you mean pip-check"):
        select(manifest(), ["pip_check"])


def test_requiring_a_gpu_always_asks_for_one(manifest):
    chosen = select(manifest(cuda="13.0"), ["nvcc"], require_gpu=True)
    assert [check.name for check in chosen] == ["nvcc", "gpu-kernel"]


@pytest.mark.parametrize(("release", "device"), [("0.14.2", "needed"), ("0.14.3", "hidden")])
def test_cpu_adam_runs_on_a_gpu_only_where_it_has_to(manifest, release, device):
    checks = checks_for(manifest(**WITH_TORCH, deepspeed=release, ops=["cpu_adam"]))
    assert [check.device for check in checks if check.name == "cpu-adam"] == [device]
