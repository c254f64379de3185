import json

import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import main

MATRIX = """\
stacks:
  cuda-conda:
    - {cuda: 13.0.2, gpus: [a100, h100]}
    - {cuda: 13.0.2, gpus: [h100]}
    - {cuda: 13.0.2, gpus: [h100], os: ubuntu22.04}
  gaudi-train:
    - {gaudi: 1.24.1}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    return lambda *arguments: CliRunner().invoke(main, arguments, catch_exceptions=False)


def entries(result):
    return json.loads(result.stdout.removeprefix("cells="))


def test_each_id_selects_its_cell_and_no_other(run):
    ids = [entry["id"] for entry in entries(run("list", "--actions"))]
    assert len(ids) == 4
    for one in ids:
        for command in ("list", "check"):
            assert [
                cell["id"] for cell in json.loads(run(command, "--cell", one, "--json").stdout)["cells"]
            ] == [one]


@pytest.mark.parametrize(
    ("runners", "waived", "expected"),
    [
        ("", "", [([], False, ""), ([], False, ""), ([], False, "")]),
        (
            "",
            "h100 gaudi",
            [([], False, "--waive=9.0"), ([], False, "--waive=9.0"), ([], False, "--waive=gaudi")],
        ),
        ("H200", "", [(["H200"], False, ""), (["H200"], True, ""), ([], False, "")]),
        ("h100", "a100 h100 b200", [(["h100"], True, "--waive=8.0"), (["h100"], True, ""), ([], False, "")]),
        ("a100, h100 gaudi", "", [(["a100", "h100"], True, ""), (["h100"], True, ""), (["gaudi"], True, "")]),
    ],
)
def test_a_cell_is_promoted_only_if_it_runs_somewhere_and_the_rest_is_waived(run, runners, waived, expected):
    both, one, _, gaudi = entries(run("list", "--actions", "--runners", runners, "--waive", waived))
    assert [(e["runners"], e["promote"], e["waivers"]) for e in (both, one, gaudi)] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            ["list", "--cell", "gaudi-train-gaudi1.24.1-py3.12-torch2.11.0"],
            "Did you mean gaudi-train-gaudi1.24.1-",
        ),
        (["build", "--cell", ""], "has no cell ''"),
        (["lock", "--cell", "x", "--all"], "contradict"),
        (["list", "--actions", "--runners", "linux"], "unknown GPU 'linux'"),
        (["list", "--runners", "h100"], "need --actions"),
        (["list", "--actions", "--json"], "not both"),
    ],
)
def test_bad_input_is_explained_and_prints_no_matrix(run, arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("stack", "count"),
    [
        ("extensions: [causal-conv1d]", 0),
        ("extensions: [flash-attn]", 8),
        ("{extensions: [flash-attn], recipes: {flash-attn: {shards_per_gpu: 0}}}", 0),
        ("{extensions: [mmcv], recipes: {mmcv: {shards_per_gpu: 3}}}", 6),
    ],
)
def test_only_a_cell_with_a_long_compile_has_shards(run, tmp_path, stack, count):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/mine.yaml").write_text(stack)
    (tmp_path / "matrix.yaml").write_text("stacks: {mine: {cuda: 13.0.2, torch: 2.14.1, gpus: [a100, h100]}}")
    (entry,) = entries(run("list", "--actions"))
    assert entry["shards"] == [f"{number + 1}/{count}" for number in range(count)]


def test_more_cells_than_actions_takes_are_refused(run, monkeypatch):
    monkeypatch.setattr("imagebuilder.pipeline.actions.MOST_JOBS", 3)
    assert run("list", "--actions").exit_code == 2
    assert run("list", "--actions", "--stack", "cuda-conda").exit_code == 0
