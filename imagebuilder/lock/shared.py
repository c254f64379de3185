"""Lets the cells of one command share what an index has said. The next command asks again."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, cast

_memories: list[dict[Hashable, Any]] = []


@contextmanager
def sharing() -> Iterator[None]:
    """Within another, it shares with that one."""
    _memories.append(_memories[0] if _memories else {})
    try:
        yield
    finally:
        _memories.pop()


def shared[Answer](question: Hashable, ask: Callable[[], Answer]) -> Answer:
    memory = _memories[0] if _memories else {}
    if question not in memory:
        memory[question] = ask()
    return cast(Answer, memory[question])
