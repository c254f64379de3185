"""A TOML file that can say on which line a value stands, which tomllib does not."""

import re
import tomllib
from bisect import bisect_left
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from imagebuilder.errors import BadInput
from imagebuilder.spec.wording import all_at_once, quoted, shown
from imagebuilder.spec.yamltree import MOST_BYTES, read_text

_WORD = re.compile(r"""#.*|"((?:[^"\\]|\\.)*+)"?|'([^']*+)'?|([\w-]++)""")


class TomlFile:
    most_bytes = MOST_BYTES

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, shown(path)
        self.text = read_text(path, self.most_bytes)

    def data(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except tomllib.TOMLDecodeError as error:
            message = f"{self.name}:{error.lineno}: not valid TOML: {error.msg}"
        except RecursionError:
            message = f"{self.name} is nested too deeply"
        raise BadInput(message, "Check the quotes, commas and brackets.")

    def validated[Model: BaseModel](self, model: type[Model]) -> Model:
        try:
            return model.model_validate(self.data())
        except ValidationError as error:
            mistakes = [
                ([key for key in each["loc"] if isinstance(key, str)], each["msg"]) for each in error.errors()
            ]
        raise all_at_once(
            [
                BadInput(f"{self.where(*keys)}: {quoted('.'.join(keys))} has a wrong value", f"{expected}.")
                for keys, expected in mistakes
            ]
        )

    def where(self, *words: str) -> str:
        """The line of the last of these keys and values, each sought from the line of the one before."""
        line = 1
        for word in words:
            lines = self._lines.get(word, [])
            if (index := bisect_left(lines, line)) < len(lines):
                line = lines[index]
        return f"{self.name}:{line}"

    @cached_property
    def _lines(self) -> dict[str, list[int]]:
        lines: dict[str, list[int]] = {}
        for number, line in enumerate(self.text.split("\n"), start=1):
            for parts in _WORD.findall(line):
                lines.setdefault("".join(parts).replace('\\"', '"'), []).append(number)
        return lines
