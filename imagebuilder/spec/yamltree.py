"""YAML as a tree of text that remembers its lines.

Built from the parser's events, because PyYAML's loaders turn 3.10 into 3.1, let a repeated key win
silently, and recurse and expand aliases without bound.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from imagebuilder.errors import BadInput
from imagebuilder.spec.wording import quoted, shown

type Value = str | list[Node] | dict[str, Node] | None

MOST_BYTES = 2 * 2**20  # of a file, and of the text that its aliases expand to
MOST_LEVELS = 20
MOST_VALUES = 100_000  # with aliases written out
_PARSER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = ("", "~", "null", "Null", "NULL")
_STANDARD_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map")}
_STRAYS = {  # what pasted text brings along
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break spaces on or just above this line with plain ones.",
    "```": "Remove the ``` lines.",
}
_TOO_DEEP = (f"nested deeper than the limit of {MOST_LEVELS} levels", "Check the brackets.")
QUOTE_IT = "Put text in quotes if it holds ': ' or ' #', starts with a symbol, or has , [ ] inside brackets."


@dataclass(frozen=True, slots=True)
class Node:
    value: Value
    line: int  # of its key, if it has one

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value


def read_bytes(path: Path, most: int = MOST_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise BadInput(f"cannot read {shown(path)}: {error.strerror}", "Check the path.") from None
    if len(data) > most:
        message = f"{shown(path)} is larger than the limit of {most >> 20} MiB"
        raise BadInput(message, "Check that it is the right file, or split it.")
    return data


def read_text(path: Path, most: int = MOST_BYTES) -> str:
    """A byte-order mark gives the encoding, as for pip. Stray bytes are kept: they may be a file's name."""
    data = read_bytes(path, most)
    try:
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise BadInput(f"{shown(path)} is not text", "Save it as UTF-8.") from None


def read_tree(path: Path) -> Node:
    data = read_bytes(path)
    try:
        return _Reader(shown(path), data).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(shown(path), data, error) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise BadInput(
            f"{shown(path)}:{line}: not plain UTF-8 text ({error.reason})",
            "Save the file as UTF-8, without control characters.",
        ) from None


def _syntax_error(name: str, data: bytes, error: yaml.MarkedYAMLError) -> BadInput:
    """Quotes nothing from the file, which may hold a password."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    if "nesting depth" in str(error.problem):  # libyaml's look-ahead met its own bound before ours
        return BadInput(f"{name}:{line}: {_TOO_DEEP[0]}", _TOO_DEEP[1])
    start = error.context_mark.line + 1 if error.context_mark else line
    context = f" ({error.context} from line {start})" if start != line else ""
    nearby = b"".join(data.splitlines()[max(start - 2, 0) : line])
    general = f"Check the indentation and brackets. {QUOTE_IT}"
    fix = next((fix for stray, fix in _STRAYS.items() if stray.encode() in nearby), general)
    return BadInput(f"{name}:{line}: not valid YAML: {error.problem}{context}", fix)


@dataclass(frozen=True)
class _Anchored:
    value: Value
    values: int
    characters: int
    height: int


class _Reader:
    def __init__(self, name: str, data: bytes) -> None:
        self.name = name
        self.events = yaml.parse(data, _PARSER)
        self.anchors: dict[str, _Anchored] = {}
        # Running totals, as if every alias were written out.
        self.values = self.characters = self.deepest = 0

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent) and (node := self.node(event, 1)).value is not None:
                if root.value is not None:
                    raise self.error(node.line, "a second YAML document", "Remove the --- above it.")
                root = node
        return root

    def node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), line, depth)
        if event.tag is not None and event.tag not in _STANDARD_TAGS:
            raise self.error(line, "YAML reads the leading ! as a tag", "Put the text in quotes.")
        values, characters, deepest = self.values, self.characters, self.deepest
        self.deepest = 0
        self.count(line, 1, len(getattr(event, "value", "")), depth)
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            value = None if event.implicit[0] and event.value in _NULLS else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self.children(depth)
        else:
            value = self.mapping(self.children(depth))
        if event.anchor:
            size = (self.values - values, self.characters - characters, self.deepest - depth)
            self.anchors[event.anchor] = _Anchored(value, *size)
        self.deepest = max(deepest, self.deepest)
        return Node(value, line)

    def children(self, depth: int) -> list[Node]:
        nodes = []
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            nodes.append(self.node(event, depth + 1))
        return nodes

    def mapping(self, nodes: list[Node]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        for key, node in zip(nodes[::2], nodes[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self.error(key.line, "a key must be text", QUOTE_IT)
            if key.value in own:
                message = f"duplicate key {quoted(key.value)}, first used on line {own[key.value].line}"
                raise self.error(key.line, message, "Join the two, or remove one.")
            own[key.value] = Node(node.value, key.line)
        if merge := own.pop("<<", None):
            for source in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(source.value, dict):
                    raise self.error(merge.line, "<< merges only mappings", "Point it at a mapping's anchor.")
                for name, node in source.value.items():
                    own.setdefault(name, node)
        return own

    def alias(self, name: str, line: int, depth: int) -> Node:
        if name not in self.anchors:
            fix = "Define it above with &, outside this value. If you meant text, put it in quotes."
            raise self.error(line, f"alias {quoted(name)} has no anchor", fix)
        anchored = self.anchors[name]
        self.count(line, anchored.values, anchored.characters, depth + anchored.height)
        return Node(anchored.value, line)

    def count(self, line: int, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MOST_LEVELS:
            raise self.error(line, *_TOO_DEEP)
        if self.values > MOST_VALUES or self.characters > MOST_BYTES:
            limit = f"{MOST_VALUES:,} values or {MOST_BYTES >> 20} MiB"
            message = f"with its aliases written out, the file passes the limit of {limit}"
            raise self.error(line, message, "Use fewer aliases, or split the file.")

    def error(self, line: int, message: str, fix: str) -> BadInput:
        return BadInput(f"{self.name}:{line}: {message}", fix)
