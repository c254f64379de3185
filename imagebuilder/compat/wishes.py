"""What dependency files ask of the cell itself: its Python, its CUDA and its build of torch."""

from collections.abc import Iterator
from functools import cache

from imagebuilder.compat import facts
from imagebuilder.compat.asked import asks_of, cannot_be_met
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem
from imagebuilder.compat.versions import cuda_of, minor_release
from imagebuilder.spec.cell import Combination, Stack, Wish
from imagebuilder.spec.sources import TORCH_FAMILY


def meets(stack: Stack, key: str, version: str) -> bool:
    """Whether some patch of this Python or CUDA release meets all the stack's wishes for it."""
    return all(_admits(wish.value, version) for wish in stack.wishes if wish.key == key)


def wished_build(stack: Stack, v: Combination) -> str | None:
    """A build that the stack needs comes before one that it is only offered."""
    asks = asks_of(stack, v)
    wishes = sorted((w for w in stack.wishes if w.key == "torch_build"), key=lambda wish: not wish.needed)
    named = [ask.build for name in TORCH_FAMILY for ask in asks.on(name) if ask.build]
    return next(iter([*named, *(wish.value for wish in wishes)]), None)


def wish_rules(cell: CheckedCell) -> Findings:
    v = cell.versions
    for wish in cell.stack.wishes:
        if wish.key == "python":
            yield from _python(wish, v)
        elif v.cuda:
            for finding in _cuda(wish, v) if wish.key == "cuda" else _build(wish, v):
                lifted = "torch" in asks_of(cell.stack, v).overridden
                yield Note(finding.message) if lifted else finding


def _python(wish: Wish, v: Combination) -> Findings:
    if not _admits(wish.value, v.python or ""):
        message = f"{wish.origin} asks for Python {wish.value}, and the cell has {v.python}."
        also = (v.accelerator.release_field, "os") if v.accelerator.vendor_supplies_torch else ()
        yield Problem(message, "Change the cell's `python`, or that line.", ("python", *also))


def _cuda(wish: Wish, v: Combination) -> Iterator[Problem | Note]:
    """conda's packages name the CUDA that torch runs on, which may be the toolkit's or torch's own."""
    present = [v.release, cuda_of(v.torch_build)] if v.torch_build else [v.release]
    if not any(_admits(wish.value, cuda) for cuda in present):
        message = f"{wish.origin} asks for CUDA {wish.value}, and the cell has {v.cuda}."
        yield _unmet(message, wish.value, ("cuda",), v)


def _build(wish: Wish, v: Combination) -> Iterator[Problem | Note]:
    if v.torch_build and v.torch_build != wish.value:
        other = f"torch's {wish.value} build, and the cell has {v.torch_build}."
        if wish.needed:
            blamed = ("torch_build", "cuda", "torch")
            yield _unmet(f"{wish.origin} asks for {other}", f"=={cuda_of(wish.value)}", blamed, v)
        else:
            yield Note(f"{wish.origin} offers {other}")


def _unmet(message: str, cuda: str, blamed: tuple[str, ...], v: Combination) -> Problem | Note:
    """A refusal would be of no use where no cell could do better."""
    if not _some_toolkit_meets(cuda):
        return Note(f"{message} The tables have no such CUDA, so that line is passed over.")
    override = f"torch=={v.torch}" if v.torch else "torch"
    fix = f"Change the cell's versions, or keep them by giving the stack `overrides: [{override}]`."
    return Problem(message, fix, blamed)


@cache
def _some_toolkit_meets(specifier: str) -> bool:
    return any(_admits(specifier, cuda) for cuda in facts.images())


def _admits(specifier: str, version: str) -> bool:
    """A cell fixes Python's X.Y, and patches of a toolkit serve the same packages."""
    return not cannot_be_met(f"it{specifier}", f"it=={minor_release(version)}.*")
