"""An sbatch script that runs a job under Apptainer or Pyxis."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from imagebuilder.cluster.flags import GAUDI_ENVIRONMENT
from imagebuilder.cluster.job.request import ENTRYPOINT, Job, JobFile
from imagebuilder.cluster.mounts import WORKSPACE, Mount, with_workspace_and_keys
from imagebuilder.cluster.names import default_file, is_local_name
from imagebuilder.errors import BadInput
from imagebuilder.inimage.entrypoint.settings import PORT_VARIABLE
from imagebuilder.keys import require_keys
from imagebuilder.registry.reference import DOCKER_HUB, Reference

FILE_KINDS = {"apptainer": "sif", "pyxis": "sqsh"}
SCRIPT = """#!/bin/bash
{directives}
set -euo pipefail
hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | paste -sd,)
# Three ports of this job's own, below those that the kernel hands out.
port=$((20000 + SLURM_JOB_ID % 4000 * 3))
# A login shell's modules would name programs and packages that are not the image's.
unset PYTHONHOME PYTHONPATH CC CXX CONDA_PREFIX LD_PRELOAD
{prepare}
on_each_node=(
  srun --kill-on-bad-exit=1 --propagate=NONE --cpu-bind=none{cpus}
  {container}
  env {port_variable}=$((port + 2)){env}
)

"${{on_each_node[@]}}" {doctor}
"${{on_each_node[@]}}" {entrypoint} ml-job --hosts="$hosts" --port="$port" {options} \\
  -- {command}
"""


def slurm_file(job: Job, runtime: str | None) -> JobFile:
    if job.keys:
        require_keys(job.keys)
    runtime = _runtime_for(job.image, runtime)
    notes, kind = [], FILE_KINDS[runtime]
    if is_local_name(job.image) and not job.image.endswith(f".{kind}"):
        file = default_file(job.image, kind)
        notes.append(f"The job runs {file}. Make it with: imagebuilder export {job.image} --format {kind}")
        job = replace(job, image=str(file))
    file_or_name = (
        Path(job.image).absolute() if job.image.endswith(f".{kind}") else Reference.parse(job.image)
    )
    mounts = with_workspace_and_keys(job.mounts, job.keys)
    if isinstance(file_or_name, Path):
        complaint = _quote(f"error: {file_or_name} is missing. `imagebuilder export` makes it.")
        prepare = f"[[ -f {_quote(str(file_or_name))} ]] || {{ echo {complaint} >&2; exit 3; }}\n"
    elif runtime == "apptainer":
        prepare = f"apptainer exec docker://{file_or_name} true  # converts it once, for all nodes\n"
    else:
        prepare = ""
    container = (_apptainer if runtime == "apptainer" else _pyxis)(job, file_or_name, mounts)
    text = SCRIPT.format(
        directives="\n".join(f"#SBATCH {directive}" for directive in _directives(job)),
        prepare=prepare,
        cpus=f" --cpus-per-task={job.cpus_per_node}" if job.cpus_per_node else "",
        container="\n  ".join(map(_join, container)),
        port_variable=PORT_VARIABLE,
        env="".join(f" {_quote(entry)}" for entry in (*(GAUDI_ENVIRONMENT * job.is_gaudi), *job.env)),
        doctor=_join(job.doctor),
        entrypoint=ENTRYPOINT,
        options=_join(job.launch_options),
        command=_join(job.command),
    )
    return JobFile(text, tuple(notes))


def _quote(word: str) -> str:
    """On one line, since sbatch looks at the lines of a script without knowing its quotes."""
    return shlex.quote(word).replace("\n", r"'$'\n''").replace("\r", r"'$'\r''")


def _join(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def _runtime_for(image: str, chosen: str | None) -> str:
    fitting = next((runtime for runtime, kind in FILE_KINDS.items() if image.endswith(f".{kind}")), None)
    if chosen and fitting and chosen != fitting:
        raise BadInput(f"{image} is a file for {fitting}.", f"Leave out --runtime {chosen}.")
    return chosen or fitting or "apptainer"


def _directives(job: Job) -> list[str]:
    return [
        f"--job-name={job.name}",
        f"--output={job.name}-%j.log",
        f"--nodes={job.nodes}",
        "--ntasks-per-node=1",
        *([f"--gpus-per-node={job.gpus_per_node}"] if job.gpus_per_node and not job.is_gaudi else []),
        *([f"--cpus-per-task={job.cpus_per_node}"] if job.cpus_per_node else ["--exclusive", "--mem=0"]),
        "--propagate=NONE  # the nodes' own memlock limit, not the login shell's",
    ]


def _apptainer(job: Job, image: Path | Reference, mounts: list[Mount]) -> list[list[str]]:
    """It shares the host's /dev, and with that /dev/shm and the RDMA devices."""
    _refuse_in_paths(r"[\r\n]", mounts, "Apptainer")
    driver = ["--nv"] if job.gpus_per_node and not job.is_gaudi else []
    return [
        ["apptainer", "exec", *driver, "--no-eval", f"--pwd={WORKSPACE}"],
        *([mount.flag] for mount in mounts),
        [str(image) if isinstance(image, Path) else f"docker://{image}"],
    ]


def _pyxis(job: Job, image: Path | Reference, mounts: list[Mount]) -> list[list[str]]:
    # It splits its list at some of these, and writes each mount between double quotes in a shell script.
    _refuse_in_paths(r'[\s,:\\$`"]', mounts, "Pyxis")
    if isinstance(image, Reference):
        registry = "" if image.host == DOCKER_HUB else f"{image.host}#"
        name = f"{registry}{image.path}:{image.target}"
    else:
        name = str(image)
    pairs = [f"{m.source.absolute()}:{m.target}{':ro' * m.read_only}" for m in mounts]
    return [
        [f"--container-image={name}", f"--container-workdir={WORKSPACE}"],
        ["--no-container-remap-root", "--no-container-entrypoint"],
        [f"--container-mounts={','.join(pairs)}"],
    ]


def _refuse_in_paths(characters: str, mounts: list[Mount], runtime: str) -> None:
    for path in (str(path) for mount in mounts for path in (mount.source.absolute(), mount.target)):
        if found := re.search(characters, path):
            raise BadInput(
                f"{runtime} cannot mount {path!r}, which has {found[0]!r} in it.",
                "Rename it, or use a link with a plain name.",
            )
