"""Copies of torch's umbrella headers that leave out what a source does not name.

torch/extension.h brings in the C++ training API, pybind11 and some 3,000 operators. Parsing them is most of
the time that an op takes to compile, and nvcc does it again for each GPU.
"""

import re
from collections.abc import Iterable
from pathlib import Path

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
    r"torch::(autograd|cuda|data|fft|jit|manual_seed|mps|nested|nn|optim|python|sparse|special|xpu)\b"
)


class LeanHeaders:
    def __init__(self, torch_include: Path, folder: Path, texts: Iterable[str]) -> None:
        self.torch_include, self.folder = torch_include, folder
        own_use = INCLUDE.sub("", (torch_include / "ATen/Functions.h").read_text())
        words = {word for text in (own_use, *texts) for word in re.findall(r"\w+", text)}
        self.operators = words | {OPERATOR_VARIANT.sub("", word, count=1) for word in words}

    def flags(self, text: str) -> list[str]:
        """For the source with this text. They go before its other flags."""
        if NEEDS_EVERYTHING.search(text):
            return []
        unused = [header for header, sign in OPTIONAL.items() if not re.search(sign, text)]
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
            "torch/all.h": _including(["torch/types.h", "torch/version.h"]),
            "torch/python.h": _including(each for each in python if each.startswith("torch/csrc/")),
        }
        for name, text in headers.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)


def _including(headers: Iterable[str]) -> str:
    return "".join(f"#include <{header}>\n" for header in headers)
