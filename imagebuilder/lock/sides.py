"""Narrows a failed resolution down to the few requirements that conflict, by asking uv about fewer."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from imagebuilder.errors import Refused
from imagebuilder.lock.conflict import Conflict, fewest, sentence
from imagebuilder.lock.proof import blames_python, brief, claims, python_needed
from imagebuilder.lock.wheels import Unsolved
from imagebuilder.spec.packages import pip_name_of

MOST_GUESSES = 4  # at the package that the sides disagree on
SET_BY_THE_CELL = ("torch", "deepspeed")


def narrowed(
    whole: Unsolved, origin: Callable[[str], str], because: Callable[[list[str]], list[str]] = lambda _: []
) -> Conflict:
    asked = [*whole.options.get("constraints", ()), *whole.requirements, *whole.resolver.overrides]
    # The first go first, so a conflict with torch is not told as one with the torchvision that follows it.
    asked = sorted(dict.fromkeys(asked), key=lambda text: pip_name_of(text) in SET_BY_THE_CELL)
    sides, proof = fewest(asked, whole.proof, partial(_proof_against, whole))
    contested, needs = _contested(whole, sides, proof) if len(sides) > 1 else ("", [])
    # The one that makes a demand comes first.
    sides.sort(key=lambda text: (pip_name_of(text) == contested, pip_name_of(text) in SET_BY_THE_CELL))
    names = [*map(pip_name_of, sides), contested, "python" * blames_python(proof)]
    detail = f"{' and '.join(needs)}." if needs else brief(proof)
    if not sides[1:] and (need := python_needed(proof)):
        python = f"Python {whole.resolver.python} (the cell)"
        message = f"{sides[0]} ({origin(sides[0])}) conflicts with {python}.\n{need.who} needs {need.needs}."
        return Conflict(message, proof=whole.proof, packages=filter(None, names), sides=sides)
    is_obvious = len(sides) > 1 and len(set(map(pip_name_of, sides))) == 1
    message = "\n".join([sentence(sides, origin), *[detail] * (not is_obvious), *because(sides)])
    packages = filter(None, dict.fromkeys(names))
    return Conflict(
        message, proof=whole.proof, packages=packages, sides=sides, contested=contested, needs=needs
    )


def _contested(whole: Unsolved, sides: list[str], proof: str) -> tuple[str, list[str]]:
    """The package whose override ends the conflict, and what the sides' newest releases need of it."""
    named = {pip_name_of(text): text for text in sides}
    needed = Counter(pip_name_of(claim.needs) for claim in claims(proof))
    for name in sorted(needed, key=lambda name: (name not in named, -needed[name]))[:MOST_GUESSES]:
        with suppress(Refused):
            versions = _ask(whole, sides, overrides=[named.get(name, name)])
            newest = {each: versions[each] for each in named.keys() & versions.keys() - {name}}
            exactly = [f"{each}=={version}" for each, version in newest.items()]
            needs: dict[str, str] = {}
            for who, need in claims(_proof_against(whole, sides, exactly)):
                if pip_name_of(need) == name:
                    needs.setdefault(pip_name_of(who), _need(who, need, newest))
            direct = [text for who, text in needs.items() if who in newest]
            return name, direct if len(direct) == len(newest) else list(needs.values())[:2]
    return next(iter(named)) if len(named) == 1 else "", []


def _need(who: str, need: str, newest: dict[str, str]) -> str:
    name = pip_name_of(who)
    if name not in newest:
        return f"{who}, which comes as a dependency, needs {need}"
    return f"{name} {newest[name]} needs {need}"


def _proof_against(whole: Unsolved, sides: list[str], constraints: Iterable[str] = ()) -> str:
    """Empty if they resolve, or if uv cannot tell."""
    try:
        _ask(whole, sides, constraints=constraints)
    except Refused as failure:
        return failure.proof if isinstance(failure, Conflict) else ""
    return ""


def _ask(
    whole: Unsolved, sides: list[str], *, constraints: Iterable[str] = (), overrides: Iterable[str] = ()
) -> dict[str, str]:
    # An override that is left out still lifts the others' pins, or they would make a new conflict.
    lifted = [text if text in sides else pip_name_of(text) for text in whole.resolver.overrides]
    limits = [text for text in whole.options.get("constraints", ()) if text in sides]
    # What the sides' newest releases need says most.
    keep = [pin for pin in whole.resolver.keep if pin.name not in map(pip_name_of, sides)]
    return replace(whole.resolver, keep=keep, overrides=[*lifted, *overrides]).versions(
        [text for text in whole.requirements if text in sides],
        **whole.options | {"constraints": [*limits, *constraints]},
    )
