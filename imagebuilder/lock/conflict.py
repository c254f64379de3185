"""The failure of requirements that cannot be installed together."""

from collections.abc import Iterable

from imagebuilder.errors import Refused


class Conflict(Refused):
    """`message` names the sides, `proof` is the resolver's own text, and `packages` are at its heart."""

    def __init__(self, message: str, fix: str = "", *, proof: str = "", packages: Iterable[str] = ()) -> None:
        super().__init__(message, fix)
        self.proof = proof
        self.packages = tuple(packages)
