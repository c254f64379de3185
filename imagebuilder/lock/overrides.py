"""A stack's overrides, which take the place of every requirement on their package, as they do in uv."""

from collections.abc import Mapping
from dataclasses import replace

from imagebuilder.compat.asked import applies, parse
from imagebuilder.compat.limits import Clash, clashes
from imagebuilder.lock.lockfile import Request
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.packages import pip_name_of


def with_fixed(request: Request, fixed: list[str]) -> Request:
    """Adds the cell's own pins. An override frees others of their pins on these, and cannot replace them."""
    overridden = set(map(pip_name_of, request.overrides))
    lifted = {name: text for text in fixed if (name := pip_name_of(text)) in overridden}
    return replace(
        request,
        pip=(*(text for text in request.pip if pip_name_of(text) not in lifted), *fixed),
        overrides=tuple(sorted({*request.overrides, *lifted.values()})),
    )


def overrides_of(request: Request) -> tuple[str, ...]:
    """uv would drop the extras that the stack asks for along with its requirement."""
    staying = {pip_name_of(text) for text in request.overrides if _applies(text, request)}
    extras = [
        f"{wanted.name}[{','.join(sorted(wanted.extras))}]"
        for text in (*request.pip, *request.extensions)
        if pip_name_of(text) in staying and (wanted := parse(text)).extras and _applies(text, request)
    ]
    return (*request.overrides, *extras)


def in_force(request: Request) -> list[str]:
    """What is really asked of each package that the request names."""
    named = [text for text in (*request.pip, *request.extensions) if _applies(text, request)]
    overridden = set(map(pip_name_of, request.overrides))
    replaced = overridden & set(map(pip_name_of, named))
    return [text for text in named if pip_name_of(text) not in overridden] + [
        text for text in request.overrides if pip_name_of(text) in replaced and _applies(text, request)
    ]


def clashes_to_avoid(versions: Mapping[str, str], request: Request) -> list[Clash]:
    """A project may work around one. It says so by overriding both sides."""
    overridden = set(map(pip_name_of, request.overrides))
    return [clash for clash in clashes(versions) if not {clash.old, clash.new} <= overridden]


def _applies(text: str, request: Request) -> bool:
    return applies(parse(text), Combination(python=request.python))
