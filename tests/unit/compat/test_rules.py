import json
from pathlib import Path

import pytest

CASES = json.loads((Path(__file__).parent / "combinations.json").read_text())


def suggested(answer):
    return answer["problems"][0]["fix"].rpartition(": ")[2]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["args"])
def test_known_combinations(check, case):
    answer = check(case["args"])
    assert answer["ok"] == (case["verdict"] == "accept")
    assert answer["unknown"] == []
    no_versions_help = "gb200" in case["args"]
    assert answer["ok"] or no_versions_help or check(suggested(answer))["ok"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--cuda 9.9", "older than any release"),
        ("--cuda 12.7", "There is no CUDA 12.7"),
        ("--cuda 12.2.1", "No nvidia/cuda tag"),
        ("--cuda 12.4.1 --os ubuntu24.04", "No nvidia/cuda tag"),
        ("--cuda 13.1.0 --cudnn 9", "No nvidia/cuda tag"),
        ("--cuda 12.3.2 --base slim", "conda-forge"),
        ("--cuda 12.4.1 --os debian13 --base slim", "gcc up to 13"),
        ("--cuda 12.4.1 --os rhel9 --base slim", "does not build on rhel9"),
        ("--cuda 12.8.1 --gpu b300", "cannot compile for B300"),
        ("--cuda 12.6.3 --gpu rtxpro6000", "cannot compile for RTX5090 (sm_120)"),
        ("--cuda 13.5 --gpu v100", "cannot compile for V100"),
        ("--cuda 12.4.1 --python 3.9", "too old"),
        ("--cuda 12.4.1 --torch 2.4.2", "There is no torch 2.4.2"),
        ("--cuda 13.0.2 --torch 2.8.0", "no build for CUDA 13"),
        ("--cuda 11.8 --torch 2.16.0", "no build for CUDA 11"),
        ("--cuda 12.8.1 --torch 2.8.0 --torch-build cu124", "no cu124 build"),
        ("--cuda 12.8.1 --torch 2.11.0 --torch-build cu130", "major versions differ"),
        ("--cuda 12.8.1 --torch 2.11.0 --torch-build cu128 --gpu v100", "no code for V100"),
        ("--cuda 12.8.1 --torch 2.7.1 --torch-build cu118 --gpu b200", "no code for B200"),
        ("--cuda 13.2.1 --torch 2.16.0 --python 3.10", "wheel for Python 3.10"),
        ("--cuda 12.6.3 --torch 2.12.1 --os ubuntu20.04", "c++20"),
        ("--cuda 11.8.0 --torch 2.3.1 --os ubuntu18.04", "gcc 9 or later"),
        ("--cuda 13.0.2 --driver 575.57", "needs driver 580"),
        ("--cuda 12.1.1 --driver 525.60.11", "needs driver 525.60.13"),
        ("--cuda 12.8.1 --driver 545.23", "NVIDIA_REQUIRE_CUDA"),
        ("--cuda 12.8.1 --driver 535.104 --gpu b200", "does not know B200"),
        ("--cuda 12.8.1 --torch 2.8.0 --deepspeed 0.20.0", "There is no DeepSpeed"),
        ("--cuda 12.8.1 --torch 2.8.0 --deepspeed 0.16.3 --gpu b200", "two-digit"),
        ("--cuda 13.0.2 --torch 2.12.0 --deepspeed 0.19.4", "needs C++20"),
        ("--cuda 13.0.2 --torch 2.14.1 --deepspeed 0.19.6", "kernels as C++17"),
        ("--cuda 12.4.1 --torch 2.3.1 --deepspeed 0.14.2 --gpu v100 --gpu a100", "bf16"),
        ("--cuda 12.1.1 --torch 2.3.1 --deepspeed 0.20.4 --gpu t4 --gpu a100", "bf16"),
        ("--cuda 12.4.1 --torch 2.3.1 --deepspeed 0.14.2 --pip NumPy>=2", "numpy<2"),
        ("--cuda 12.4.1 --torch 2.5.1 --deepspeed 0.15.0 --pip pydantic==1.10.*", "pydantic>=2"),
        ("--cuda 12.4.1 --torch 2.5.1 --pip torch>=2.6", "torch>=2.6 conflicts with the cell's torch==2.5.1"),
        ("--cuda 12.4.1 --torch 2.5.1 --pip torchvision==0.19.0", "needs torch==2.4.0"),
        ("--cuda 12.4.1 --torch 2.5.1 --pip nvidia-nccl-cu12>2.22", "2.21.5"),
        ("--cuda 12.1.1 --torch 2.3.1 --pip transformers>=5.2", "transformers<5.1"),
        ("--gaudi 1.13.0", "older than any release"),
        ("--gaudi 1.14.0 --os ubuntu24.04", "no ubuntu24.04 image"),
        ("--gaudi 1.22.0 --os ubuntu22.04 --python 3.12", "python 3.10"),
        ("--gaudi 1.21.0 --deepspeed 0.20.4", "deepspeed 0.16.1"),
        ("--gaudi 1.22.0 --gpu h100", "for NVIDIA GPUs"),
        ("--gaudi 1.22.0 --cuda 12.4", "for NVIDIA GPUs"),
    ],
)
def test_a_refusal_names_its_reason_and_a_way_out(check, flags, reason):
    answer = check(flags)
    assert any(reason in problem["message"] for problem in answer["problems"])
    assert check(suggested(answer) + " --base slim" * ("slim" in flags))["ok"]


@pytest.mark.parametrize(
    "flags",
    [
        "--cuda 12.8.1 --driver 535.104",
        "--cuda 12.8.1 --driver 545.23 --base slim",
        "--cuda 12.1.1 --driver 525",
        "--cuda 12.4.0 --cudnn 8 --base slim",
        "--cuda 12.4.1 --torch 2.5.1 --gpu rtx4090",
        "--cuda 12.4.1 --torch 2.3.1 --deepspeed 0.14.2 --gpu v100",
        "--cuda 12.2.2 --torch 2.3.1 --deepspeed 0.20.4 --gpu v100 --gpu a100",
        "--cuda 12.4.1 --torch 2.5.1 --pip torch==2.5.1+cu124 --pip torch~=2.4",
        "--cuda 12.4.1 --torch 2.5.1 --python 3.12 --pip torch<2;python_version<'3.12'",
        "--gpu h100 --driver 535.104",
        "--cuda 12.8.1 --torch 2.7.1 --gpu rtx5090d --gpu rtx-pro-2000 --gpu RTX_6000_Pro --gpu rtx6000d",
        "--cuda 13.2.1 --torch 2.16.0 --deepspeed 0.20.4 --python 3.15 --gpu b300 --gpu rtxpro6000",
        "--gaudi 1.22.0 --base slim --driver 470",
    ],
)
def test_what_works_is_accepted(check, flags):
    answer = check(flags)
    assert (answer["problems"], answer["unknown"]) == ([], [])


@pytest.mark.parametrize(
    ("flags", "doubt"),
    [
        ("--cuda 19.0", "CUDA 19.0.0 is newer"),
        ("--cuda 13.0.2 --torch 2.99", "torch 2.99.0 is newer"),
        ("--cuda 13.0.2 --torch 2.14.1 --deepspeed 0.99.0", "DeepSpeed 0.99.0 is newer"),
        ("--cuda 13.0.2 --python 3.99", "Python 3.99 is newer"),
        ("--cuda 13.0.2 --os debian99 --base slim", "debian99 is newer"),
        ("--cuda 13.0.2 --torch 2.15.0", "torch 2.15.0+cu130 exists"),
        ("--cuda 12.9.1 --torch 2.11.0 --gpu v100", "has code for are unverified"),
        ("--cuda 13.2.1 --driver 580.95", "starts on a driver older than 595"),
        ("--cuda 13.0.2 --torch 2.9.1 --gpu b300", "Triton cannot compile for the B300"),
        ("--cuda 12.9.1 --torch 2.10.0 --torch-build cu128 --gpu b300", "NVRTC 12.8"),
        ("--gaudi 1.99", "Gaudi 1.99.0 is newer"),
        ("--gaudi 1.21.2", "1.21.2/ubuntu22.04"),
        ("--gaudi 1.14.0 --pip optimum-habana==1.14.0", "goes with optimum-habana 1.10.4"),
    ],
)
def test_what_the_tables_cannot_vouch_for_may_be_tried(check, flags, doubt):
    answer = check(flags)
    assert answer["ok"]
    assert any(doubt in text for text in answer["unknown"])


@pytest.mark.parametrize(
    ("flags", "field", "value"),
    [
        ("--cuda 12.4", "vendor_image", "nvidia/cuda:12.4.1-cudnn-devel-ubuntu22.04"),
        ("--cuda 12.3 --base slim", "vendor_image", "nvidia/cuda:12.3.2-cudnn9-devel-ubuntu22.04"),
        ("--cuda 12.1", "vendor_image", "nvidia/cuda:12.1.1-cudnn8-devel-ubuntu22.04"),
        ("--cuda 12.4.0", "vendor_image", "nvidia/cuda:12.4.0-devel-ubuntu22.04"),
        ("--cuda 12.4.1 --torch 2.4.1", "torch_source", "pytorch-cu124"),
        ("--cuda 12.4.1 --torch 2.3.1", "torch_source", "pypi"),
        ("--cuda 12.8.1 --torch 2.11.0 --gpu v100", "torch_build", "cu126"),
        ("--torch 2.11.0 --gpu v100", "cuda", "12.6.3"),
        ("--torch 2.16.0", "torch_nccl", "2.32.3"),
        ("--torch 2.5", "torchvision", "0.20.1"),
        ("--torch 2.1.2", "python", "3.11"),
        ("--deepspeed 0.14.2", "torch", "2.3.1"),
        ("--cuda 12.8.1 --torch 2.8.0", "gpus", ["8.0", "9.0", "10.0"]),
        ("--cuda 12.8.1 --torch 2.8.0 --deepspeed 0.16.3", "gpus", ["8.0", "9.0"]),
        ("--cuda 12.4.1 --torch 2.3.1 --deepspeed 0.14.2", "skip_deepspeed_cuda_check", True),
        ("--cuda 12.3.2 --torch 2.3.1 --deepspeed 0.14.2", "skip_deepspeed_cuda_check", False),
        ("--cuda 13.1.1 --torch 2.11.0 --deepspeed 0.19.5", "skip_deepspeed_cuda_check", True),
        ("--cuda 13.1.1 --torch 2.11.0 --deepspeed 0.20.4", "skip_deepspeed_cuda_check", False),
        ("--gaudi 1.14.0", "optimum_habana", "1.10.4"),
        ("--gaudi 1.24.1", "deepspeed_ref", "1.23.0"),
        ("--gaudi 1.22.0 --python 3.10", "os", "ubuntu22.04"),
    ],
)
def test_derives(check, flags, field, value):
    (cell,) = check(flags)["cells"]
    assert (cell | cell["derived"])[field] == value


@pytest.mark.parametrize(
    ("flags", "pin", "expected"),
    [
        ("--torch 2.3.1 --deepspeed 0.14.3", "numpy<2", True),
        ("--torch 2.3.1 --deepspeed 0.14.4", "numpy<2", False),
        ("--torch 2.2.2", "numpy<2", True),
        ("--torch 2.5.1 --pip transformers", "transformers<4.51", True),
        ("--torch 2.5.1 --pip transformers>=4.55", "transformers<4.51", False),
        ("--torch 2.6.0 --pip transformers", "transformers<4.51", False),
    ],
)
def test_pins(check, flags, pin, expected):
    answer = check(flags)
    assert answer["ok"]
    assert (pin in answer["cells"][0]["derived"]["pins"]) == expected


def test_every_reason_is_given(check):
    answer = check("--cuda 13.0.2 --cudnn 8 --torch 2.9.1 --deepspeed 0.14.2 --gpu v100 --driver 535")
    text = " ".join(problem["message"] for problem in answer["problems"])
    for reason in ("tag", "cannot compile", "needs driver", "no code for", "fails to import"):
        assert reason in text


def test_the_nearest_combination_changes_only_what_it_must(check):
    answer = check("--cuda 12.4.1 --os ubuntu22.04 --python 3.10 --torch 2.4.0 --deepspeed 0.14.0 --gpu a100")
    assert suggested(answer) == (
        "--cuda 12.4.1 --cudnn 9 --os ubuntu22.04 --python 3.10 --torch 2.4.0 --torch-build cu124 "
        "--deepspeed 0.14.4 --gpu 8.0"
    )


def test_hardware_is_changed_only_when_no_versions_serve_it(check):
    assert suggested(check("--cuda 13.0.2 --gpu v100 --driver 535")).endswith("--gpu 7.0 --driver 535")
    assert "No versions serve this list" in check("--cuda 12.8.1 --gpu k80 --gpu b200")["problems"][0]["fix"]


def test_check_refuses_what_breaks_a_cap_of_gaudis_own_packages(check):
    (problem,) = check("--gaudi 1.21.0 --pip numpy>=2")["problems"]
    assert "the cell's numpy<2: the vendor's habana-gpu-migration requires it" in problem["message"]
    assert "--gaudi 1.22" in problem["fix"]
    assert check("--gaudi 1.22.0 --pip numpy>=2")["ok"]
