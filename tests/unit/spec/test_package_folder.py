"""What of a local package's folder an image gets."""

import os

import pytest

from imagebuilder.errors import BadInput
from imagebuilder.spec.package_folder import MOST_BYTES, package_contents
from tests.stand_ins.git import commit, write


def test_only_the_package_goes_in(tmp_path):
    kept = {
        "setup.py": "",
        "kit/a.py": "",
        "locks/__init__.py": "",
        ".gitignore": "runs/",
        ".dockerignore": "data",
    }
    commit(tmp_path, kept)
    others = [".env", "runs/1/log", "data/rows", "env[1]/pyvenv.cfg", "kit/__pycache__/a.pyc"]
    write(tmp_path, dict.fromkeys([*others, "matrix.yaml", "stacks/own.yaml", "locks/own.toml"], "x"))
    entries = package_contents(tmp_path, tmp_path / "matrix.yaml").entries
    assert {name for name, entry in entries.items() if entry.kind == "file"} == kept.keys()


def test_a_folder_past_the_limit_is_refused(tmp_path):
    (tmp_path / "model.ckpt").touch()
    os.truncate(tmp_path / "model.ckpt", MOST_BYTES + 1)
    with pytest.raises(BadInput, match=r"largest file is model\.ckpt"):
        package_contents(tmp_path)
