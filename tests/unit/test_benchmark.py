"""`make bench` takes hours, so what can be wrong with it before any build is found here."""

import pytest

from benchmarks.builds import baselines
from benchmarks.builds.__main__ import in_order
from benchmarks.builds.report import table, verdict
from benchmarks.builds.rows import rows_for
from benchmarks.builds.subject import SUITES, Subject
from tests.cells import default_cell, lock_of

ROWS = rows_for(SUITES["llm-train"])


def seconds(count):
    return {"seconds": count, "compiled": []}


def test_a_row_without_all_its_figures_is_neither_met_nor_missed():
    lines = table(ROWS, {"slim cold": seconds(1), "conventional cold": seconds(9)})
    assert lines.count("| not measured |  |") == len(ROWS)


@pytest.mark.parametrize(("ours", "pulled", "met"), [(10, 9e6, True), (10.1, 9e6, False), (1, 11e6, False)])
def test_a_row_is_met_only_if_all_its_targets_are(ours, pulled, met):
    figures = {"slim apt": seconds(ours) | {"to pull": pulled}, "tuned apt": seconds(30) | {"to pull": 0}}
    assert verdict(ROWS["apt-slim"], figures)[1] is met


@pytest.mark.parametrize(("freed", "met"), [(0, True), (5e9, False)])
def test_what_others_delete_does_not_pass_for_a_small_peak(freed, met):
    figures = {"slim cold": {"disk": 9e9, "freed": freed}, "tuned cold": {"disk": 20e9, "freed": 0}}
    assert verdict(ROWS["disk-slim"], figures)[1] is met


def test_of_workers_the_slowest_counts_with_the_final_build():
    figures = {f"full worker {number}/4": seconds(number * 100) for number in range(1, 5)}
    figures |= {"full link 4": seconds(50), "tuned-full cold": seconds(900)}
    result, met = verdict(ROWS["workers-full"], figures)
    assert (result.partition(";")[0], met) == ("450 s: 2.00x tuned (900 s)", False)


def test_a_measurement_comes_after_those_that_it_builds_on():
    order = in_order(need for row in ROWS.values() for need in row.needs)
    assert order.index("extension worker 8/8") < order.index("extension link 8")
    assert order.index("slim cold") < order.index("slim layers") < order.index("slim pull")


def test_the_tuned_dockerfile_gets_the_cells_pins_and_ops(tmp_path):
    cell = default_cell("llm-train")
    baselines.write_context(tmp_path, baselines.tuned, "127.0.0.1:1/base", Subject(None, cell, lock_of(cell)))
    assert f"torch=={cell.versions.torch}\n" in (tmp_path / "lists/torch.txt").read_text()
    assert "export DS_BUILD_CPU_ADAM='1'\n" in (tmp_path / "lists/ops.sh").read_text()
    assert "COPY --link --from=deepspeed /out /\n" in (tmp_path / "Dockerfile").read_text()
