"""The releases of torch and CUDA to try, best first, for a cell that leaves them open."""

from collections.abc import Sequence
from functools import cache

from imagebuilder.compat import facts
from imagebuilder.compat.bound import bound_to_torch
from imagebuilder.compat.extensions import known_extensions
from imagebuilder.compat.torch_build import runs_on
from imagebuilder.compat.versions import (
    cuda_of,
    in_full,
    minor_release,
    newest_patch,
    numbers,
)
from imagebuilder.compat.wishes import meets, wished_build
from imagebuilder.spec.cell import Cell, Combination, Stack


def torches_for(cell: Cell) -> Sequence[str | None]:
    """Newest first, for a cell that names none; [None] if it can go without."""
    asked, stack = cell.versions, cell.stack
    bound = bound_to_torch(stack, asked)
    compiles = (
        stack.extensions or any(each.extension for each in stack.direct) or known_extensions(stack, asked)
    )
    has_build = asked.torch_build or any(wish.key == "torch_build" and wish.needed for wish in stack.wishes)
    # In a matrix, a cell without torch leaves it to the resolver. A bare question asks which one fits.
    if not (asked.deepspeed or has_build or compiles or (bound and not cell.origin)):
        return [None]
    releases = list(facts.torch_builds())[::-1]
    return releases if bound else list(dict.fromkeys(map(minor_release, releases)))


def toolkits_for(asked: Combination, stack: Stack) -> list[str]:
    """For a cell that names none, best first: what the stack wishes, then torch's builds, PyPI's ahead."""
    torch = newest_patch(asked.torch or "", facts.torch_builds()) or ""
    builds = [
        build
        for build in sorted(facts.torch_builds().get(torch, {}).values(), key=lambda b: (b.pypi, b.gpus.sure))
        if build.build.sure and all(runs_on(build, gpu) is not False for gpu in asked.gpus)
    ]
    names = [asked.torch_build] if asked.torch_build else [build.build.value for build in builds]
    tagged = [cuda for cuda, images in facts.images().items() if any(image.tag.sure for image in images)]
    releases = sorted({minor_release(cuda) for cuda in tagged}, key=numbers) + [cuda_of(n) for n in names]
    wished = wished_build(stack, asked)
    releases += [cuda_of(name) for name in names if name == wished]
    releases.sort(key=lambda release: meets(stack, "cuda", release))
    return list(dict.fromkeys(newest_patch(r, tagged) or full_cuda(r) for r in reversed(releases)))


@cache
def full_cuda(cuda: str) -> str:
    """The newest patch, preferring those with a tag."""
    return newest_patch(cuda, facts.images()) or in_full(cuda, facts.toolkits())
