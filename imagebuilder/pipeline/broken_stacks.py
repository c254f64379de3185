"""Lets a command over the whole matrix do its work for the sound stacks, and fail at its end."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

from imagebuilder.errors import BadInput
lazy from imagebuilder.spec.wording import all_at_once

type Broken = Mapping[str, BadInput]  # by the stack's name

_report: ContextVar[Callable[[Broken], None]] = ContextVar("report")


@contextmanager
def going_past_broken_stacks(say: Callable[[str], None]) -> Iterator[None]:
    left_out: dict[str, BadInput] = {}

    def report(broken: Broken) -> None:
        say(f"error: {all_at_once(broken.values())}")
        left_out.update(broken)

    with _report.set(report):
        yield
    if left_out:
        raise BadInput(f"these stacks were left out: {', '.join(left_out)}", "Correct the mistakes above.")


def leave_out(broken: Broken) -> None:
    """Outside of `going_past_broken_stacks`, this fails at once."""
    if not (report := _report.get(None)):
        raise all_at_once(broken.values())
    report(broken)
