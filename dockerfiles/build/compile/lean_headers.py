"""Copies of torch's umbrella headers that leave out what a source does not name.

torch/extension.h brings in the C++ training API, pybind11 and some 3,000 operators. Parsing them is most of
the time that an op takes to compile, and nvcc does it again for each GPU.
"""

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from sources import directives, other_includes, own_text

API = "torch/csrc/api/include"
INCLUDE = re.compile(r"^#\s*include <([^>]+)>.*\n", re.MULTILINE)
OPERATOR_HEADER = re.compile(r"ATen/ops/(\w+?)(_native)?\.h")
OPERATOR_VARIANT = re.compile(r"(_symint)?(_outf?|_)?$")
# Header -> what a source says if it needs it.
OPTIONAL = {
    "torch/python.h": r"pybind11|PYBIND11|\bpy::|\bPy[A-Z_]|\bTHP",
    "torch/library.h": r"TORCH_LIBRARY|Dispatcher|torch::(Library|class_|CustomClass|RegisterOperators)",
}
# With these, leaving a header out could select at::'s function of the same name and still compile.
NEEDS_EVERYTHING = re.compile(
    r"using\s+namespace\s+torch\s*;|namespace\s+torch\b|"
    r"torch::(autograd|cuda|data|fft|jit|load|manual_seed|mps|nested|nn|optim|python|sparse|special|xpu|"
    r"set_printoption_sci_mode)\b"
)
# DeepSpeed's code is compared with a plain build's. An extension's is unknown, so it gets more care.
# In these releases, what it goes without adds no overload or specialisation, and only these macros.
# scripts/compare_torch_headers.py shows that.
COMPARED_TORCHES = ("2.14", "2.16")
MACROS_THAT_DIFFER = (
    r"_?TORCH_(?!VERSION|EXTENSION_NAME)|C10_|AT_PER_OPERATOR|FORALL_|FORWARD_|SOFT_|STRONG_|ROLLBEAR_|"
    r"(IS_)?PYBIND|PYTHONCAPI_|THP|_?CATCH_|(END_)?HANDLE_TH_"
)
UMBRELLA = re.compile(r"ATen/ATen\.h|torch/(all|extension|python|torch|types)\.h")
OTHER_PART_OF_TORCH = re.compile(r"torch/(?!(all|extension|library|python|torch|types|version)\.h)")
# torch's settings, and the standard headers that the rest of it brings, with their overloads and macros.
KEPT_FOR_EXTENSIONS = (
    *("ATen/Parallel.h", "torch/csrc/python_headers.h"),
    *("cxxabi.h", "forward_list", "queue", "stack", "valarray", "version"),
)
CUDA_INCLUDE = Path("/usr/local/cuda/include")
UNCLEAR = re.compile(
    rf"^[ \t]*#[ \t]*(?:if|elif)(?:.|(?<=\\)\n)*\b(?:{MACROS_THAT_DIFFER})|"
    r"^[ \t]*#[ \t]*include[ \t]+\w|"  # a macro names the file
    r"::native\b|\bnative::|namespace\s+native\b",  # its overloads are spread over the operators' headers
    re.MULTILINE,
)


def operators_named(texts: Iterable[str]) -> set[str]:
    words = {word for text in texts for word in re.findall(r"\w+", text)}
    return words | {OPERATOR_VARIANT.sub("", word, count=1) for word in words}


def suits_an_extension(command: list[str], torch_version: str, torch_include: Path) -> bool:
    """Only if all the code that could call torch is the package's own, and so can be read here."""
    includes = [include for include, _ in directives(command, set())]
    libraries = [each.resolve() for each in (torch_include, Path(sys.prefix, "include"), CUDA_INCLUDE)]
    return (
        ".".join(torch_version.split(".")[:2]) in COMPARED_TORCHES
        and any(map(UMBRELLA.fullmatch, includes))
        and not any(map(OTHER_PART_OF_TORCH.match, includes))
        and all(any(map(each.is_relative_to, libraries)) for each in other_includes(command))
        and not UNCLEAR.search(own_text(command))
    )


class LeanHeaders:
    def __init__(self, torch_include: Path, folder: Path, texts: Iterable[str], *, careful: bool) -> None:
        self.torch_include, self.folder, self.careful = torch_include, folder, careful
        own_use = INCLUDE.sub("", (torch_include / "ATen/Functions.h").read_text())
        self.operators = operators_named([own_use, *texts])

    def flags(self, text: str) -> list[str]:
        """For the source with this text. They go before its other flags."""
        if NEEDS_EVERYTHING.search(text):
            return []
        unused = [header for header, sign in OPTIONAL.items() if not re.search(sign, text)]
        if self.careful:
            unused = [header for header in unused if header == "torch/python.h"]
        folder = self.folder / "-".join(["lean", *(Path(header).stem for header in unused)])
        if not folder.exists():
            self._write(folder, unused)
        return [f"-I{folder}", "-DAT_PER_OPERATOR_HEADERS"]

    def _write(self, folder: Path, unused: list[str]) -> None:
        def is_kept(header: str) -> bool:
            operator = OPERATOR_HEADER.fullmatch(header)
            return operator[1] in self.operators if operator else header not in unused

        def filtered(name: str) -> str:
            original = (self.torch_include / name).read_text()
            return INCLUDE.sub(lambda line: line[0] if is_kept(line[1]) else "", original)

        # python.h's own text binds torch::nn; what it includes from csrc has the type casters.
        python = INCLUDE.findall((self.torch_include / API / "torch/python.h").read_text())
        headers = {
            **{name: filtered(name) for name in ("ATen/Functions.h", "ATen/NativeFunctions.h")},
            "torch/extension.h": filtered("torch/extension.h"),
            "torch/types.h": filtered(f"{API}/torch/types.h"),
            "torch/all.h": _including(
                ["torch/types.h", "torch/version.h", *KEPT_FOR_EXTENSIONS * self.careful]
            ),
            "torch/python.h": _including(each for each in python if each.startswith("torch/csrc/")),
        }
        for name, text in headers.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def _including(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)
