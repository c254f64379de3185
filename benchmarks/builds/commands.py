"""The commands that need no engine, on 500 cells, with start-up included."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from itertools import combinations, islice, product

ROUNDS = 5
GPUS = ("t4", "a100", "a10", "l40s", "h100", "b200")
CELLS, STACKS = 500, 25


def write_matrix(folder):
    """Teams' stacks on two releases of torch and ten lists of GPUs, each cell written out."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "stacks").mkdir(parents=True)
    entries = [
        {"cuda": "13.0.2", "torch": torch, "deepspeed": "0.20.4", "gpus": gpus}
        for gpus, torch in islice(product(combinations(GPUS, 2), ("2.14.1", "2.11.0")), CELLS // STACKS)
    ]
    lines = ["stacks:"]
    for number in range(STACKS):
        (folder / f"stacks/team{number}.yaml").write_text(f"extends: llm-train\nenv: {{TEAM: t{number}}}\n")
        lines += [f"  team{number}:", *(f"    - {json.dumps(entry)}" for entry in entries)]
    (folder / "matrix.yaml").write_text("\n".join(lines) + "\n")


def measure(folder, *arguments):
    """Seconds, and the most memory in bytes."""
    started = time.monotonic()
    command = [sys.executable, "-m", "imagebuilder", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.monotonic() - started, usage.ru_maxrss * 1024


def commands(bed, figures):
    folder = bed.folder / "many"
    write_matrix(folder)
    figures["lock"], figures["lock memory"] = measure(folder, "lock")
    for name in ("--help", "list", "check", "render"):
        rounds = []
        for number in range(ROUNDS):
            os.sync()
            flags = ["--all", "--locked", f"--out=out{number}"] if name == "render" else []
            rounds.append(measure(folder, name, *flags))
        figures[name], figures[f"{name} memory"] = map(statistics.median, zip(*rounds, strict=True))
    assert len(list((folder / "out0").iterdir())) == CELLS
    shutil.rmtree(folder)
