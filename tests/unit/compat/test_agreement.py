"""`check`, `lock` and `render` give one answer, and `check` vouches only for what it has judged."""

from dataclasses import replace
from pathlib import Path

import pytest

from imagebuilder.lock.lockfile import Pin, write_lock
from imagebuilder.lock.request import request_for
from imagebuilder.lock.store import lock_name
from imagebuilder.pipeline.cells import Selection, select_cells
from tests.cells import default_cell, lock_of

V100 = "cuda: 12.8.1, torch: 2.10.0, gpus: [v100, a100]"
GAUDI = "gaudi: 1.22.0"


def project(stack, versions):
    Path("stacks").mkdir()
    Path("stacks/mine.yaml").write_text(f"{{{stack}}}")
    Path("stacks/requirements.txt").write_text("Flash_Attn==2.8.3\n")
    Path("matrix.yaml").write_text(f"stacks: {{mine: [{{{versions}}}]}}")
    return select_cells(Selection(), every=True, base="nvidia")[0]


def store_lock(cell, *archives):
    lock = lock_of(default_cell("pytorch"))
    wheels = (*lock.packages.wheels, *(Pin(name, "1", "tar.gz", "0" * 64, "pypi", 1) for name in archives))
    lock = replace(lock, request=request_for(cell), packages=replace(lock.packages, wheels=wheels))
    write_lock(Path("locks", lock_name(cell)), lock)


def assert_all_refuse(run, reason):
    for command in ("check", "lock --locked", "render --locked --out out"):
        result = run(command)
        assert (result.exit_code, reason in result.output) == (1, True), f"{command}: {result.output}"


@pytest.mark.parametrize(
    ("stack", "versions", "reason"),
    [
        ("extensions: flash-attn", V100, "which V100 (sm_70) lacks"),
        ("pip: flash-attn", V100, "which V100 (sm_70) lacks"),
        ("requirements: requirements.txt", V100, "which V100 (sm_70) lacks"),
        ("pip: 'transformer-engine[pytorch]'", "cuda: 11.8.0", "needs CUDA 12.0"),
        ("extensions: anything", GAUDI, "takes wheels only"),
        ("pip: mamba-ssm", GAUDI, "takes wheels only"),
        ("conda: numpy", GAUDI, "keeps the vendor's"),
        ("conda: torchvision", V100, "would replace the cell's torch"),
        ("conda: python=3.11", V100, "conflicts with the cell's python==3.12"),
        ("conda: numpy>=2", "cuda: 12.1.1, torch: 2.2.2", "conflicts with the cell's numpy<2"),
        (
            "extensions: deepspeed==0.19.0",
            f"{V100}, deepspeed: 0.20.4",
            "conflicts with the cell's deepspeed",
        ),
        ("pip: [trl<1, trl>=1.2]", V100, "No version of trl"),
        ("pip: []", "gaudi: 1.99.0", "named after its torch"),
    ],
)
def test_what_the_tables_know_is_refused_by_all_three(run, stack, versions, reason):
    project(stack, versions)
    assert_all_refuse(run, reason)


@pytest.mark.parametrize(
    ("versions", "reason"), [(V100, "which V100 (sm_70) lacks"), ("cuda: 13.0.2", "the cell has none")]
)
def test_so_is_what_only_the_lock_shows(run, versions, reason):
    store_lock(project("pip: trainer", versions), "flash-attn")
    assert_all_refuse(run, reason)


@pytest.mark.parametrize(
    "stack",
    [
        "pip: flash-attn, pip_sources: {flash-attn: corp}",
        "pip: \"flash-attn; python_version < '3.11'\"",
        "conda: [python=3.12, 'numpy 1.26.*|2.*', ffmpeg]",
    ],
)
def test_what_may_work_is_not_refused(check, stack):
    project(stack, V100)
    assert check("")["ok"]


@pytest.mark.usefixtures("run")
@pytest.mark.parametrize("key", ["pip", "extensions"])
def test_transformer_engine_gets_a_torch_and_is_itself_a_wheel(key):
    request = request_for(project(f"{key}: 'transformer-engine[pytorch]'", "cuda: 13.0.2"))
    assert request.wants("torch") and request.wants("transformer-engine")


@pytest.mark.parametrize("wanted", ["vllm>=99", "no-such-package", "peft", "numpy>=2", "numpy==99"])
@pytest.mark.parametrize("cell", ["--cuda 13.0.2 --torch 2.14.1", "--stack pytorch --torch 2.14.1"])
def test_a_package_that_was_not_judged_is_unknown(run, check, cell, wanted):
    answer = check(f"{cell} --pip {wanted}")
    assert answer["ok"] and [f"Not judged: {wanted}." in text for text in answer["unknown"]] == [True]
    assert run(f"check {cell} --pip {wanted}").stdout.startswith("unknown")


def test_a_stacks_own_package_is_unknown_until_it_is_locked(check):
    cell = project("extends: pytorch, pip: trl", V100)
    assert "Not judged: trl." in check("")["unknown"][0]
    store_lock(cell)
    assert check("")["unknown"] == []
    assert "einops" in check("--pip einops")["unknown"][0]


def test_the_lines_that_the_refusal_of_apex_prints_lift_it(check):
    project("pip: apex", V100)
    extension, recipe, from_pypi = check("")["problems"][0]["fix"].split("`")[1::2]
    for lines in (f"{extension}, {recipe}", from_pypi):
        Path("stacks/mine.yaml").write_text(f"{{pip: apex, {lines}}}")
        assert check("")["ok"]


def test_an_extra_index_above_ordinary_packages_leaves_the_cell_alone(check):
    project("requirements: requirements.txt", "cuda: 13.0.2, torch: 2.14.1")
    Path("stacks/requirements.txt").write_text("--extra-index-url https://127.0.0.1:9/whl/cu118/\neinops\n")
    answer = check("")
    assert answer["ok"] and answer["cells"][0]["torch_build"] == "cu130"
