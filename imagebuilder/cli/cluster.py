"""The commands that write files for a cluster's scheduler."""

import os
from pathlib import Path
from typing import Any

import click

from imagebuilder.cli.options import FILE, PATH, engine_option
from imagebuilder.cli.output import say
from imagebuilder.cluster.start_files import FILE_KINDS, default_file
from imagebuilder.spec.accelerators import ACCELERATOR_NAMES
lazy from imagebuilder.cluster.export import export_image
lazy from imagebuilder.cluster.job.kubernetes import KubernetesOptions, kubernetes_file
lazy from imagebuilder.cluster.job.request import Job
lazy from imagebuilder.cluster.job.slurm import slurm_file
lazy from imagebuilder.cluster.mounts import parse_mount
lazy from imagebuilder.engine.choice import open_engine
lazy from imagebuilder.outputs import require_new_file, write_atomically, writing_to
lazy from imagebuilder.site.mirrors import Site
lazy from imagebuilder.site.settings import load_settings

MOST_NODES = 2048


@click.command
@click.argument("image")
@click.option(
    "--format",
    "kind",
    required=True,
    type=click.Choice(list(FILE_KINDS.values())),
    help="sif for Apptainer, sqsh for enroot and Pyxis.",
)
@click.option("--out", type=FILE, help="Default: the image's name and tag, here.")
@click.option(
    "--compression", type=click.Choice(["zstd", "gzip"]), help="Default: gzip for a sif, zstd for a sqsh."
)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@engine_option
def export_command(image: str, kind: str, out: Path | None, engine_name: str | None, **options: Any) -> None:
    """Write IMAGE as the file that Apptainer or enroot runs, and print its path.

    Example: imagebuilder export IMAGE --format sif --out llm-train.sif
    """
    settings, out = load_settings({"engine": engine_name}), out or default_file(image, kind)
    export_image(open_engine(settings), Site(settings), image, kind, out, say, **options)
    click.echo(out)


@click.command
@click.argument("image")
@click.argument("command", nargs=-1, required=True, metavar="-- SCRIPT [ARGS]...")
@click.option("--scheduler", required=True, type=click.Choice(["slurm", "kubernetes"]))
@click.option("--nodes", type=click.IntRange(1, MOST_NODES), default=1, metavar="N", help="Default: 1.")
@click.option(
    "--gpus-per-node",
    type=click.IntRange(0, 128),
    metavar="G",
    help="Default: all of a whole node's on Slurm, otherwise 1. With 0, a node runs one process on its CPUs.",
)
@click.option("--cpus-per-node", type=click.IntRange(1), metavar="N", help="Default on Slurm: whole nodes.")
@click.option("--accelerator", type=click.Choice(ACCELERATOR_NAMES), help="Default: by IMAGE's name.")
@click.option(
    "--mount",
    "mounts",
    multiple=True,
    metavar="SRC:DST[:ro]",
    help="A path on the nodes, or on Kubernetes pvc:CLAIM. Repeatable.",
)
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="Set a variable. Repeatable.")
@click.option(
    "--launcher", type=click.Choice(["torchrun", "deepspeed"]), default="torchrun", show_default=True
)
@click.option("--keys", type=PATH, help="A folder from `keygen`. Starts sshd.")
@click.option("--checkpoint-dir", metavar="DIR", help="Have the doctor examine it, as the job sees it.")
@click.option("--name", "given_name", metavar="NAME", help="Default: the script's.")
@click.option("--runtime", type=click.Choice(list(FILE_KINDS)), help="Slurm. Default: pyxis for a .sqsh.")
@click.option("--rdma", metavar="RESOURCE[=N]", help="Kubernetes: the RDMA device plugin's resource.")
@click.option("--secret", metavar="NAME", help="Kubernetes: a Secret whose keys become variables.")
@click.option("--out", type=FILE, help="Write this file. Default: stdout.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def job_command(
    scheduler: str,
    mounts: tuple[str, ...],
    runtime: str | None,
    rdma: str | None,
    secret: str | None,
    out: Path | None,
    force: bool,
    **for_job: Any,
) -> None:
    """Write a job that runs the doctor on each node, and then SCRIPT once for each GPU.

    IMAGE is a name in a registry or, for Slurm, a file from `export`.

    \b
    Example: imagebuilder job llm-train.sif --scheduler slurm --nodes 2 \\
               --mount /data:/data -- train.py --epochs 3 | sbatch
    """
    if (rdma or secret) if scheduler == "slurm" else runtime:
        raise click.UsageError("--runtime is for Slurm, and --rdma and --secret are for Kubernetes.")
    if out:
        require_new_file(out, force=force)
    job = Job(mounts=[parse_mount(text, here=False) for text in mounts], **for_job)
    file = (
        slurm_file(job, runtime)
        if scheduler == "slurm"
        else kubernetes_file(job, KubernetesOptions(rdma, secret))
    )
    if out:
        with writing_to(out):
            write_atomically(out, os.fsencode(file.text))
    click.echo(os.fsencode(f"{out}\n" if out else file.text), nl=False)
    for note in file.notes:
        say(f"note: {note}")
