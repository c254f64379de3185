"""Reads uv's proof of a conflict. It only guides questions and adds detail: uv's answers decide the sides."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from imagebuilder.spec.packages import pip_name_of

LONGEST_BRIEF = 400
_MARKER = re.compile(r"\{.*?}")
_RANGES = re.compile(r"(?:one|all) of:\n((?: +\S+\n)+)\s*")
_REQUIREMENT = r"[a-z0-9][\w.-]*(?:\[\S*?])?(?:[<>=!~]\S*[\w*])?"
_CLAIM = re.compile(
    rf"(?<!\S)(?!cell )({_REQUIREMENT}) depends? on ({_REQUIREMENT})"
    rf"(?: and (?!this cell |all versions |only )((?>{_REQUIREMENT}))(?! depends? | (?:was|has|cannot) ))?"
)
_FOREGONE = re.compile(r",? we can conclude that your requirements are unsatisfiable")


class Claim(NamedTuple):
    who: str  # a package and some of its releases
    needs: str


def claims(proof: str) -> Iterator[Claim]:
    for who, *needs in _CLAIM.findall(_plain(proof)):
        yield from (Claim(who, each.replace("|", " or ")) for each in needs if each)


def mentions(proof: str, requirement: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(pip_name_of(requirement))}(?![\w-]|\.\w)", proof))


def blames_python(proof: str) -> bool:
    return bool(re.search(r"Python(?:[<>=!]| \d| version| ABI| implementation)", proof))


def python_needed(proof: str) -> Claim | None:
    """The last such claim, which is of the oldest releases."""
    found = re.findall(r"(\S+) (?:depends on|requires) (Python ?[<>=!~]\S*[\w*])", _plain(proof))
    return Claim(*found[-1]) if found else None


def brief(proof: str) -> str:
    steps = re.sub(r"(?s)^.*?(?=Because|Failed to)|\n\s*hint:.*", "", _plain(proof))
    *earlier, last = re.split(r"\n\s*And because ", _FOREGONE.sub("", steps))
    text = f"{' And because '.join(earlier)} And {last}" if earlier else last.removeprefix("Because ")
    return textwrap.shorten(text.replace("|", " or "), LONGEST_BRIEF)


def _plain(proof: str) -> str:
    """With no markers, and each list of ranges as one word."""
    return _RANGES.sub(lambda listed: "|".join(listed[1].split()) + " ", _MARKER.sub("", proof))
