from pathlib import Path

import click

from imagebuilder.cli.messages import say
from imagebuilder.keys import make_keys


@click.command("keygen")
@click.argument("folder", type=click.Path(path_type=Path), default="cluster-keys")
@click.option("--force", is_flag=True, help="Replace the keys that FOLDER holds.")
def command(folder: Path, force: bool) -> None:
    """Make a cluster's SSH key folder (default: cluster-keys) and print its path.

    Every node mounts the same folder at /run/imagebuilder/keys. Whoever can read it can log in to them.

    Example: imagebuilder keygen ~/cluster-keys
    """
    make_keys(folder, force)
    click.echo(folder.absolute())
    say("Copy this folder to every node, and give it to `imagebuilder run` as --keys.")
