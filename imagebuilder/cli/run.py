"""The command that starts an image on a node."""

import os
import sys
from typing import Any
lazy import shlex

import click

from imagebuilder.cli.options import PATH, PORT, engine_option
from imagebuilder.cli.output import say
from imagebuilder.spec.accelerators import ACCELERATOR_NAMES
lazy from imagebuilder.cluster import run
lazy from imagebuilder.cluster.mounts import parse_mount
lazy from imagebuilder.engine.choice import open_engine
lazy from imagebuilder.engine.transfer import pull_if_missing
lazy from imagebuilder.site.settings import load_settings


@click.command
@click.argument("image")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--mount", "mounts", multiple=True, metavar="SRC:DST[:ro]", help="Mount this too. Repeatable.")
@click.option(
    "--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="Set a variable, or pass yours on. Repeatable."
)
@click.option(
    "--keys", type=PATH, help="A folder from `imagebuilder keygen`. Starts sshd, on the host's network."
)
@click.option("--ssh-port", type=PORT, help="For sshd, ssh and pdsh.  [default: 3022]")
@click.option("--network", help="The engine's network to join.")
@click.option("--name", help="The container's name.")
@click.option("--detach", "-d", is_flag=True, help="Run in the background; with no command, just wait there.")
@click.option(
    "--accelerator",
    type=click.Choice(["auto", *ACCELERATOR_NAMES, "none"]),
    default="auto",
    help="auto: the image's kind, if the engine has it.",
)
@click.option("--root", "as_root", is_flag=True, help="Run as root, to use apt or conda.")
@click.option("--image-user", "as_images_user", is_flag=True, help="Run as the stack's `user`.")
@click.option("--print", "only_print", is_flag=True, help="Show the command and do not run it.")
@engine_option
def run_command(mounts: tuple[str, ...], only_print: bool, engine_name: str | None, **options: Any) -> None:
    """Start IMAGE as you, in the current folder, with this node's devices. The exit status is COMMAND's.

    Example: imagebuilder run IMAGE --mount /data:/data:ro -- deepspeed train.py
    """
    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    request = run.RunRequest(mounts=[parse_mount(text) for text in mounts], terminal=terminal, **options)
    engine = open_engine(load_settings({"engine": engine_name}))
    if not only_print:
        pull_if_missing(engine, request.image)
    command = run.run_command(engine, request)
    for note in command.notes:
        say(f"note: {note}")
    if only_print:
        click.echo(shlex.join(command.arguments))
    elif request.detach:
        click.echo(run.start_in_background(engine, command.arguments))
    else:
        os.execvp(engine.program, command.arguments)
