import json
import shutil
from dataclasses import replace

import pytest

from imagebuilder.compat.ops import plan_ops
from imagebuilder.lock.lockfile import Pin
from imagebuilder.paths import BUILT_IN
from imagebuilder.render import compiled
from imagebuilder.render.base import nominal_base
from imagebuilder.render.dockerfile import render
from tests.cells import default_cell, lock_of


def jobs(**sections):
    """Each keyword names packages that a section of llm-train's lock gains, or has in another release."""
    cell = default_cell("llm-train")
    lock = lock_of(cell)
    for section, names in sections.items():
        pins = [pin for pin in getattr(lock.packages, section) if pin.name not in names]
        pins += [Pin(name, "1", "tar.gz", "0" * 64, "pypi", 1) for name in names]
        lock = replace(lock, packages=replace(lock.packages, **{section: tuple(pins)}))
    lock = replace(lock, backends={pin.name: "backend" for pin in lock.packages.wheels})
    return {
        each.pin.name: json.loads(each.job) for each in compiled.plan_compiled(cell, lock, plan_ops(cell))
    }


def test_an_extension_compiles_with_torch_and_cuda_however_it_came():
    planned = jobs(wheels=["flash-attn", "torch-scatter", "transformer-engine-torch", "langdetect"])
    assert [name for name, job in planned.items() if not job["uses_torch"]] == ["langdetect"]
    assert planned["torch-scatter"]["environment"]["FORCE_CUDA"] == "1"


@pytest.mark.parametrize(
    ("change", "changes_key"),
    [
        ({"build": ["setuptools"]}, True),
        ({"build": ["py-cpuinfo"]}, True),
        ({"build": ["pybind11"]}, True),
        ({"python": ["numpy"]}, True),
        ({"python": ["ffmpeg"]}, False),
        ({"wheels": ["fsspec", "datasets"], "build": ["fsspec"]}, False),
        ({"wheels": ["transformer-engine-torch"], "build": ["pip"]}, False),
    ],
)
def test_the_key_follows_build_requirements_and_no_other_package(change, changes_key):
    assert (jobs(**change)["deepspeed"]["inputs"] != jobs()["deepspeed"]["inputs"]) is changes_key


@pytest.mark.parametrize(
    ("script", "recompiled"),
    [
        ("build/compile/ninja_build.py", {"deepspeed", "flash-attn"}),
        ("build/compile/a_new_one.py", {"deepspeed", "flash-attn"}),
        ("build/fetch/fetch-source", {"deepspeed", "flash-attn"}),
        ("build/finish/link-cuda", {"deepspeed", "flash-attn"}),
        ("build/compile/lean_headers.py", {"deepspeed"}),
        ("build/compile/deepspeed_ops.py", {"deepspeed"}),
        ("build/compile/stray.pyc", set()),
        ("build/finish/finish-image", set()),
    ],
)
def test_the_key_follows_the_scripts_that_can_change_a_module(tmp_path, monkeypatch, script, recompiled):
    before = jobs(wheels=["flash-attn"])
    shutil.copytree(BUILT_IN / "dockerfiles", tmp_path / "dockerfiles")
    with (tmp_path / "dockerfiles" / script).open("a") as file:
        file.write("changed = True\n")
    monkeypatch.setattr(compiled, "BUILT_IN", tmp_path)
    monkeypatch.setattr(compiled, "_scripts", compiled._scripts.__wrapped__)
    after = jobs(wheels=["flash-attn"])
    assert {name for name in after if after[name]["inputs"] != before[name]["inputs"]} == recompiled


@pytest.mark.parametrize("part", ["COMPILE", "COMPILER_ENVIRONMENT"])
def test_the_key_follows_the_compilers_command_and_variables(monkeypatch, part):
    before = jobs()
    monkeypatch.setattr(compiled, part, getattr(compiled, part) * 2)
    monkeypatch.setattr(compiled, "_scripts", compiled._scripts.__wrapped__)
    assert jobs()["deepspeed"]["inputs"] != before["deepspeed"]["inputs"]


@pytest.mark.parametrize(("stack", "has_them"), [("megatron", True), ("llm-train", False)])
def test_only_deepspeed_compiles_without_the_stacks_apt_packages(stack, has_them):
    cell = default_cell(stack, apt=("libpq-dev",))
    stages = render(cell, lock_of(cell), nominal_base(cell)).plan.stages
    assert ("libpq-dev" in str(stages[stages["compiler"].parent].instructions)) is has_them


def test_every_script_of_the_key_exists():
    assert all(list((BUILT_IN / "dockerfiles").glob(pattern)) for pattern in compiled.SCRIPTS)
