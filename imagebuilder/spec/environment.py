"""The variables that a stack sets, laid over those of the stack that it extends.

In the result `$$` is a `$`, and what the stacks themselves set is filled in. What remains refers to the
image below them, in a Dockerfile's terms: `${NAME:?}` must be set there; `${NAME:-}` and `${NAME:+...}` need
not be.
"""

import re
from collections.abc import Mapping
from string import Template

from imagebuilder.credentials import is_secret_name, is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.spec.fields import AT_RUN_TIME
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.wording import located
from imagebuilder.spec.yamlfile import Document

PYTHON_FOLDER = "/opt/env/bin"
LONGEST_VALUE = 60_000  # a line of a Dockerfile has at most 65,535 bytes
MOST_REFERENCES = 500
IN_A_FILE = "Put it in a file under `files`."
# An empty part of these means the current folder. One of MANPATH means the system's pages.
_SEARCH_PATH = re.compile(
    r"(|LD_LIBRARY_|LD_RUN_|LIBRARY_|PYTHON|C|C_INCLUDE_|CPLUS_INCLUDE_|PKG_CONFIG_|CMAKE_PREFIX_|CLASS)PATH"
)


def extended_env(inherited: Mapping[str, str], document: Document[StackEntries]) -> Mapping[str, str]:
    variables = dict(inherited)
    for name, value in document.content.env.items():
        with located(document.where("env", name)):
            _require_public(name, value)
            if value in (f"${name}", f"${{{name}}}"):
                continue
            if value.count("$") > MOST_REFERENCES:
                raise BadInput(f"this value has more than {MOST_REFERENCES} $ signs", IN_A_FILE)
            expand = _search_path if _is_search_path(name, value) else _expanded
            variables[name] = _bounded(expand(name, value, variables))
            if name == "PATH":
                _require_python(variables[name])
    return frozendict(variables)


def required_names(value: str) -> set[str]:
    """Those that a value of the result needs from the image."""
    return set(re.findall(r"\$\$|\$\{(\w+):\?\}", value)) - {""}


def refers_to(name: str, value: str) -> bool:
    return name in re.findall(r"\$\$|\$\{(\w+):", value)


def _require_public(name: str, value: str) -> None:
    used = re.findall(r"\$\$|\$\{*\s*(?:\w+\.)?(\w+)", value)
    if is_secret_variable(name, value) or any(map(is_secret_name, used)):
        message = f"{name} is a secret, and anyone with the image could read it under env"
        raise BadInput(message, AT_RUN_TIME.format(name=name))


def _is_search_path(name: str, value: str) -> bool:
    is_extended = name in Template(value).get_identifiers() and name.endswith(("PATH", "_DIRS"))
    return bool(_SEARCH_PATH.fullmatch(name)) or (is_extended and name not in ("MANPATH", "INFOPATH"))


def _expanded(own: str, text: str, earlier: Mapping[str, str]) -> str:
    def filled_in(found: re.Match[str]) -> str:
        if name := found["named"] or found["braced"]:
            return earlier.get(name, f"${{{name}:{'-' if name == own else '?'}}}")
        if found["invalid"] is not None and text.startswith("{", found.end()):
            fix = "Only $NAME and ${NAME} are expanded. For a literal $, write $$, as in $${...}."
            raise BadInput(f"{own} has a ${{...}} that is not just a name", fix)
        return found[0] if found.end() < len(text) else "$$"  # something may come to follow it

    return Template.pattern.sub(filled_in, text)


def _search_path(own: str, text: str, earlier: Mapping[str, str]) -> str:
    """Without an empty part, even if the image does not set the variable."""
    parts = [_expanded(own, part, earlier) for part in _parts(own, text)]
    parts, images = list(dict.fromkeys(filter(None, parts))), f"${{{own}:-}}"
    if images not in parts or len(parts) == 1:
        return ":".join(parts)
    before, after = ":".join(parts[: parts.index(images)]), ":".join(parts[parts.index(images) + 1 :])
    if not before:
        return f"${{{own}:+${{{own}}}:}}{after}"
    return f"{before}${{{own}:+:${{{own}}}}}" + f":{after}" * bool(after)


def _parts(own: str, text: str) -> list[str]:
    """The shell's way to leave out an empty part is understood, though it is not needed."""
    name = rf"\$(?:{own}|\{{{own}\}})"
    return re.sub(rf"(?<!\$)\$\{{{own}(?::-|:\+(?::{name}|{name}:))\}}", f":${own}:", text).split(":")


def _bounded(value: str) -> str:
    if len(value.encode()) > LONGEST_VALUE:
        raise BadInput(f"this value has more than {LONGEST_VALUE:,} bytes", IN_A_FILE)
    return value


def _require_python(path: str) -> None:
    if not refers_to("PATH", path) and PYTHON_FOLDER not in (part.rstrip("/") for part in path.split(":")):
        raise BadInput(
            f"this PATH loses {PYTHON_FOLDER}, and with it the image's Python",
            "Keep the image's own in it, as in `PATH: /opt/tools/bin:$PATH`.",
        )
