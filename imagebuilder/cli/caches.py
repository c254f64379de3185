"""The options that share layers and compiled ops between machines."""

from collections.abc import Callable

import click


def cache_options(command: Callable[..., None]) -> Callable[..., None]:
    source = click.option(
        "--cache-from",
        multiple=True,
        metavar="PLACE",
        help="Reuse layers and compiled ops from this repository or ./folder. Repeatable.",
    )
    destination = click.option("--cache-to", metavar="PLACE", help="Leave them there for later builds.")
    return source(destination(command))
