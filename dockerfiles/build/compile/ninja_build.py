"""Runs a package's compilers from one ninja file, sized to the machine, and stores each result at once."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lean_headers import LeanHeaders
from precompiled import plan_headers
from sources import output_of, own_text, source_of
from store import restore, then_store

OBJECTS = Path("/tmp/objects")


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


def is_nvcc(command: list[str]) -> bool:
    return Path(command[0]).name == "nvcc"


def longest_first(command: list[str]) -> tuple[bool, bool, int]:
    """ninja starts steps in the file's order, and a long one that starts last leaves cores idle."""
    return not is_nvcc(command), "/opt/cutlass" not in str(command), -source_of(command).stat().st_size


def with_nvcc_flags(command: list[str], threads: int) -> list[str]:
    if not is_nvcc(command):
        return command
    # Temporary files are otherwise named after nvcc's process id, which ends up in the object.
    own = [word for word in command if not word.startswith("--threads=")]
    return [*own, f"--threads={threads}", "--objdir-as-tempdir"]


def compile_steps(compiles: list[list[str]], lean: list[list[str]]) -> list[Step]:
    """Each source is tried with its lean flags first, and as its package wrote it if that fails."""
    quick = [[command[0], *flags, *command[1:]] for command, flags in zip(compiles, lean, strict=True)]
    headers = {output_of(command): header for command, header in plan_headers(quick, OBJECTS)}
    first, steps = {}, []
    for plain, command in zip(compiles, quick, strict=True):
        output, inputs = output_of(command), []
        if header := headers.get(output):
            command, inputs = [*command, *header.flags], [output_of(header.command)]
            first[inputs[0]] = Step(inputs[0], f"{shlex.join(header.command)} 2>/dev/null || true")
        script = shlex.join(command)
        if command != plain:
            script += f" >/dev/null 2>&1 || {{ echo 'with all of torch'; {shlex.join(plain)}; }}"
        steps.append(Step(output, then_store(script, output, Path(output).name), inputs))
    return [*first.values(), *steps]


def ninja_file(steps: list[Step]) -> str:
    lines = ["rule run", "  command = $script", "  description = $name"]
    for step in steps:
        lines += [
            f"build {step.output}: run {' '.join(step.inputs)}",
            f"  script = {step.script.replace('$', '$$')}",
            f"  name = {Path(step.output).name}",
        ]
    return "\n".join(lines) + "\n"


def run_ninja(compiles: list[list[str]], links: dict[str, list[str]], job: dict[str, Any]) -> None:
    """`links` are by the names under which their modules are stored."""
    OBJECTS.mkdir(exist_ok=True)
    jobs, threads = jobs_and_threads(job["gigabytes_per_compiler"])
    missing = []
    for command in sorted(compiles, key=longest_first):
        if not restore(Path(output_of(command)).name, Path(output_of(command))):
            missing.append(with_nvcc_flags(command, threads))

    lean: list[list[str]] = [[] for _ in missing]
    if job["name"] == "deepspeed":  # the benchmark compares its code with a plain build's
        texts = [own_text(command) for command in missing]
        headers = LeanHeaders(Path(sysconfig.get_path("purelib"), "torch/include"), OBJECTS, texts)
        lean = [headers.flags(text) for text in texts]
    steps = compile_steps(missing, lean)
    for name, link in links.items():
        objects = [word for word in link if word.startswith(str(OBJECTS))]
        steps.append(Step(output_of(link), then_store(shlex.join(link), output_of(link), name), objects))

    (OBJECTS / "build.ninja").write_text(ninja_file(steps))
    # Compilers touch much fresh memory, which huge pages make cheaper.
    environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    if subprocess.call(["/usr/bin/ninja", "-f", str(OBJECTS / "build.ninja"), f"-j{jobs}"], env=environment):
        sys.exit(f"error: compiling {job['name']} failed")
    print_times(Path(".ninja_log"))
    shutil.rmtree(OBJECTS)


def print_times(log: Path) -> None:
    rows = [line.split("\t") for line in log.read_text().splitlines()[1:]]
    for start, end, _, output, _ in sorted(rows, key=lambda row: int(row[0]) - int(row[1])):
        print(f"took {(int(end) - int(start)) / 1000:.1f} s: {Path(output).name}", flush=True)
