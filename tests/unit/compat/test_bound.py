"""Packages that are bound to a release of torch, Triton or CUDA, and names that mislead."""

import pytest

from imagebuilder.compat.limits import clashes
from tests.unit.compat.test_rules import suggested


@pytest.mark.parametrize(
    ("cell", "wanted", "reason", "way_out"),
    [
        (
            "--cuda 13.0.2 --torch 2.14.1",
            "vllm>=0.10,<0.37",
            "It fits torch 2.14.0, 2.13.0",
            "--torch 2.14.0",
        ),
        ("--cuda 13.2.1 --torch 2.16.0", "vllm<0.37", "needs torch==2.14.0", "--torch 2.14.0"),
        ("--torch 2.5.1", "vllm==0.10.0", "needs torch==2.7.1, not 2.5.1", "--torch 2.7.1"),
        ("--torch 2.7.1 --python 3.13", "vllm==0.10.0", "3.12, not 3.13", "--python 3.12"),
        ("--cuda 12.8.1 --torch 2.11.0", "vllm", "built for CUDA 13, not 12", "--cuda 13.0"),
        ("--cuda 13.0.2 --torch 2.9.1", "sglang==0.5.9", "built for CUDA 12, not 13", "--cuda 12."),
        ("--torch 2.9.1", "sgl-kernel==0.3.15", "needs torch==2.8.0", "--torch 2.8.0"),
        ("--torch 2.6.0", "xformers==0.0.28.post3", "needs torch==2.5.1", "--torch 2.5.1"),
        ("--torch 2.6.0", "bitsandbytes<0.45.1,>=0.44", "triton.ops", "--torch 2.5.1"),
        ("--cuda 13.0.2 --torch 2.11.0", "bitsandbytes==0.47.0", "CUDA 11 and 12, not 13", "--cuda 12."),
        ("--torch 2.1.2 --python 3.11", "liger-kernel", "needs triton>=2.3", "--torch 2."),
        (
            "--torch 2.8.0",
            "mamba-ssm==2.3.2.post1",
            "triton>=3.5.0, not torch's triton==3.4.0",
            "--torch 2.9.",
        ),
        ("--torch 2.8.0", "triton==3.3.0", "the cell's triton==3.4.0", "--torch 2.7.0"),
        ("--torch 2.9.1", "torchcodec==0.7.0", "compiled for an older torch", "--torch 2.8.0"),
        ("--torch 2.8.0", "fbgemm-gpu==1.5.0", "compiled for a newer torch", "--torch 2.10.0"),
        ("--torch 2.10.0", "torchaudio==2.11.0", "stable ABI", "--torch 2.11.0"),
        ("--torch 2.7.1", "transformer-engine[pytorch]==2.22.0", "needs torch>=2.8", "--torch 2.8.0"),
        ("--torch 2.2.2", "cupy-cuda12x==14.0.0", "not numpy<2", "--torch 2.3."),
        ("--cuda 13.0.2", "cupy-cuda12x", "built for CUDA 12, not 13", "--cuda 12.9"),
    ],
)
def test_a_package_that_cannot_fit_is_refused_with_a_cell_that_it_fits(check, cell, wanted, reason, way_out):
    answer = check(f"{cell} --pip {wanted}")
    (problem,) = answer["problems"]
    assert reason in f"{problem['message']} {problem['fix']}"
    assert way_out in suggested(answer)
    assert check(f"{suggested(answer)} --pip {wanted}")["ok"]


@pytest.mark.parametrize(
    ("flags", "release"),
    [
        ("--torch 2.8.0 --pip vllm", "vllm 0.11.0"),
        ("--torch 2.8.0 --pip VLLM<0.11", "vllm 0.10.2"),
        ("--torch 2.8.0 --pip torchcodec", "torchcodec 0.7.0"),
        ("--torch 2.5.1 --pip bitsandbytes==0.45.0", "bitsandbytes 0.45.0"),
        ("--torch 2.14.1 --pip torchvision==0.29.2", "torchvision 0.29.2"),
        ("--torch 2.14.1 --pip flash-attn-4<=4.0.0b43", "flash-attn-4 4.0.0b43"),
    ],
)
def test_one_that_fits_is_ok_and_its_release_is_named(check, flags, release):
    answer = check(flags)
    assert (answer["problems"], answer["unknown"]) == ([], [])
    assert any(note.startswith(f"{release} is the newest") for note in answer["cells"][0]["notes"])


@pytest.mark.parametrize(
    ("flags", "doubt"),
    [
        ("--torch 2.14.1 --pip vllm>=99", "Not judged: vllm"),
        ("--torch 2.14.1 --pip vllm==0.11.99", "Not judged: vllm"),
        ("--cuda 13.2.1 --torch 2.99 --pip vllm", "Not judged: vllm"),
        ("--torch 2.6.0 --pip sglang>=0.4", "Not judged: sglang"),
        ("--gaudi 1.22.0 --pip vllm", "Not judged: vllm"),
        ("--torch 2.8.0 --pip vllm[audio]", "Not judged: vllm"),
        ("--torch 2.8.0 --pip vllm --pip sglang", "Not judged: vllm, sglang"),
        ("--torch 2.8.0 --pip torchao", "Not judged: torchao"),
        ("--torch 2.16.0 --python 3.15 --pip megatron-core==0.21.0", "Not judged: megatron-core"),
        ("--torch 2.16.0 --pip unsloth<2026.11", "only sets no limit"),
    ],
)
def test_what_the_table_does_not_settle_is_unknown(check, flags, doubt):
    answer = check(flags)
    assert answer["ok"] and any(doubt in text for text in answer["unknown"])


def test_a_refusal_says_how_to_try_a_release_past_the_table(check):
    fix = check("--torch 2.2.2 --pip vllm>=0.10")["problems"][0]["fix"]
    later = fix.partition("ask for ")[2].split()[0]
    assert check(f"--torch 2.2.2 --pip {later}")["ok"]


@pytest.mark.parametrize(
    ("machines", "torch"), [("--gpu h100", "2.14.0"), ("--driver 570 --gpu h100", "2.10.0")]
)
def test_a_question_without_torch_gets_the_newest_that_fits(check, machines, torch):
    assert check(f"{machines} --pip vllm<0.37")["cells"][0]["torch"] == torch


@pytest.mark.parametrize(
    ("versions", "cap"),
    [
        ({"torch": "2.8.0+cu126", "torchcodec": "1.0.0"}, "torchcodec<0.8"),
        ({"torch": "2.10.0", "fbgemm-gpu": "1.9.0"}, "fbgemm-gpu<1.6"),
        ({"torch": "2.16.0", "torchcodec": "0.12.0"}, None),
        ({"torch": "2.9.1", "torchcodec": "0.9.1", "fbgemm-gpu": "1.4.0"}, None),
        ({"nvidia-cublas": "13.1.1.3", "transformer-engine-cu13": "2.22.0"}, "transformer-engine-cu13<2.13"),
        ({"torch": "2.16.0", "transformer-engine-torch": "2.22.0"}, "torch<2.16"),
        ({"torch": "2.16.0", "transformer-engine-torch": "2.20.2"}, None),
        ({"nvidia-cublas": "13.4.3.11", "transformer-engine-cu13": "2.22.0"}, None),
    ],
)
def test_a_lock_is_held_to_releases_that_work_together(versions, cap):
    assert next((clash.cap for clash in clashes(versions)), None) == cap
