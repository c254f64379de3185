"""The releases of torch and DeepSpeed that PyPI has."""

import re
from pathlib import Path

from imagebuilder.compat.versions import build_for, numbers
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from scripts.refresh.remote import File, index_files, metadata_of, open_wheel
from scripts.refresh.table import Row, Table

TORCH_WHEEL = re.compile(rf"torch-([\d.]+)-cp\d+-cp3(\d+t?)-manylinux\w*_{IMAGE_PLATFORM.machine}\.whl")


def wheel_facts(file: File) -> Row:
    """The build, cuDNN, NCCL and GPUs of a torch wheel, as far as it states them."""
    with open_wheel(file) as wheel:
        pins = re.findall(
            r"Requires-Dist: nvidia-(cudnn|nccl)-cu\d+ ?\(?==([\d.]+)", metadata_of(wheel).decode()
        )
        (cuda,) = re.findall(r"^cuda\b.*= '([\d.]+)'", wheel.read("torch/version.py").decode(), re.MULTILINE)
        # This string is what torch.cuda.get_arch_list() returns.
        lists = re.findall(
            rb"\0sm_\d+a?(?: (?:sm|compute)_\d+a?)+\0", wheel.read("torch/lib/libtorch_python.so")
        )
    found = {"build": build_for(cuda), **dict(pins)}
    if len(set(lists)) == 1:
        gpus = {f"{major}.{minor}" for major, minor in re.findall(r"sm_(\d+)(\d)", lists[0].decode())}
        found["gpus"] = " ".join(sorted(gpus, key=numbers))
    return found


def from_pypi(folder: Path, index: str) -> list[Table]:
    deepspeed, torch = Table(folder / "deepspeed.csv"), Table(folder / "torch.csv")
    known = {row["deepspeed"] for row in deepspeed.rows}
    for file in index_files(index, "deepspeed"):
        match = re.fullmatch(r"deepspeed-(\d+\.\d+\.\d+)\.tar\.gz", file["filename"])
        if match and deepspeed.covers(match[1]) and match[1] not in known:
            deepspeed.add("pypi", deepspeed=match[1])
            print(f"REVIEW ops.csv and limits.toml against DeepSpeed {match[1]}'s op_builder/")
    wheels: dict[str, dict[str, File]] = {}
    for file in index_files(index, "torch"):
        if (match := TORCH_WHEEL.fullmatch(file["filename"])) and torch.covers(match[1]):
            wheels.setdefault(match[1], {})[f"3.{match[2]}"] = file
    for version, by_python in wheels.items():
        pythons = sorted(by_python, key=lambda python: (numbers(python), python))
        row = next((row for row in torch.rows if (row["torch"], row["pypi"]) == (version, "yes")), None)
        if row is None:
            row = torch.add("pypi", torch=version, pypi="yes")
            torch.rows.append(row | {"pypi": "no"})  # its build stays "?": there may be others
            print(f"REVIEW torch {version}'s other builds, torchvision and torchaudio, and limits.toml")
        torch.settle(row, "pypi", python=" ".join(pythons))
        if any(row[column].endswith("?") for column in ("build", "gpus", "cudnn", "nccl")):
            torch.settle(row, "torch-wheel", **wheel_facts(by_python[pythons[0]]))
    return [deepspeed, torch]
