"""What is built: stacks at one set of versions, with the locks that every way takes its pins from."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.lock.lockfile import Lock
from imagebuilder.pipeline.cells import Selection, select_cells
from imagebuilder.pipeline.locking import ensure_lock
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import load_settings

NO_TORCH = {"cuda": "13.0.2", "os": "ubuntu24.04", "python": "3.12", "gpus": ["h100"]}
ONE_GPU = NO_TORCH | {"torch": "2.14.1", "deepspeed": "0.20.4"}
DEFAULT_CELL = ONE_GPU | {"gpus": ["a100", "h100", "b200"]}
SECOND_CELL = ONE_GPU | {"torch": "2.11.0"}
SMALL_PACKAGE, APT_PACKAGE = "tqdm", "tree"
APP = """[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "app"
version = "1"
"""
APP_MODULES = 200
STEP = "python -m compileall -q /opt/app"


@dataclass(frozen=True)
class Suite:
    """Each design is a list of stacks' keys with their cells. Of several, the last is the largest."""

    designs: dict[str, list[tuple[dict, dict]]]
    workers: dict[str, int]  # by design
    base_has_libraries: bool


def _suite(main, full, extension, to_lock, workers, *, base_has_libraries):
    without_deepspeed = {name: value for name, value in full[1].items() if name != "deepspeed"}
    together = [({"extends": "pytorch"}, without_deepspeed), (main[0], full[1]), full]
    designs = {"main": [main], "full": [full], "together": together, "extension": [extension]}
    return Suite(designs | {"to lock": to_lock}, workers, base_has_libraries)


_FEW_PACKAGES = {"extends": "cuda-conda", "pip": [SMALL_PACKAGE, "numpy", "rich", "setuptools"]}
_THREE_OPS = {"extends": "llm-train", "deepspeed_ops": ["cpu_adam", "fused_adam", "async_io"]}, ONE_GPU
_NEW_STACK = {"extends": "llm-train", "pip": ["einops", "sentencepiece", "tensorboard"]}
SUITES = {
    "llm-train": _suite(
        main=({"extends": "llm-train"}, DEFAULT_CELL),
        full=({"extends": "deepspeed-full"}, SECOND_CELL),
        extension=({"extends": "pytorch", "extensions": ["flash-attn"]}, NO_TORCH | {"torch": "2.14.1"}),
        to_lock=[
            (_NEW_STACK, DEFAULT_CELL | versions)
            for versions in (
                {},
                {"torch": "2.11.0"},
                {"cuda": "13.2.1", "torch": "2.16.0"},
                {"cuda": "12.8.1", "torch": "2.10.0"},
                {"cuda": "12.4.1", "cudnn": "9", "os": "ubuntu22.04", "python": "3.10", "torch": "2.3.1"}
                | {"deepspeed": "0.14.2", "gpus": ["a100", "h100"]},
            )
        ],
        workers={"full": 4, "extension": 8},
        base_has_libraries=True,
    ),
    # Shows that the benchmark works. Its figures say little about real stacks.
    "quick": _suite(
        main=(_FEW_PACKAGES, NO_TORCH),
        full=_THREE_OPS,
        extension=_THREE_OPS,
        to_lock=[(_FEW_PACKAGES, NO_TORCH | {"python": f"3.{minor}"}) for minor in range(10, 15)],
        workers={"full": 2, "extension": 2},
        base_has_libraries=False,
    ),
}


@dataclass(frozen=True)
class Subject:
    matrix: Path
    cell: CheckedCell  # the largest
    lock: Lock


@dataclass(frozen=True)
class Subjects:
    """A design and its variations. Their locks stay in the folder, so a resumed run has the same pins."""

    folder: Path
    design: list[tuple[dict, dict]]

    @property
    def app(self):
        return self.folder / "app"

    @property
    def first(self):
        return self._locked("first")

    def varied(self, *, older=0, own_code=None, apt=False):
        """`older` takes the small package back by that many releases. `own_code` is "step" or "package"."""
        start = self.varied(older=older - 1) if older else self.first
        version = next(pin.version for pin in start.lock.packages.wheels if pin.name == SMALL_PACKAGE)
        added = {"pip": [f"{SMALL_PACKAGE}<{version}"] * bool(older), "apt": [APT_PACKAGE] * apt}
        if own_code and not self.app.exists():
            self.edit_app("0")
        if own_code == "package":
            added["pip"].append(str(self.app))
        elif own_code == "step":
            added |= {"files": [{"source": str(self.app), "destination": "/opt/app"}], "run": [STEP]}
        subject = self._locked(f"{older}-{own_code}-{apt}", added, start)
        changed = set(subject.lock.packages.wheels) - set(start.lock.packages.wheels)
        assert [pin.name for pin in changed] == [SMALL_PACKAGE] * bool(older), changed
        return subject

    def edit_app(self, word):
        if not self.app.exists():
            (self.app / "app").mkdir(parents=True)
            (self.app / "pyproject.toml").write_text(APP)
            for number in range(APP_MODULES):
                (self.app / f"app/module{number}.py").write_text(
                    f"def f(x):\n    return x + {number}\n" * 100
                )
        (self.app / "app/__init__.py").write_text(f"WORD = {word!r}\n")

    def _locked(self, name, added=frozendict(), start=None):
        folder = self.folder / name
        if start and not folder.exists():
            shutil.copytree(start.matrix.with_name("locks"), folder / "locks")
        design = [
            (keys | {key: keys.get(key, []) + more for key, more in added.items()}, cell)
            for keys, cell in self.design
        ]
        matrix = write_design(folder, design)
        cells = select_cells(Selection(matrix), every=True, base="slim")
        locks = [ensure_lock(cell, Site(load_settings()), print).lock for cell in cells]
        return Subject(matrix, cells[-1], locks[-1])


def write_design(folder, design):
    """Returns the matrix. Cells with the same keys are one stack's."""
    (folder / "stacks").mkdir(parents=True, exist_ok=True)
    names, entries = {}, {}
    for keys, cell in design:
        name = names.setdefault(text := json.dumps(keys), f"bench{len(names)}")
        (folder / f"stacks/{name}.yaml").write_text(text)
        entries.setdefault(name, []).append(cell)
    (folder / "matrix.yaml").write_text(json.dumps({"stacks": entries}))
    return folder / "matrix.yaml"
