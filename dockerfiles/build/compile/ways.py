"""How each source is compiled: with less of torch to parse, or failing that as its package wrote it."""

import sysconfig
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lean_headers import LeanHeaders, suits_an_extension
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
    include, is_extension = Path(sysconfig.get_path("purelib"), "torch/include"), job["name"] != "deepspeed"
    texts = {
        output_of(command): own_text(command)
        for command in compiles
        if not is_extension or suits_an_extension(command, version("torch"), include)
    }
    defines = (word[2:] for command in compiles for word in command if word.startswith("-D"))
    headers = LeanHeaders(include, OBJECTS, [*texts.values(), *defines], careful=is_extension)
    flags = {output: headers.flags(text) for output, text in texts.items()}
    return [Way.of(command, flags.get(output_of(command), [])) for command in compiles]
