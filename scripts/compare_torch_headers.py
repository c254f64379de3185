"""`compare_torch_headers.py TORCH/include` says whether an extension may get lean headers from that torch.

A name that they lack is an error, after which the source is compiled with all of torch. This looks for what
could be missed in silence: an overload, a specialisation, a name that hides another, or a macro.
"""

import importlib
import re
import subprocess
import sys
import sysconfig
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "dockerfiles/build/compile"))
lean_headers = importlib.import_module("lean_headers")

PIECE = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{};]|[^{};"']+""")
NAMESPACE = re.compile(r'(?:inline )?namespace\b ?([\w:]*)|extern "C(?:\+\+)?"$')
DECORATION = re.compile(r"__attribute__ ?\(\(.*?\)\)\)?|\[\[.*?\]\]|^template\b|<[^<>]*>")
TYPE = re.compile(r"(?:class|struct|union|enum(?: class)?) +(\w+)")
NAME = re.compile(r"(::\s*)?(operator\b|~?\b\w+(?= *(?:[(=]|$)))")
# A second name for the same thing.
ALIAS = re.compile(r"using at::\w+$|using namespace |using (\w+) = [\w:]*\b\1$|static_assert")


@dataclass(frozen=True)
class Declaration:
    file: str
    namespace: str
    head: str
    name: str
    is_type: bool

    @property
    def seen_as(self) -> tuple[str, str]:
        """torch sees the names of at, and at those of c10."""
        return re.sub(r"^(at|c10)\b", "torch", self.namespace), self.name

    @property
    def signature(self) -> tuple[str, str]:
        """A namespace can repeat a declaration, and an alias only with the same meaning."""
        return self.namespace, self.name if self.head.startswith("using") else self.head


def lines_by_file(preprocessed: str) -> Iterator[tuple[str, str]]:
    file = ""
    for line in preprocessed.splitlines():
        if line.startswith("# "):
            file = re.sub(r".*/(lean|include)/(torch/csrc/api/include/)?", "", line.split('"')[1])
        else:
            yield file, line


def declarations(preprocessed: str) -> Iterator[Declaration]:
    """Those directly in a namespace."""
    scopes: list[str | None] = []
    head = ""
    for file, line in lines_by_file(preprocessed):
        for piece in () if line.startswith("#") else PIECE.findall(f"{line} "):
            if piece == "}":
                scopes.pop()
            elif None in scopes:
                scopes += [None] * (piece == "{")
            elif piece == "{" and head.count("(") > head.count(")"):  # a default argument
                scopes.append(None)
            elif piece not in "{;":
                head += piece
            else:
                text, head = " ".join(head.split()), ""
                opened = NAMESPACE.match(text)
                if not opened:
                    yield from declared(file, "::".join(filter(None, scopes)), text, has_body=piece == "{")
                scopes += [(opened[1] or "") if opened else None] * (piece == "{")


def declared(file: str, namespace: str, head: str, *, has_body: bool) -> Iterator[Declaration]:
    plain = re.sub(r"^using (?!at::)(\w*::)+", "using ", re.sub(r"operator ?[<>]+", "operator", head))
    while (shorter := DECORATION.sub(" ", plain).strip()) != plain:
        plain = shorter
    if kind := TYPE.match(plain):
        if has_body:
            yield Declaration(file, namespace, head, kind[1], is_type=True)
    elif not ALIAS.match(plain) and (name := NAME.search(plain)) and not name[1]:
        yield Declaration(file, namespace, head, name[2], plain.startswith("using"))


def macros(preprocessed: str) -> set[str]:
    last = {name: verb for verb, name in re.findall(r"(?m)^#(define|undef) (\w+)", preprocessed)}
    return {name for name, verb in last.items() if verb == "define"}


def split_operators(everything: list[Declaration]) -> Iterator[str]:
    """A source that names an operator gets its header, which must then have all of its overloads."""
    files = defaultdict(set)
    for each in everything:
        files[each.seen_as].add(each.file)
    for each in everything:
        header = lean_headers.OPERATOR_HEADER.fullmatch(each.file)
        if (
            header
            and each.namespace in ("at", "at::symint")
            and len(files[each.seen_as]) > 1
            and header[1] not in lean_headers.operators_named([each.name])
        ):
            yield f"{each.file}: {each.namespace}: {each.head[:200]}"


def hazards(full: str, lean: str) -> Iterator[str]:
    kept_files = {file for file, _ in lines_by_file(lean)}
    kept = list(declarations(lean))
    names, signatures = {each.seen_as for each in kept}, {each.signature for each in kept}
    everything = list(declarations(full))
    yield from split_operators(everything)
    lost = [
        each
        for each in everything
        if (each.file not in kept_files or each.file == "torch/python.h")
        and not each.file.startswith("ATen/ops/")
        and each.signature not in signatures
    ]
    lost_types = {each.seen_as for each in lost if each.is_type} - names
    namespaces = {namespace for namespace, _ in names}
    kept_names = {each.name for each in kept}
    only_lost = {name for _, name in lost_types} - kept_names
    for each in lost:
        words = re.findall(r"\w+", each.head)
        needs_a_lost_type = any(word in only_lost or (each.seen_as[0], word) in lost_types for word in words)
        is_noticed = each.namespace == "torch" and lean_headers.NEEDS_EVERYTHING.search(f"torch::{each.name}")
        has_no_default = each.seen_as == ("std", "hash")
        clashes = each.seen_as in names or (each.name == "operator" and each.seen_as[0] in namespaces)
        if clashes and not (needs_a_lost_type or is_noticed or has_no_default):
            yield f"{each.file}: {each.namespace}: {each.head[:200]}"
    for macro in sorted(macros(full) ^ macros(lean)):
        if not re.match(lean_headers.MACROS_THAT_DIFFER, macro):
            yield f"the macro {macro}"


def main() -> int:
    include = Path(sys.argv[1]).resolve()
    folders = [include, include / lean_headers.API, sysconfig.get_path("include")]
    command = ["-std=c++20", *(f"-I{each}" for each in folders), "-dD", "-E", "-xc++", "-"]

    def preprocessed(*flags: str) -> str:
        source = "#include <torch/extension.h>"
        return subprocess.check_output(["g++", *flags, *command], input=source, text=True)

    with tempfile.TemporaryDirectory() as folder:
        lean, full = lean_headers.LeanHeaders(include, Path(folder), [], careful=True), preprocessed()
        variants = (preprocessed(*lean.flags(text)) for text in ("", "pybind11"))
        found = sorted({hazard for each in variants for hazard in hazards(full, each)})
    print("\n".join(found) or "Nothing that the lean headers lack could be missed in silence.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
