"""The commands that need no engine, with start-up included."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from itertools import batched, combinations, cycle, islice, product
from pathlib import Path

from benchmarks.builds.clock import timed
from benchmarks.builds.subject import write_design
from imagebuilder.paths import BUILT_IN

RELEASE = "2600a96"  # 0.1.0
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


def commands(bed, _):
    folder, figures = bed.folder / "many", {}
    write_matrix(folder)
    measure(folder, "lock")
    for name in ("--help", "list", "check", "render"):
        rounds = []
        for number in range(ROUNDS):
            os.sync()
            flags = ["--all", "--locked", f"--out=out{number}"] if name == "render" else []
            rounds.append(measure(folder, name, *flags))
        seconds, memory = map(statistics.median, zip(*rounds, strict=True))
        figures[name] = {"seconds": seconds, "memory": memory}
    assert len(list((folder / "out0").iterdir())) == CELLS
    shutil.rmtree(folder)
    return figures


def lock(bed, suite):
    """A new stack's cells, by the last release and by this checkout, each with empty caches of its own."""
    figures, design = {}, suite.designs["to lock"]
    with tempfile.TemporaryDirectory(dir=bed.folder) as scratch:
        release = Path(scratch, "checkout")
        subprocess.run(["git", "archive", f"--output={release}.tar", RELEASE], cwd=BUILT_IN, check=True)
        shutil.unpack_archive(f"{release}.tar", release)
        for name, checkout in (("release", release), ("ours", BUILT_IN)):
            folder = write_design(Path(scratch, name), design).parent
            variables = {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": str(folder / "cache")}
            subprocess.run([sys.executable, "-m", "compileall", "-q", checkout / "imagebuilder"], check=True)
            with timed(bed.folder) as figures[name]:
                bed.imagebuilder(f"lock {name}", "lock", cwd=folder, env=os.environ | variables)
            assert len(list(folder.glob("locks/*"))) == len(design)
    return figures


WITHOUT_ENGINE = {"commands": commands, "lock": lock}
