"""The whole Dockerfile of one cell of each kind. `make golden` renews the files; read their diff."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from imagebuilder.lock.lockfile import Pin, read_lock
from imagebuilder.lock.store import lock_name
from imagebuilder.render.base import nominal_base
from imagebuilder.render.dockerfile import render
from imagebuilder.spec.cell import StackFile
from tests.cells import built_in_cells, default_cell

GOLDEN = Path(__file__).with_name("golden")
# Unlike the built-in locks, these never change.
RELEASED_LOCKS = Path(__file__).parents[2] / "released/locks"


def with_released_lock(cell):
    return cell, read_lock(RELEASED_LOCKS / lock_name(cell))


def with_an_extension():
    cell, lock = with_released_lock(default_cell("llm-train", extensions=("causal-conv1d",)))
    pin = Pin("causal-conv1d", "1.6.0", "tar.gz", "0" * 64, "pypi", 30_000)
    return cell, replace(
        lock,
        request=replace(lock.request, extensions=(pin.name,)),
        packages=replace(lock.packages, wheels=(pin, *lock.packages.wheels)),
        backends={**lock.backends, pin.name: "setuptools.build_meta"},
    )


def with_files_and_steps():
    own = {
        "base_image": "registry.example.com/team/cuda:13.0",
        "apt": ("htop",),
        "env": {"HF_HOME": "/data/hf", "PROMPT": 'a "quoted" $$WORD', "PATH": "/opt/team:${PATH:-}"},
        "user": "trainer",
        "workdir": "/app",
        "labels": {"com.example.team": "vision"},
        "files": (StackFile(Path(__file__), "/opt/team/example.py"),),
        "run": ("python /opt/team/example.py", "echo done"),
    }
    return with_released_lock(default_cell("cuda-conda", **own))


KINDS = {
    "nvidia": lambda: with_released_lock(default_cell("llm-train")),
    "slim": lambda: with_released_lock(default_cell("llm-train", "slim")),
    "gaudi": lambda: with_released_lock(next(c for c in built_in_cells() if c.versions.gaudi == "1.22.0")),
    "extension": with_an_extension,
    "files-and-steps": with_files_and_steps,
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_dockerfile_equals_its_golden_file(kind):
    cell, lock = KINDS[kind]()
    rendered = render(cell, lock, nominal_base(cell), "2027-W01" if kind == "slim" else "")
    # That hash also covers every script that the image holds.
    text = rendered.context.files["Dockerfile"].replace(rendered.manifest.inputs, "HASH")
    golden = GOLDEN / f"{kind}.Dockerfile"
    if os.environ.get("RENEW_GOLDEN_FILES"):
        golden.write_text(text)
    assert text == golden.read_text(), "If this change is meant, run `make golden`."
