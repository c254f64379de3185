import shlex
from pathlib import Path

import click

from imagebuilder.cli.messages import say
from imagebuilder.spec.starter import STACK, write_starter


@click.command("init")
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Overwrite files that are already there.")
@click.option(
    "--workflows",
    metavar="SOURCE",
    help="Add GitHub workflows that install imagebuilder from SOURCE: git+https://HOST/PATH@COMMIT, "
    "an archive's URL, or a wheel within DIR.",
)
def command(folder: Path, force: bool, workflows: str | None) -> None:
    """Start your own matrix and stack in DIR (default: the current folder).

    Writes matrix.yaml, a stack that extends llm-train, and JSON Schemas that give editors completion.
    With --workflows, a matrix or stacks that DIR already has are kept.

    Example: imagebuilder init team-images
    """
    for path in write_starter(folder, force=force, workflows=workflows):
        click.echo(path)
    if workflows:
        say("Commit these, and set the repository's Pages source to GitHub Actions.")
        return
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    say(f"Edit the stack, then: {enter}imagebuilder build --stack {STACK}")
