"""`init --from`, and the entry that follows a conflict, with the real uv and rattler on made-up releases."""

import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import main
from imagebuilder.site.mirrors import Site
from tests.stand_ins.index import metadata, sdist, wheel
from tests.unit.lock.test_upgrade import NOW, upload, upload_wheels, write_channel
from tests.unit.lock.test_workable import CONDA

TORCH = ["pip 99 30", *(f"torch {v} 30" for v in ("2.9.1", "2.10.0", "2.11.0", "2.13.0", "2.14.1", "2.16.0"))]
SERVE = ["serve 1 30 torch==2.9.1", "serve 2 30 torch==2.13.0"]
SHARED = ["core 1 30", "core 2 30", "old 1 30 core<2", "new 1 30 core>=2"]


@pytest.fixture(autouse=True)
def no_built_in_pins(monkeypatch):
    monkeypatch.setattr("imagebuilder.pipeline.cell_search.nearest_built_in", lambda _: None)


@pytest.fixture
def init(lock):
    """Runs it on these requirements, and gives the exit status, the messages and the JSON."""
    Path("stacks").rmdir()
    upload_wheels(lock.index, TORCH)

    def command(*arguments):
        flags = ["--pip-index", lock.index.url]
        return CliRunner().invoke(main, [*arguments, *flags], catch_exceptions=False)

    def run(requirements, releases=(), flags=""):
        upload_wheels(lock.index, releases)
        Path("requirements.txt").write_text("\n".join(requirements.split()))
        result = command("init", "--from", ".", "--name", "own", "--json", *flags.split())
        return result.exit_code, result.stderr, json.loads(result.stdout or "{}")

    run.command, run.index = command, lock.index
    return run


def test_torch_follows_the_package_that_is_bound_to_it_and_the_lock_is_kept(init):
    _, said, done = init("serve", SERVE, "--gpu h100")
    assert (done["cell"]["torch"], done["cell"]["deepspeed"], done["cell"]["gpus"]) == (
        "2.13.0",
        None,
        ["9.0"],
    )
    assert re.match(r"serve.* needs torch==2.13.0", done["reasons"]["torch 2.13.0 (cu130, from PyPI)"])
    assert said.count("locking") == 1
    assert done["next"] == ["imagebuilder", "build", "--stack", "own"]
    assert init.command("lock", "--locked").exit_code == 0


def test_a_conflict_gets_an_entry_that_locks(lock):
    status, said, _ = lock("serve>=2", TORCH + SERVE)
    (entry,) = re.findall(r"(?m)^ +- (\{.*\})$", said)
    assert (status, "cuda: 13.0.2" in entry) == (1, True)
    assert lock("serve>=2", cell=entry)[2]["torch"] == "2.13.0"


def test_existing_files_are_refused_before_anything_is_resolved(init):
    Path("matrix.yaml").write_text("mine")
    status, said, _ = init("torch")
    assert (status, Path("matrix.yaml").read_text(), init.index.asked) == (2, "mine", [])
    assert "already there" in said


@pytest.mark.full
def test_an_offline_refusal_gets_an_entry_that_locks(lock):
    _, said, _ = lock("torch<2.11", TORCH)
    (entry,) = re.findall(r"(?m)^ +- (\{.*\})$", said)
    assert lock("torch<2.11", cell=entry)[2]["torch"] == "2.10.0"


@pytest.mark.full
def test_an_old_driver_gets_pypis_newest_build_and_the_gpus_that_it_knows(init):
    _, _, done = init("torch", flags="--driver 535")
    assert (done["cell"]["torch"], done["cell"]["gpus"]) == ("2.10.0", ["8.0", "9.0"])
    assert "driver 580" in done["reasons"]["torch 2.10.0 (cu128, from PyPI)"]


@pytest.mark.full
def test_an_unreachable_index_is_named_with_the_driver_that_does_without_it(init):
    status, said, _ = init("serve>=2", SERVE, "--gpu h100 --driver 570")
    assert status == 3
    assert "--pytorch-index" in said and "With driver 580 or later it locks, with torch 2.13.0" in said


@pytest.mark.full
def test_a_refusal_writes_nothing_and_its_override_works(init):
    status, said, _ = init("old new torch", SHARED)
    assert (status, sorted(path.name for path in Path().iterdir())) == (1, ["channel", "requirements.txt"])
    assert "new (requirements.txt:2) conflicts with old (requirements.txt:1)" in said
    override = re.search(r"overrides: \[(.*?)\]", said)[1]
    assert init("old new torch", flags=f"--override {override}")[0] == 0


@pytest.mark.full
def test_a_default_extra_that_cannot_lock_is_left_out(init):
    Path("requirements-train.txt").write_text("new")
    _, _, done = init("old", SHARED)
    assert (done["extras"], done["extras_left_out"]) == ([], ["train"])
    assert "train" in done["notes"][0]
    assert init("old", flags="--extra train --force")[0] == 1


@pytest.mark.full
@pytest.mark.parametrize(("code", "torch"), [("import jax", None), ("import torch", "2.16.0")])
def test_torch_that_no_file_lists_is_there_if_the_code_imports_it(init, code, torch):
    Path("train.py").write_text(code)
    assert init("core", SHARED)[2]["cell"]["torch"] == torch


@pytest.mark.full
def test_an_old_deepspeed_that_comes_as_a_dependency_holds_torch(init):
    files = {"PKG-INFO": metadata("deepspeed", "0.18.0", ["torch"]), "setup.py": "import torch"}
    files |= {f"op_builder/{op}.py": f'    NAME = "{op}"' for op in ("cpu_adam", "fused_adam", "async_io")}
    upload(init.index, sdist("deepspeed", "0.18.0", files), NOW)
    tools = [
        f"{name} 99 30" for name in ("setuptools", "wheel", "packaging", "ninja", "numpy", "nvidia-ml-py")
    ]
    status, said, done = init("trainer", ["trainer 1 30 deepspeed", *tools], "--gpu h100")
    assert status == 0, said
    assert (done["cell"]["torch"], done["cell"]["deepspeed"]) == ("2.11.0", "0.18.0")


@pytest.mark.full
def test_an_old_pin_gets_the_python_that_it_has_a_wheel_for(init, tmp_path, monkeypatch):
    channel = write_channel(tmp_path / "more", [*CONDA, "python 3.10.1 30"])
    monkeypatch.setattr(Site, "conda_channel", channel.base_url)
    files = {"PKG-INFO": metadata("aged", "1", []).replace("2.1", "2.2")}
    upload(init.index, sdist("aged", "1", files), NOW)
    upload(init.index, wheel("aged", "1", tag="cp310-cp310-manylinux2014_x86_64"), NOW)
    _, _, done = init("aged==1", ["setuptools 99 30", "wheel 99 30"])
    assert "no wheel of aged 1" in done["reasons"]["Python 3.10"]
