"""The commands that need no engine, on 500 cells, with start-up included."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from itertools import batched, combinations, cycle, islice, product

ROUNDS = 5
GPUS = ("t4", "a100", "a10", "l40s", "h100", "b200")
CELLS, CELLS_OF_A_STACK = 500, 20
# From a small parent: a child's peak memory starts at its parent's.
MEASURE = """import resource, subprocess, sys, time
started = time.monotonic()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print([time.monotonic() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024])"""


def write_matrix(folder, cells=CELLS):
    """Teams' stacks on two releases of torch and ten lists of GPUs, each cell written out."""
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "stacks").mkdir(parents=True)
    entries = [
        {"cuda": "13.0.2", "torch": torch, "deepspeed": "0.20.4", "gpus": gpus}
        for gpus, torch in islice(product(combinations(GPUS, 2), ("2.14.1", "2.11.0")), CELLS_OF_A_STACK)
    ]
    lines = ["stacks:"]
    for number, batch in enumerate(batched(islice(cycle(entries), cells), CELLS_OF_A_STACK, strict=False)):
        (folder / f"stacks/team{number}.yaml").write_text(f"extends: llm-train\nenv: {{TEAM: t{number}}}\n")
        lines += [f"  team{number}:", *(f"    - {json.dumps(entry)}" for entry in batch)]
    (folder / "matrix.yaml").write_text("\n".join(lines) + "\n")


def measure(folder, *arguments):
    """Seconds, and the memory of its largest process in bytes."""
    command = [sys.executable, "-S", "-c", MEASURE, sys.executable, "-m", "imagebuilder", *arguments]
    return json.loads(subprocess.check_output(command, cwd=folder))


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
