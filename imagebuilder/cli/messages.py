"""Everything but a command's result goes to stderr."""

import click


def say(text: str) -> None:
    click.echo(text, err=True)
