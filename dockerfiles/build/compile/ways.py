"""How each source is compiled: with less of torch to parse, or failing that as its package wrote it."""

import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lean_headers import LeanHeaders
from precompiled import Header, header_for
from sources import output_of, own_text

OBJECTS = Path("/tmp/objects")


@dataclass(frozen=True)
class Way:
    plain: list[str]
    quick: list[str]
    header: Header | None  # to precompile, if enough others can use it

    @classmethod
    def of(cls, plain: list[str], lean_flags: list[str]) -> "Way":
        quick = [plain[0], *lean_flags, *plain[1:]]
        return cls(plain, quick, header_for(quick))

    @property
    def output(self) -> str:
        return output_of(self.plain)


def ways_to_compile(compiles: list[list[str]], job: dict[str, Any]) -> list[Way]:
    """For all of a package's sources, so that a source is read the same way in any shard."""
    if job["name"] != "deepspeed":  # the benchmark compares its code with a plain build's
        return [Way.of(command, []) for command in compiles]
    texts = [own_text(command) for command in compiles]
    headers = LeanHeaders(Path(sysconfig.get_path("purelib"), "torch/include"), OBJECTS, texts)
    return [Way.of(command, headers.flags(text)) for command, text in zip(compiles, texts, strict=True)]
