"""An image from a private repository, a wheel's address and the stack's own folder."""

import shutil
from pathlib import Path

import pytest

from imagebuilder.lock.source_cache import cached
from imagebuilder.paths import state_folder
from imagebuilder.release.inventory import read_inventory
from tests.integration.test_secrets import blobs_of
from tests.product import built, stages_run, statuses, write_stack
from tests.stand_ins.git import commit, git, git_host, write
from tests.stand_ins.index import wheel

PASSWORD = "pass-for-git-7c1f"
FROM_GIT = """
[build-system]
requires = ["setuptools", "setuptools-scm"]
build-backend = "setuptools.build_meta"
[project]
name = "kit"
dynamic = ["version"]
[tool.setuptools_scm]
root = ".."
"""
SETUP = """
import os, subprocess
from setuptools import setup
commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
facts = [commit, open("../third/note").read(), os.environ["KIT_MODE"]]
open("kit/built.py", "w").write(f"FACTS = {facts}")
setup(packages=["kit"])
"""
OWN = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
[project]
name = "own"
version = "0.1"
dependencies = ["kit @ git+https://git.invalid/kit@main#subdirectory=py", "ready"]
[tool.hatch.metadata]
allow-direct-references = true
"""
SHOW = (
    "import kit.built, own, ready, importlib.metadata as m, importlib.resources as r;"
    "print(*kit.built.FACTS, m.version('kit'), r.read_text('kit', 'data.bin'), own.__file__, own.X)"
)


@pytest.mark.full
def test_an_image_from_every_kind_of_source(engine, project, tmp_path_factory, monkeypatch):
    hosted = tmp_path_factory.mktemp("hosted")
    inner = commit(hosted / "inner", {"note": "inner"})
    files = {
        "py/pyproject.toml": FROM_GIT,
        "py/setup.py": SETUP,
        "py/kit/__init__.py": "",
        "py/kit/data.bin": "data",
    }
    wanted = commit(hosted / "kit", files, [("third", "../inner", inner)])
    git(hosted / "kit", "tag", "v1.4")
    _, name, content = wheel("ready", "2.0")
    (hosted / name).write_bytes(content)
    commit(project, {"pyproject.toml": OWN, "own/__init__.py": "X = 1", ".gitignore": "runs/\nconfig/\n"})
    write(project, {".env": f"TOKEN={PASSWORD}", "runs/log": PASSWORD})
    pip = ["-e ..", f"https://git.invalid/{name}"]
    write_stack(project, pip=pip, recipes={"kit": {"environment": {"KIT_MODE": "fast"}}})
    write(project, {"matrix.yaml": "stacks: {mine: {cuda: 13.0.2, python: 3.12}}"})

    with git_host(hosted, f"me:{PASSWORD}") as host:
        monkeypatch.setenv("IMAGEBUILDER_SOURCE_MIRRORS", f"git.invalid=http://me:{PASSWORD}@{host.address}")
        first = built("--stack=mine")
        assert statuses(first)["imports"] == "passed"
        assert not stages_run(built("--stack=mine", "--no-test")["progress"])

        # As on another machine, after the branch has moved and the code was edited.
        shutil.rmtree(cached(""))
        commit(hosted / "kit", {"py/kit/data.bin": "later"})
        write(project, {"own/__init__.py": "X = 2"})
        second = built("--stack=mine", "--locked", "--no-test")
    assert {stage for stage in stages_run(second["progress"]) if "-" in stage} == {"compile-own", "built-own"}

    image = second["image"]
    said = engine.output("run", "--rm", "--network=none", image, "python", "-c", SHOW)
    assert said.split() == [wanted, "inner", "fast", "1.4", "data", "/opt/src/own/own/__init__.py", "2"]
    origins = {each.name: each.origin for each in read_inventory(engine, image).packages if each.origin}
    assert (origins["kit"], origins["own"], origins["ready"][:7]) == (f"git:{wanted}", "folder", "sha256:")
    written = [*Path().glob("locks/*"), *(path for path in state_folder().rglob("*") if path.is_file())]
    assert not [path for path in written if PASSWORD in path.read_text()]
    assert not any(PASSWORD.encode() in blob for blob in blobs_of(engine, image))
    engine.output("rmi", image)
