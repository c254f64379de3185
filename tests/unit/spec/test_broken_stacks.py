import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import main
from imagebuilder.pipeline.cells import Selection, default_cell_ids, select_cells

MATRIX = "stacks: {good: {cuda: 13.0}, bad: {cuda: 13.0}}"
BREAKAGES = {
    "its YAML": ({"stacks/bad.yaml": "pip: ["}, "stacks/bad.yaml:"),
    "a key": ({"stacks/bad.yaml": "pips: a"}, "unknown key"),
    "its parent": ({"stacks/bad.yaml": "extends: gone"}, "no stack named gone"),
    "no file": ({}, "no stack named bad"),
    "two files": ({"stacks/bad.yaml": "", "stacks/bad.yml": ""}, "name the same stack"),
    "a dependency file": ({"stacks/bad.yaml": "requirements: a.txt", "stacks/a.txt": "a=1"}, "a.txt:1"),
}


def stacks_of(**fields):
    return [cell.stack.name for cell in select_cells(Selection(**fields), every=True, base="nvidia")]


@pytest.fixture(params=BREAKAGES)
def mistake(request, write):
    files, expected = BREAKAGES[request.param]
    others = {"matrix.yaml": MATRIX, "stacks/good.yaml": "pip: rich", "stacks/child.yaml": "extends: bad"}
    for name, text in (others | files).items():
        write(name, text)
    return expected


def test_it_stops_only_the_stacks_that_use_it(mistake, refusal):
    (cell,) = select_cells(Selection(stack="good"), every=False, base="nvidia")
    assert stacks_of(cell=cell.id) == ["good"]
    assert default_cell_ids(Selection(), "nvidia", None) == {cell.id}
    assert mistake in refusal(stacks_of, stack="bad")
    assert mistake in refusal(stacks_of, stack="child")


def test_the_whole_matrix_goes_on_and_then_fails(mistake):
    result = CliRunner().invoke(main, ["list"], catch_exceptions=False)
    assert result.exit_code == 2
    assert [row.partition("-")[0].split()[0] for row in result.stdout.splitlines()[1:]] == ["good"]
    assert mistake in result.stderr
    assert "left out: bad, child" in result.stderr


def test_a_broken_stack_does_not_give_way_to_its_built_in_namesake(write, refusal):
    write("stacks/pytorch.yaml", "pip: [")
    assert "not valid YAML" in refusal(stacks_of, stack="pytorch")
    assert set(stacks_of(stack="cuda-conda")) == {"cuda-conda"}


def test_a_broken_stack_still_counts_as_a_choice(write, refusal):
    write("matrix.yaml", MATRIX)
    write("stacks/good.yaml", "")
    assert "one of good, bad" in refusal(select_cells, Selection(), every=False, base="nvidia")
