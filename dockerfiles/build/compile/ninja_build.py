"""Runs a package's compilers from one ninja file, sized to the machine, and stores each result at once."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from precompiled import FEWEST_USERS
from sources import is_nvcc, output_of, source_of
from store import restore, then_store
from ways import OBJECTS, Way


@dataclass(frozen=True)
class Step:
    output: str
    script: str
    inputs: list[str] = field(default_factory=list)


def jobs_and_threads(gigabytes_each: float) -> tuple[int, int]:
    """One job a core. Spare memory lets nvcc work on several GPUs at once, which shortens its long files."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in (Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")):
        if limit.exists() and limit.read_text().strip() != "max":
            memory = min(memory, int(limit.read_text()))
    cores, compilers = len(os.sched_getaffinity(0)), max(1, int(memory / 2**30 / gigabytes_each))
    jobs = min(cores, compilers)
    return jobs, min(cores, compilers // jobs)


def longest_first(command: list[str]) -> tuple[bool, bool, int]:
    """ninja starts steps in the file's order, and a long one that starts last leaves cores idle."""
    return not is_nvcc(command), "/opt/cutlass" not in str(command), -source_of(command).stat().st_size


def with_nvcc_flags(command: list[str], threads: int) -> list[str]:
    if not is_nvcc(command):
        return command
    # Temporary files are otherwise named after nvcc's process id, which ends up in the object.
    own = [word for word in command if not word.startswith("--threads=")]
    return [*own, f"--threads={threads}", "--objdir-as-tempdir"]


def compile_steps(ways: list[Way], threads: int, folder: Path) -> list[Step]:
    users = Counter(way.header for way in ways)
    first, steps = {}, []
    for way in ways:
        plain, quick, inputs = with_nvcc_flags(way.plain, threads), with_nvcc_flags(way.quick, threads), []
        if way.header and users[way.header] >= FEWEST_USERS:
            precompile = way.header.command(file := folder / way.header.name)
            quick, inputs = [*quick, "-Winvalid-pch", "-include", str(file)], [output_of(precompile)]
            first[file] = Step(inputs[0], f"{shlex.join(precompile)} 2>/dev/null || true")
        script = shlex.join(quick)
        if quick != plain:
            script += f" >/dev/null 2>&1 || {{ echo 'with all of torch'; {shlex.join(plain)}; }}"
        steps.append(Step(way.output, then_store(script, way.output, Path(way.output).name), inputs))
    return [*first.values(), *steps]


def ninja_file(steps: list[Step]) -> str:
    lines = [f"builddir = {OBJECTS}", "rule run", "  command = $script", "  description = $name"]
    for step in steps:
        lines += [
            f"build {step.output}: run {' '.join(step.inputs)}",
            f"  script = {step.script.replace('$', '$$')}",
            f"  name = {Path(step.output).name}",
        ]
    return "\n".join(lines) + "\n"


def run_ninja(ways: list[Way], links: dict[str, list[str]], job: dict[str, Any]) -> None:
    """`links` are by the names under which their modules are stored."""
    OBJECTS.mkdir(exist_ok=True)
    jobs, threads = jobs_and_threads(job["gigabytes_per_compiler"])
    missing = [way for way in ways if not restore(Path(way.output).name, Path(way.output))]
    steps = compile_steps(sorted(missing, key=lambda way: longest_first(way.plain)), threads, OBJECTS)
    for name, link in links.items():
        objects = [word for word in link if word.startswith(str(OBJECTS))]
        steps.append(Step(output_of(link), then_store(shlex.join(link), output_of(link), name), objects))

    (OBJECTS / "build.ninja").write_text(ninja_file(steps))
    # Compilers touch much fresh memory, which huge pages make cheaper.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    if subprocess.call(["/usr/bin/ninja", "-f", str(OBJECTS / "build.ninja"), f"-j{jobs}"], env=environment):
        sys.exit(f"error: compiling {job['name']} failed")
    print_times(OBJECTS / ".ninja_log")
    shutil.rmtree(OBJECTS)


def print_times(log: Path) -> None:
    rows = [line.split("\t") for line in log.read_text().splitlines()[1:]]
    for start, end, _, output, _ in sorted(rows, key=lambda row: int(row[0]) - int(row[1])):
        print(f"took {(int(end) - int(start)) / 1000:.1f} s: {Path(output).name}", flush=True)
