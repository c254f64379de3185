"""Pieces of the messages about a user's files."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

from imagebuilder import paths
from imagebuilder.credentials import is_secret_name, without_secrets
from imagebuilder.errors import BadInput

MOST_PROBLEMS = 100


def masked(text: str) -> str:
    """Text in the wrong place may be any piece of a URL or an assignment, so this errs towards hiding."""
    if "://" in text:
        text = text.partition("://")[0] + "://..."
    if "@" in text:
        text = "...@" + text.rpartition("@")[2]
    for assigned in re.finditer(r"\b(\w+)\s*[=:\s]", text):
        if is_secret_name(assigned[1]):
            return without_secrets(text[: assigned.end()]) + "..."
    return without_secrets(text)


def quoted(text: str) -> str:
    text = masked(text)
    return repr(text if len(text) <= 60 else text[:60] + "...")


def suggestion(typed: str, choices: Iterable[str], otherwise: str = "") -> str:
    known = list(choices)
    if close := get_close_matches(typed[:60].lower(), known, n=1):
        return f"Did you mean {close[0]}?"
    return otherwise or f"Choose from: {', '.join(known)}."


def shown(path: Path) -> str:
    """The path as the user would type it from the current folder."""
    whole, here = path.absolute(), Path.cwd()
    if whole.is_relative_to(paths.PACKAGE / "built_in"):
        return f"built-in {whole.relative_to(paths.PACKAGE / 'built_in')}"
    return str(whole.relative_to(here) if whole.is_relative_to(here) else path)


def all_at_once(problems: Iterable[BadInput]) -> BadInput:
    """Each is followed by its fix, unless that has been said."""
    distinct = list({problem.message: problem for problem in problems}.values())
    said: list[str] = []
    for problem in distinct[:MOST_PROBLEMS]:
        said += [problem.message, *[problem.fix] * (problem.fix not in said)]
    if len(distinct) > MOST_PROBLEMS:
        said.append("There are more. Check that it is the right file.")
    return BadInput("\n".join(said[:-1]), said[-1])


@contextmanager
def located(where: str) -> Iterator[None]:
    try:
        yield
    except BadInput as problem:
        raise BadInput(f"{where}: {problem.message}", problem.fix) from None
