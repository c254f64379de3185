"""The failure of requirements that cannot be installed together."""

from collections.abc import Callable, Iterable, Sequence

from imagebuilder.errors import Refused
from imagebuilder.lock.proof import mentions


class Conflict(Refused):
    """`message` names the sides, `proof` is the resolver's own text, and `packages` are at its heart."""

    def __init__(
        self,
        message: str,
        fix: str = "",
        *,
        proof: str = "",
        packages: Iterable[str] = (),
        sides: Iterable[str] = (),  # the pip requirements, constraints and overrides that take part
        contested: str = "",  # the package that they disagree on, if there is just one
        needs: Iterable[str] = (),  # what they demand of it, such as "a 1.0 needs b<2"
    ) -> None:
        super().__init__(message, fix)
        self.proof, self.contested = proof, contested
        self.packages, self.sides, self.needs = tuple(packages), tuple(sides), tuple(needs)


def fewest(sides: list[str], proof: str, proof_against: Callable[[list[str]], str]) -> tuple[list[str], str]:
    """Leaves out requirements, the earlier first, for as long as a solver still proves a conflict."""
    needed: set[str] = set()
    while True:
        cited = [text for text in sides if text in needed or mentions(proof, text)]
        if cited != sides and (shorter := proof_against(cited)):
            sides, proof = cited, shorter
        if not (doubted := next((text for text in sides if text not in needed), None)):
            return sides, proof
        rest = [text for text in sides if text != doubted]
        if shorter := proof_against(rest):
            sides, proof = rest, shorter
        else:
            needed.add(doubted)


def sentence(sides: Sequence[str], origin: Callable[[str], str]) -> str:
    first, *others = (f"{text} ({origin(text)})" for text in sides)
    return (
        f"{first} conflicts with {' together with '.join(others)}."
        if others
        else f"{first} cannot be installed."
    )
