"""Times `imagebuilder check`, start-up included. Run it on an idle machine: python benchmarks/check.py"""

import statistics
import subprocess
import sys
import tempfile
import time
from itertools import combinations, product
from pathlib import Path

ROUNDS = 9
TARGET_SECONDS, TARGET_SECONDS_FOR_500 = 0.5, 1.0
GPU_LISTS = list(combinations(("t4", "a100", "a10", "l40s", "h100"), 2))
PYTHONS, TORCHES = ("3.10", "3.11", "3.12", "3.13", "3.14"), ("2.9.0", "2.9.1", "2.10.0", "2.11.0", "2.12.0")
EVERYTHING_WRONG = (
    "--cuda 12.7 --torch 2.4.2 --deepspeed 0.20.0 --python 3.9 --os ubuntu21.04 "
    "--gpu v100 --gpu b200 --driver 470.1"
)


def write_500_cells(folder: Path) -> Path:
    lines = [
        f"    - {{cuda: [13.0.1, 13.0.2], python: {python}, torch: [{', '.join(TORCHES)}], "
        f"deepspeed: 0.20.4, gpus: [{', '.join(gpus)}]}}"
        for python, gpus in product(PYTHONS, GPU_LISTS)
    ]
    path = folder / "matrix.yaml"
    path.write_text("\n".join(["stacks:", "  llm-train:", *lines, ""]))
    return path


def median_seconds(arguments: list[str], status: int, cells: int | None) -> float:
    times = []
    for _ in range(ROUNDS):
        started = time.perf_counter()
        command = [sys.executable, "-m", "imagebuilder", "check", "--base", "nvidia", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        times.append(time.perf_counter() - started)
        assert done.returncode == status, done.stderr
        assert cells in (None, done.stdout.count("llm-train-"))
    return statistics.median(times)


if __name__ == "__main__":
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        many = ["--matrix", str(write_500_cells(Path(folder)))]
        for name, (arguments, status, cells, target) in {
            "the built-in matrix": ([], 0, None, TARGET_SECONDS),
            "one combination": (["--cuda", "12.4.1", "--torch", "2.5.1"], 0, None, TARGET_SECONDS),
            "a refusal with many reasons": (EVERYTHING_WRONG.split(), 1, None, TARGET_SECONDS),
            "a package that needs another torch": (["--pip", "vllm>=0.10"], 1, None, TARGET_SECONDS),
            "the torch for a package": (
                ["--driver", "570", "--gpu", "h100", "--pip", "vllm"],
                0,
                None,
                TARGET_SECONDS,
            ),
            "500 cells": (many, 0, 500, TARGET_SECONDS_FOR_500),
        }.items():
            seconds = median_seconds(arguments, status, cells)
            missed |= seconds > target
            print(f"{name:36}{seconds:6.3f} s (target {target} s)")
    sys.exit(missed)
