"""A stack's constraints, overrides, wishes and direct sources, against its cell."""

import pytest

from imagebuilder.compat.judge import check_cell
from imagebuilder.compat.nearest import nearest
from imagebuilder.spec.cell import Cell, Stack, Wish, combination
from imagebuilder.spec.direct import Direct

TORCH_2_8 = {"cuda": "12.8.1", "torch": "2.8.0", "python": "3.12"}
OLD = {"cuda": "12.1.1", "torch": "2.3.1", "deepspeed": "0.14.2"}


def judged(versions, **stack):
    return check_cell(Cell(Stack("s", **stack), combination(**versions), "matrix.yaml:1"))


def wish(key, value, **more):
    return {"wishes": (Wish(key, value, "file:3", **more),)}


def from_git(name):
    return (Direct("git", "https://127.0.0.1:9/fork", name),)


@pytest.mark.parametrize("key", ["pip", "constraints"])
@pytest.mark.parametrize(
    ("versions", "pin", "field", "value"),
    [
        (TORCH_2_8, "torch==2.9.1", "torch", "2.9.1"),
        (TORCH_2_8, "torch==2.8.0+cu126", "torch_build", "cu126"),
        (TORCH_2_8, "triton==3.5.1", "torch", "2.9.1"),
        (OLD, "deepspeed==0.17.5", "deepspeed", "0.17.5"),
        (OLD, "numpy==2.2.6", "deepspeed", "0.14.4"),
    ],
)
def test_a_pin_is_refused_with_its_origin_and_leads_to_a_cell(key, versions, pin, field, value):
    cell = judged(
        versions | {"torch_build": "cu128"} if "+" in pin else versions,
        **{key: (pin,)},
        origins={pin: "uv.lock:7"},
    )
    assert f"{pin} (uv.lock:7) conflicts" in cell.problems[0].message
    assert getattr(nearest(cell).versions, field) == value


def test_a_library_for_another_cuda_may_not_overwrite_torchs():
    cu130 = {"cuda": "13.0.2", "torch": "2.9.1"}
    cell = judged(cu130, pip=("nvidia-nccl-cu12==2.27.5",))
    assert "overwrite the files of nvidia-nccl-cu13" in cell.problems[0].message
    assert nearest(cell).versions.torch_build == "cu128"
    assert not judged(cu130, constraints=("nvidia-nccl-cu12==2.27.5",)).problems


def test_a_constraint_narrows_a_package_and_asks_for_none():
    assert not judged(TORCH_2_8, constraints=("vllm==0.10.0", "apex==0.1")).problems
    assert (
        "torch==2.7.1" in judged(TORCH_2_8, pip=("vllm",), constraints=("vllm==0.10.0",)).problems[0].message
    )
    assert (
        "No version of trl"
        in judged(TORCH_2_8, pip=("trl<1",), constraints=("trl==1.2",)).problems[0].message
    )


@pytest.mark.parametrize("pin", ["torch==2.0.1", "deepspeed==0.9.5"])
def test_a_pin_before_the_tables_is_refused_with_the_override_that_lifts_it(pin):
    (problem,) = judged(OLD, pip=(pin,)).problems
    assert "No release that imagebuilder supports" in problem.fix
    assert not judged(OLD, pip=(pin,), overrides=(problem.fix.split("'")[1],)).problems


@pytest.mark.parametrize(
    ("versions", "pip", "override", "doubt"),
    [
        (TORCH_2_8, ("vllm==0.10.0",), "torch>=2.7", "may fail to load"),
        (TORCH_2_8, ("mamba-ssm==2.3.2.post1",), "triton==3.5.1", "lifts the cell's triton==3.4.0"),
        (
            TORCH_2_8,
            ("nvidia-nccl-cu12==2.28.9",),
            "nvidia-nccl-cu12==2.28.9",
            "lifts the cell's nvidia-nccl",
        ),
        (OLD, ("numpy>=2",), "numpy>=2", "lifts the cell's numpy<2"),
        (TORCH_2_8, ("trl<1", "trl>=1.2"), "trl==1.2", None),
        (TORCH_2_8, ("apex", "vllm==0.10.0"), "apex; sys_platform == 'never'", "still refused"),
    ],
)
def test_an_override_lifts_what_it_explains_and_nothing_else(versions, pip, override, doubt):
    before, after = judged(versions, pip=pip), judged(versions, pip=pip, overrides=(override,))
    assert len(after.problems) == len(before.problems) - 1
    if not after.problems:
        assert any(doubt in text for text in after.unknown) if doubt else not after.unknown


def test_an_override_of_torch_does_not_keep_the_torchvision_of_another():
    old = ("torch==2.0.1", "torchvision==0.15.2")
    versions = TORCH_2_8 | {"python": "3.11"}
    (problem,) = judged(versions, pip=old, constraints=old, overrides=("torch",)).problems
    assert problem.message.count("torchvision==0.15.2") == 1 and "overrides: [torchvision]" in problem.fix
    cell = judged(versions, pip=old, overrides=("torch", "torchvision"))
    assert (cell.problems, cell.derived.torchvision) == ((), "0.23.0")


def test_what_an_override_lifts_is_no_longer_derived():
    assert "numpy<2" not in judged(OLD, overrides=("numpy>=2",)).derived.pins
    assert "numpy<2" in judged(OLD, overrides=("numpy>=1.20",)).derived.pins
    assert judged(TORCH_2_8, overrides=("nvidia-nccl-cu12==2.28.9",)).derived.torch_nccl is None


@pytest.mark.parametrize("override", ["torch==2.4.0", "deepspeed>=0.16"])
def test_no_override_changes_the_cells_torch_or_deepspeed(override):
    assert f"The override {override} conflicts" in judged(OLD, overrides=(override,)).problems[0].message


@pytest.mark.parametrize(
    ("key", "value", "field", "met_by"),
    [
        ("python", ">=3.10,<3.12", "python", "3.11"),
        ("python", "==3.13.2", "python", "3.13"),
        ("cuda", "==12.6.*", "cuda", "12.6.3"),
        ("cuda", ">=13", "cuda", "13.0.2"),
        ("torch_build", "cu126", "torch_build", "cu126"),
    ],
)
def test_a_wish_is_met_where_the_matrix_is_silent_and_refused_where_it_is_not(key, value, field, met_by):
    steered = judged({"torch": "2.9.1"}, **wish(key, value))
    assert not steered.problems and getattr(steered.versions, field)[:4] == met_by[:4]
    stated = judged(TORCH_2_8 | {"torch": "2.9.1", "torch_build": "cu128"}, **wish(key, value))
    assert [problem.message.startswith("file:3 asks for") for problem in stated.problems] == [True]
    assert not nearest(stated).problems


def test_an_offered_build_is_taken_where_it_exists_and_holds_torch_back_nowhere():
    offer = wish("torch_build", "cu118", needed=False)
    assert judged({"torch": "2.5.1"}, **offer).versions.torch_build == "cu118"
    assert judged({"deepspeed": "0.20.4"}, **offer).versions == judged({"deepspeed": "0.20.4"}).versions


def test_a_needed_build_gives_the_cell_a_torch():
    assert (
        judged({"cuda": "12.6.3"}, pip=("torch",), **wish("torch_build", "cu126")).versions.torch_build
        == "cu126"
    )


def test_a_build_in_a_requirement_chooses_the_toolkit():
    v = judged({"deepspeed": "0.20.4"}, pip=("torch==2.9.0+cu130",)).versions
    assert (v.torch, v.torch_build, v.cuda[:4]) == ("2.9.0", "cu130", "13.0")


@pytest.mark.parametrize(
    "stack",
    [
        wish("cuda", "==11.7.*"),
        wish("torch_build", "cu117"),
        wish("torch_build", "cu118", needed=False),
        wish("cuda", "==11.8.*") | {"overrides": ("torch==2.8.0",)},
    ],
)
def test_a_wish_that_need_not_be_met_is_a_note(stack):
    cell = judged(TORCH_2_8, **stack)
    assert not cell.problems and cell.notes[0].startswith("file:3")


def test_a_preferred_range_is_not_put_on_a_package_from_git():
    assert "transformers<4.51" in judged(OLD, pip=("transformers",)).derived.pins
    assert (
        "transformers<4.51"
        not in judged(OLD, pip=("transformers",), direct=from_git("transformers")).derived.pins
    )


def test_a_fork_of_deepspeed_is_taken_for_the_cells_release():
    fork = {"pip": ("deepspeed<0.13",), "direct": from_git("deepspeed")}
    cell = judged(OLD, **fork)
    assert not cell.problems and any("take for release 0.14.2" in note for note in cell.notes)
    assert "fails to import" in judged(OLD | {"torch": "2.4.1"}, **fork).problems[0].message


@pytest.mark.parametrize(("text", "fix"), [("Apex==0.1", "NVIDIA/apex"), ("pytorch", "called torch")])
def test_a_namesake_on_pypi_is_refused(text, fix):
    for key in ("pip", "extensions"):
        (problem,) = judged(TORCH_2_8, **{key: (text,)}).problems
        assert fix in problem.fix


@pytest.mark.parametrize("text", ["apex", "vllm==0.10.0"])
def test_a_package_from_elsewhere_is_not_judged_by_pypis(text):
    name = text.partition("=")[0]
    assert not judged(TORCH_2_8, pip=(text,), pip_sources={name: "corp"}).problems
    assert not judged(TORCH_2_8, pip=(text,), direct=from_git(name)).problems


def test_a_build_from_source_is_not_bound_as_the_wheel_is():
    assert not judged(TORCH_2_8, extensions=("xformers==0.0.30",)).problems
