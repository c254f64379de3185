import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from imagebuilder.engine.building import build_failure
from imagebuilder.engine.buildlog import BuildahLog, BuildKitLog
from imagebuilder.engine.machine import require_disk
from imagebuilder.errors import NotReady
from tests.product import imagebuilder


def failure_of(output):
    log = BuildKitLog()
    lines = ["#7 [other 1/1] RUN x", "#8 [compile-x 1/1] RUN y", *(f"#8 1.5 {line}" for line in output)]
    for line in [*lines, "#7 0.1 error: unrelated", "#7 CANCELED", "#8 ERROR: exit code: 1"]:
        log.read(line)
    return build_failure(log, Path("build.log"))


def test_the_first_error_is_shown_though_much_follows_it():
    failure = failure_of(["x.cpp:3: error: no such type", *(f"note {n}" for n in range(5000))])
    assert failure.exit_status == 1
    assert all(
        text in failure.message for text in ("stage compile-x", "no such type", "note 4999", "build.log")
    )
    assert "unrelated" not in failure.message
    assert failure.message.count("\n") < 30


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("write: No space left on device", "disk"),
        ("g++: fatal error: Killed signal terminated program cc1plus", "memory"),
        ("curl: (60) SSL certificate problem: unable to get local issuer certificate", "--ca-bundle"),
        ("curl: (6) Could not resolve host: mirror", "network"),
    ],
)
def test_the_machines_troubles_are_told_from_the_stacks(line, fix):
    failure = failure_of([line])
    assert failure.exit_status == 3
    assert fix in failure.fix


def test_too_little_disk_is_reported_with_both_figures(tmp_path):
    engine = SimpleNamespace(facts=SimpleNamespace(store=tmp_path))
    require_disk(engine, 1)
    with pytest.raises(NotReady, match=r"needs about \d+ GB .* \d+ GB are free"):
        require_disk(engine, 2 * shutil.disk_usage(tmp_path).total)


@pytest.mark.parametrize("variables", [{"DOCKER_HOST": "tcp://127.0.0.1:1"}, {"PATH": "/nowhere"}])
@pytest.mark.parametrize("command", [["setup"], ["build", "--stack=llm-train"], ["test", "a"], ["clean"]])
def test_a_missing_engine_is_reported_with_the_next_step(command, variables):
    done = imagebuilder(*command, **variables, IMAGEBUILDER_ENGINE="docker")
    assert done.returncode == 3
    assert "imagebuilder setup" in done.stderr


def test_podmans_output_is_followed_stage_by_stage():
    log = BuildahLog()
    output = """[1/3] STEP 1/2: FROM base AS conda
[1/3] STEP 2/2: RUN install
--> Using cache 0123456789abcdef
--> 0123456789ab
[3/3] STEP 1/2: FROM base AS image
[2/3] STEP 1/2: FROM base AS os
[2/3] STEP 2/2: RUN apt
error: harmless
--> 0123456789ab
[3/3] STEP 2/2: RUN fetch certificate
error: the cause
Error: building at STEP "RUN fetch certificate": while running runtime: exit status 7"""
    for line in output.splitlines():
        log.read(line)
    states = {step.stage: step.state for step in log.steps.values() if step.stage}
    assert states == {"conda": "cached", "os": "done", "image": "failed"}
    failure = build_failure(log, Path("build.log"))
    assert failure.exit_status == 1
    assert "stage image:\n  error: the cause\n" in failure.message


def test_a_failed_step_is_found_though_podman_goes_on_with_another_stage():
    log = BuildahLog()
    output = """[2/3] STEP 1/2: FROM base AS late
[2/3] STEP 2/2: RUN --mount=b     fetch
  cause: Failed to fetch
[1/3] STEP 1/1: FROM 0123 AS kept
--> 0123456789ab
[3/3] STEP 1/3: FROM base AS early
[3/3] STEP 2/3: RUN --mount=a     fetch
--> Using cache 0123456789abcdef
--> 0123456789ab
time="2027-01-04T15:46:13Z" level=error msg="error deleting build container"
[3/3] STEP 3/3: COPY --from=late /out /
Error: identifier is not a container: building at STEP "RUN --mount=b fetch": while running runtime: exit 2"""
    for line in output.splitlines():
        log.read(line)
    failure = build_failure(log, Path("build.log"))
    assert failure.exit_status == 3
    assert "stage late:\n    cause: Failed to fetch\nThe full log" in failure.message
