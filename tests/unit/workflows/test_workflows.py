"""What can be shown of the GitHub workflows without GitHub."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from imagebuilder.cli.main import main
from imagebuilder.paths import BUILT_IN
from imagebuilder.spec.starter import SHARED

DOCUMENTS = {
    str(path.relative_to(BUILT_IN)): yaml.safe_load(path.read_text())
    for path in sorted(BUILT_IN.glob(".github/**/*.yml"))
}
JOBS = {
    f"{Path(name).stem}/{key}": job for name, d in DOCUMENTS.items() for key, job in d.get("jobs", {}).items()
}
ACTIONS = {Path(name).parent.name: d["runs"] for name, d in DOCUMENTS.items() if "runs" in d}
STEPS = [(name, step) for name, job in (JOBS | ACTIONS).items() for step in job.get("steps", [])]
CALLS = [
    (name, step["run"]) for name, step in STEPS if re.search(r"\bimagebuilder [-a-z]", step.get("run", ""))
]
DIGEST = "sha256:" + "a" * 64
# Stands in for the command: keeps its arguments, and prints what `publish --json` would.
RECORDER = f"""imagebuilder() {{
  printf '%s\\0' "$@" > "$RUNNER_TEMP/arguments"
  echo '{{"images": [{{"digest": "{DIGEST}", "action": "published"}}]}}'
}}
jq() {{ cat; }}
"""


def run_step(script, folder, **variables):
    files = {name: str(folder / name) for name in ("GITHUB_OUTPUT", "GITHUB_ENV", "GITHUB_STEP_SUMMARY")}
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | files | {"RUNNER_TEMP": str(folder), "PATH": path} | variables
    subprocess.run(["bash", "-euo", "pipefail", "-c", script], cwd=folder, env=environment, check=True)


def parse(arguments):
    context = click.Context(main)
    name, command, rest = main.resolve_command(context, arguments)
    return command.make_context(name, rest, context)


@pytest.mark.parametrize("script", [script for _, script in CALLS], ids=[name for name, _ in CALLS])
def test_the_cli_accepts_each_call(tmp_path, script):
    assert len(re.findall(r"\bimagebuilder [-a-z]", script)) == 1, "only a step's last call would be parsed"
    values = {
        "REPO": "127.0.0.1:1/ml",
        "CELL": "a-cell",
        "SHARD": "2/8",
        "DIGEST": DIGEST,
        "WAIVERS": "--waive=7.0 --waive=9.0",
    }
    run_step(RECORDER + script, tmp_path, GPU_RUNNERS="a100 h100", WAIVED_GPUS="", SIGNER="a-url", **values)
    parse((tmp_path / "arguments").read_text().split("\0")[:-1])


def test_the_calls_cover_the_night():
    called = {re.search(r"\bimagebuilder ([a-z]+)", script)[1] for _, script in CALLS}
    assert called == {
        "list",
        "check",
        "lock",
        "compile",
        "build",
        "publish",
        "attachments",
        "test",
        "promote",
        "catalog",
    }
    with pytest.raises(click.NoSuchOption):
        parse(["lock", "--no-such-flag"])


def test_the_plan_gives_what_the_matrix_reads(tmp_path):
    run_step(JOBS["nightly/plan"]["steps"][-1]["run"], tmp_path, GPU_RUNNERS="", WAIVED_GPUS="")
    (line,) = (tmp_path / "GITHUB_OUTPUT").read_text().splitlines()
    name, _, value = line.partition("=")
    assert f"outputs.{name} " in JOBS["nightly/plan"]["outputs"]["cells"]
    read = set(re.findall(r"matrix\.(\w+)", json.dumps([JOBS["nightly/cell"], JOBS["pull-request/build"]])))
    assert {frozenset(entry) for entry in json.loads(value)} == {frozenset(read)}


@pytest.mark.parametrize(
    ("job", "required"),
    [("publish", {"lock"}), ("scan", {"publish"}), ("gpu", {"publish"}), ("promote", {"scan", "gpu"})],
)
def test_a_cell_without_shards_skips_only_those(job, required):
    """Without a status function, GitHub skips a job if any job above it, however far, was skipped."""
    condition = JOBS[f"nightly-cell/{job}"]["if"]
    assert "!cancelled() && " in condition
    assert set(re.findall(r"&& needs\.(\w+)\.result == 'success'", condition)) == required


def test_the_plan_lists_the_sound_stacks_beside_a_broken_one(tmp_path):
    (tmp_path / "matrix.yaml").write_text("stacks: {good: {cuda: 13.0.2}, bad: {cuda: 13.0.2}}")
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/good.yaml").write_text("apt: htop")
    (tmp_path / "stacks/bad.yaml").write_text("atp: htop")
    step = JOBS["nightly/plan"]["steps"][-1]
    with pytest.raises(subprocess.CalledProcessError):
        run_step(step["run"], tmp_path, GPU_RUNNERS="", WAIVED_GPUS="")
    (cell,) = json.loads((tmp_path / "GITHUB_OUTPUT").read_text().partition("=")[2])
    assert cell["id"].startswith("good-")
    assert step["continue-on-error"]


def test_the_repository_is_named_in_lower_case(tmp_path):
    (script,) = [step["run"] for step in ACTIONS["imagebuilder"]["steps"] if "REPO=" in step.get("run", "")]
    run_step(script, tmp_path, GITHUB_REPOSITORY="Acme/ML-Images")
    assert "REPO=ghcr.io/acme/ml-images\n" in (tmp_path / "GITHUB_ENV").read_text()


def test_the_catalog_names_the_workflow_that_signs():
    (signer,) = [name.partition("/")[0] for name, script in CALLS if "imagebuilder publish" in script]
    (step,) = [step for _, step in STEPS if "imagebuilder catalog" in step.get("run", "")]
    assert f"/.github/workflows/{signer}.yml@" in step["env"]["SIGNER"]


# YAML 1.1 reads the key `on` as true.
@pytest.mark.parametrize("name", [name for name, d in DOCUMENTS.items() if "schedule" in d.get(True, ())])
def test_every_schedule_keeps_itself_enabled(tmp_path, name):
    job = DOCUMENTS[name]["jobs"]["keep-schedule"]
    (step,) = job["steps"]
    assert "needs" not in job  # a failed night counts too
    where = {"GITHUB_REPOSITORY": "acme/ml", "GITHUB_WORKFLOW_REF": f"acme/ml/{name}@refs/heads/team/main"}
    run_step('gh() { echo "$@" > called; }\n' + step["run"], tmp_path, **where)
    expected = f"api --method PUT repos/acme/ml/actions/workflows/{Path(name).name}/enable\n"
    assert (tmp_path / "called").read_text() == expected


def test_no_expression_is_pasted_into_a_script():
    assert [name for name, step in STEPS if "${{" in step.get("run", "")] == []


def test_only_these_jobs_can_write():
    assert all(document["permissions"] == {} for document in DOCUMENTS.values() if "jobs" in document)
    writes = {name: {k for k, v in job["permissions"].items() if v == "write"} for name, job in JOBS.items()}
    assert {name: scopes for name, scopes in writes.items() if scopes} == {
        "nightly/keep-schedule": {"actions"},
        "refresh-tables/keep-schedule": {"actions"},
        "nightly/cell": {"packages", "id-token"},
        "nightly/pages": {"pages", "id-token"},
        "nightly-cell/publish": {"packages", "id-token"},
        "nightly-cell/compile": {"packages"},
        "nightly-cell/gpu": {"packages"},
        "nightly-cell/promote": {"packages"},
        "refresh-tables/propose": {"contents", "pull-requests"},
    }


def test_actions_are_pinned_to_commits_or_are_shared_too():
    for name in BUILT_IN.glob(".github/**/*.yml"):
        for used in re.findall(r"uses: (\S+)", name.read_text()):
            shared = {used.removeprefix("./") + ending for ending in ("", "/action.yml")} & set(SHARED)
            assert shared or re.fullmatch(r"[\w-]+/[\w-]+@[0-9a-f]{40}", used), name
