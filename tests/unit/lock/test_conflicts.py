"""What `imagebuilder lock` says of a conflict, with the real uv and rattler on made-up releases."""

import re
from pathlib import Path

import pytest

from imagebuilder.lock.proof import claims
from tests.stand_ins.index import metadata, sdist, wheel
from tests.unit.lock.test_upgrade import NOW, upload, write_channel
from tests.unit.lock.test_workable import CONDA, TORCH

SHARED = ["core 1 30", "core 2 30", "old 1 30 core<2", "new 1 30 core>=2,<3", "bystander 1 30 core"]


def error(said):
    return said.partition("error: ")[2].splitlines()


def test_a_conflict_with_torch_is_not_blamed_on_torchvision_and_its_proof_is_logged(lock):
    vision = ["torchvision 0.28.0 30 torch==2.13.0", "torchvision 0.29.1 30 torch==2.14.1"]
    serve = [f"serve 1.{minor} 30 torchvision==0.28.0 torch==2.13.0" for minor in range(3)]
    status, said, _ = lock("serve>=1 torchvision", TORCH + vision + serve)
    assert status == 1
    assert error(said)[:2] == [
        "serve>=1 (stacks/own.yaml:1) conflicts with torch==2.14.1 (the cell, matrix.yaml:1).",
        "serve 1.2 needs torch==2.13.0.",
    ]
    assert "overrides" not in said
    assert "No solution found" in Path(re.search(r"proof is in (\S+)", said)[1]).read_text()


def test_a_pin_that_is_too_tight_gets_an_override_that_works(lock):
    _, said, _ = lock("bystander new old", TORCH + SHARED)
    assert "bystander" not in said
    assert all(text in error(said)[1] for text in ("old 1 needs core<2", "new 1 needs core>=2,<3"))
    status, _, locked = lock("bystander new old", more=re.search(r"`(overrides: .*?)`", said)[1])
    assert (status, locked["core"]) == (0, "2")


@pytest.mark.full
def test_a_parents_requirement_gets_a_line_that_works(lock):
    Path("stacks/parent.yaml").write_text("pip: [core>=2]")
    _, said, _ = lock("old", TORCH + SHARED, more="extends: parent")
    assert "core>=2 (stacks/parent.yaml:1)" in said
    assert "Add `pip: [core]` to own, which replaces parent's line" in said
    assert lock("old core", more="extends: parent")[2]["core"] == "1"


@pytest.mark.full
def test_no_override_is_suggested_against_a_lower_bound(lock):
    _, said, _ = lock("new core==1", TORCH + SHARED)
    assert "Loosen core==1 at stacks/own.yaml:1. The stack then resolves, with core 2." in said
    assert "overrides" not in said


@pytest.mark.full
def test_a_requirement_that_fails_alone_is_named_alone(lock):
    _, said, _ = lock("bystander core==9", TORCH + SHARED)
    assert error(said)[0] == "core==9 (stacks/own.yaml:1) cannot be installed."
    assert "no version of core==9" in error(said)[1]


@pytest.mark.full
def test_a_conda_conflict_names_its_sides(lock, tmp_path):
    write_channel(tmp_path / "channel", [*CONDA, "python 3.9.0 30", "jq 1 30", "legacy 1 30 python<3.10"])
    _, said, _ = lock("", TORCH, more="conda: [jq, legacy]")
    sides = "legacy (stacks/own.yaml:2) conflicts with python=3.12 (the cell, matrix.yaml:1)."
    assert error(said)[0] == f"On conda-forge, {sides}"


@pytest.mark.parametrize(
    ("proof", "expected"),
    [
        ("Because a==1 depends on b<2 and this cell depends on b>=2, we", [("a==1", "b<2")]),
        (
            "Because a>=1,<2 depends on b==1.* and c>3 depends on b>1.",
            [("a>=1,<2", "b==1.*"), ("c>3", "b>1")],
        ),
        ("Because all versions of a depend on b and c[x]>1, we", [("a", "b"), ("a", "c[x]>1")]),
        ("Because a==1 depends on b{sys_platform == 'linux'}==2 and only b<2 is", [("a==1", "b==2")]),
        (
            "Because a==1 depends on one of:\n    b<2\n    b>2\n\n and c",
            [("a==1", "b<2 or b>2"), ("a==1", "c")],
        ),
    ],
)
def test_claims_are_read_from_a_proof(proof, expected):
    assert list(claims(proof)) == expected


@pytest.mark.full
def test_a_source_in_rust_gives_way_to_a_wheel_or_is_refused(lock):
    files = {
        "PKG-INFO": metadata("tokens", "2", []).replace("2.1", "2.2"),
        "pyproject.toml": '[build-system]\nrequires = ["maturin>=1"]',
    }
    upload(lock.index, sdist("tokens", "2", files), NOW)
    status, said, _ = lock("tokens>1", [*TORCH, "tokens 1 30", "maturin 1 30"])
    assert (status, "tokens 2 (stacks/own.yaml:1), which has no wheel for Python 3.12" in said) == (1, True)
    assert lock("tokens")[2]["tokens"] == "1"


@pytest.mark.full
def test_a_conflict_among_build_requirements_names_the_source(lock):
    files = {
        "PKG-INFO": metadata("legacy", "1", []).replace("2.1", "2.2"),
        "pyproject.toml": '[build-system]\nrequires = ["core==1"]',
    }
    upload(lock.index, sdist("legacy", "1", files), NOW)
    _, said, _ = lock("legacy new", TORCH + SHARED)
    assert "core==1 (for building legacy 1, which has no wheel for Python 3.12)" in error(said)[0]
    assert "core==2 (in the image)" in error(said)[0]


@pytest.mark.full
def test_the_cells_python_is_named_as_a_side(lock):
    upload(lock.index, wheel("modern", "1"), NOW, **{"requires-python": ">=3.14"})
    _, said, _ = lock("modern", TORCH)
    assert error(said)[0] == "modern (stacks/own.yaml:1) conflicts with Python 3.12 (the cell)."
    assert "needs Python>=3.14" in error(said)[1]


@pytest.mark.full
def test_narrowing_never_asks_an_index_for_a_package_that_has_an_address(lock):
    files = [wheel("ours", "1", ["inner", "old"]), wheel("inner", "1")]
    for _, name, content in files:
        Path("stacks", name).write_bytes(content)
    status, said, _ = lock(
        " ".join(["new", *(f"./{name}" for _, name, _ in files)]), [*TORCH, *SHARED, "inner 9 30"]
    )
    assert (status, "file://" in said) == (1, False)
    assert error(said)[0] == "ours (stacks/own.yaml:1) conflicts with new (stacks/own.yaml:1)."
    assert not [path for path in lock.index.asked if "inner" in path]
