"""Reads a YAML file into a pydantic model. Every mistake gets its file, line and a next step.

Scalars reach the model as text, so 3.10 stays "3.10"; pydantic converts them for int and bool fields.
A top-level key with no value counts as absent, and one starting with `x-` only holds anchors.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from pydantic import AfterValidator, BaseModel, ValidationError
from pydantic_core import ErrorDetails

from imagebuilder.errors import BadInput
from imagebuilder.spec.wording import masked, quoted, shown, suggestion
from imagebuilder.spec.yamltree import QUOTE_IT, Node, read_tree

_MISTAKES_SHOWN = 20
_MAPPING = ("`key: value` pairs", "Write each as `key: value`, with a space after the colon and no dash.")
_LIST = ("a list", "Write [one, two], or one `- item` a line.")
_EXPECTED = {
    "string_type": ("text", QUOTE_IT),
    "list_type": _LIST,
    "tuple_type": _LIST,
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
}
_FOUND = {str: "text", list: "a list", dict: "`key: value` pairs", type(None): "no value"}


@dataclass(frozen=True)
class Document[Model: BaseModel]:
    path: Path
    content: Model
    tree: Node

    def where(self, *keys: str | int) -> str:
        """The file and line of the value under these keys and list positions."""
        return f"{self._name}:{_line(self.tree, keys)}"

    @cached_property
    def _name(self) -> str:
        return shown(self.path)


def read_model[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Give the model `extra="forbid"` to have misspelt keys reported."""
    return read_document(path, model).content


def read_document[Model: BaseModel](path: Path, model: type[Model]) -> Document[Model]:
    return document_from(path, read_tree(path), model)


def document_from[Model: BaseModel](path: Path, tree: Node, model: type[Model]) -> Document[Model]:
    data = {} if tree.value is None else tree.plain()
    if isinstance(data, dict):
        data = {
            key: value
            for key, value in data.items()
            if not key.startswith("x-") and (value is not None or key not in model.model_fields)
        }
    try:
        return Document(path, model.model_validate(data), tree)
    except ValidationError as error:
        raise _report(path, tree, model, error.errors(include_url=False)) from None


def checked_by(rule: Callable[[str], str]) -> AfterValidator:
    """Makes a field's validator from a function that raises BadInput."""
    return AfterValidator(lambda value: with_value_errors(rule, value))


def with_value_errors(rule: Callable[..., str], *arguments: str) -> str:
    """pydantic collects a ValueError, and lets anything else escape without its place."""
    try:
        return rule(*arguments)
    except BadInput as problem:
        raise ValueError(str(problem)) from None


def _report(path: Path, tree: Node, model: type[BaseModel], errors: list[ErrorDetails]) -> BadInput:
    # A misspelt key is also a missing one, and only the misspelling is worth saying.
    misspelt_in = {error["loc"][:-1] for error in errors if error["type"] == "extra_forbidden"}
    errors = [error for error in errors if error["type"] != "missing" or error["loc"][:-1] not in misspelt_in]
    errors.sort(key=lambda error: _line(tree, error["loc"]))
    reports = [
        f"{shown(path)}:{_line(tree, error['loc'])}: {_explain(model, error)}"
        for error in errors[:_MISTAKES_SHOWN]
    ]
    message, _, fix = "\n".join(dict.fromkeys(reports)).rpartition("\n")
    return BadInput(message, fix)


def _explain(model: type[BaseModel], error: ErrorDetails) -> str:
    """Two lines: what is wrong, and what to do."""
    kind = error["type"]
    key = next((part for part in reversed(error["loc"]) if isinstance(part, str) and part != "[key]"), None)
    subject = quoted(masked(key).partition("=")[0]) if key else "the file"  # NAME=value may hold a secret
    if kind == "extra_forbidden":
        keys = _model_at(model, error["loc"][:-1]).model_fields
        lacks_space = re.match(r"\w+:(?!//)", str(key))
        fix = "Put a space after the colon." if lacks_space else suggestion(str(key), keys)
        return f"unknown key {subject}\n{fix}"
    if kind == "missing":
        return f"{subject} is missing or empty\nAdd it, with a value."
    if kind in _EXPECTED:
        expected, fix = _EXPECTED[kind]
        if kind == "model_type":
            fix = (
                f"Write `key: value` for keys from: {', '.join(_model_at(model, error['loc']).model_fields)}."
            )
        elif error["input"] is None:
            fix = 'Give it a value ("" for empty text), or remove it. Text with a comma may need quotes.'
        return (
            f"{subject} takes {expected}, but has {_FOUND.get(type(error['input']), 'another type')}\n{fix}"
        )
    if kind == "value_error":
        text = error["msg"].removeprefix("Value error, ")
        return text if "\n" in text else f"{subject}: {text}\nCorrect the value."
    return f"{subject} has a wrong value\n{error['msg']}."


def _line(node: Node, keys: tuple[str | int, ...]) -> int:
    for key in keys:
        if isinstance(node.value, dict) and isinstance(key, str):
            node = node.value.get(key, node)
        elif isinstance(node.value, list) and isinstance(key, int):
            node = node.value[key]
    return node.line


def _model_at(model: type[BaseModel], keys: tuple[str | int, ...]) -> type[BaseModel]:
    for key in keys:
        if field := model.model_fields.get(str(key)):
            model = _model_in(field.annotation) or model
    return model


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_model_in, inner)), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, BaseModel) else None
