"""From an engine's output back to the stack. The scripts really run; the engines' lines are made up here."""

import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from imagebuilder.engine.build_advice import build_failure
from imagebuilder.engine.buildlog import BuildahLog, BuildKitLog
from imagebuilder.paths import BUILT_IN
from imagebuilder.pipeline.debug import plan_before
from imagebuilder.pipeline.failed_step import failed_run, what_failed
from imagebuilder.render.base import nominal_base
from imagebuilder.render.dockerfile import dockerfile, render
from tests.cells import default_cell, lock_of
from tests.product import imagebuilder


def rendered(cell):
    return render(cell, lock_of(cell), nominal_base(cell))


def failing(log, plan, stage, marker, output, status):
    """The stage's RUN that holds `marker` prints that, and ends so."""
    text = dockerfile(plan).partition(f" AS {stage}\n")[2].replace("\\\n", "")
    run = next(line for line in text.splitlines() if line.startswith("RUN") and marker in line)
    if isinstance(log, BuildKitLog):
        lines = [f"#8 [{stage} 3/9] {run}", *(f"#8 0.1 {line}" for line in output)]
        lines += [f'#8 ERROR: process "/bin/sh -c x" did not complete successfully: exit code: {status}']
    else:
        lines = [f"[9/9] STEP 1/9: FROM below AS {stage}", f"[9/9] STEP 3/9: {run}", *output]
        lines += [f'Error: building at STEP "{" ".join(run.split())}": while running: exit status {status}']
    for line in lines:
        log.read(line)
    return log.failure()


@pytest.mark.parametrize("log", [BuildKitLog, BuildahLog])
@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("printf half; false", "1:\n  printf half; false\nIts output in stage image ends:\n  half\nThe full"),
        ("set +e; false; set -e\nx=$(false; echo)\ntrue |\n  grep a\ntrue", "1, at its line 3:\n  true |\n"),
        ("f() {\n  false\n}\nf", "1, at its line 2:\n  false\nIt printed nothing."),
        ("true\nexit 7\n", "7:\n  true\n  exit 7\nIt printed nothing."),
        (
            "set -x\nfalse",
            "1, at its line 2:\n  false\nIts output in stage image ends:\n  ++ false\nThe full",
        ),
    ],
)
def test_a_step_is_named_with_its_line_command_status_and_output(tmp_path, log, script, said):
    steps = ("true", script, *["true"] * 20)
    cell = default_cell("cuda-conda", user="trainer", run=steps, origins={"run 2": "a.yaml:7"})
    plan, log = rendered(cell).plan, log()
    (tmp_path / "step").write_text(plan.files["stack/step-2.sh"])
    command = ["bash", BUILT_IN / "dockerfiles/build/run-script", tmp_path / "step"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    step = failing(log, plan, "image", "step-2.sh", done.stdout.splitlines(), done.returncode)
    message = build_failure(log, Path("log"), what_failed(cell.stack, plan, step)).message
    assert message.startswith(f"a.yaml:7: This step failed with status {said}")


def test_moving_a_step_in_its_file_changes_no_input():
    cell = default_cell("cuda-conda", run=("true",), origins={"run 1": "a.yaml:7"})
    moved = replace(cell, stack=replace(cell.stack, origins={"run 1": "a.yaml:8"}))
    assert rendered(cell).manifest.inputs == rendered(moved).manifest.inputs


@pytest.mark.parametrize("stage", ["os", "apt"])
def test_only_the_apt_package_that_apt_complains_of_is_blamed(stage):
    cell = default_cell("cuda-conda", apt=("lib", "lib-a=2"), origins={"lib-a=2": "a.yaml:3"})
    plan, output = rendered(cell).plan, ["Setting up lib (1)", "E: Version '2' for 'lib-a' was not found"]
    step = failing(BuildKitLog(), plan, stage, "install-apt", output, 100)
    assert (
        what_failed(cell.stack, plan, step) == "a.yaml:3: Installing lib-a=2 with apt failed with status 100."
    )


def test_a_failed_compile_is_named_and_its_shell_gets_the_source():
    cell = default_cell("llm-train")
    plan, stack = (
        rendered(cell).plan,
        replace(cell.stack, pip=("DeepSpeed>0",), origins={"DeepSpeed>0": "r:2"}),
    )
    step = failing(BuildKitLog(), plan, "compile-deepspeed", "build_wheel", ["error"], 1)
    assert what_failed(stack, plan, step) == "r:2: Compiling deepspeed failed with status 1."
    before = dockerfile(plan_before(plan, step.stage, failed_run(plan, step)))
    assert "COPY --from=source-deepspeed /src /src" in before.partition("FROM compiler AS image")[2]
    assert "build_wheel" not in before


def test_debug_without_a_terminal_says_so_before_it_builds():
    done = imagebuilder("build", "--stack=cuda-conda", "--debug", DOCKER_HOST="tcp://127.0.0.1:1")
    assert done.returncode == 2 and "needs a terminal" in done.stderr
