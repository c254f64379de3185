"""The runner, with real processes on this machine."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from imagebuilder.inimage.checks.catalog import select
from imagebuilder.inimage.checks.runner import run_all
from imagebuilder.inimage.launch import LAUNCH


@pytest.fixture
def use(manifest, tmp_path, monkeypatch):
    def write(scripts=(), **fields):
        own = [{"name": name, "run": script, "timeout": 60} for name, script in dict(scripts).items()]
        made = manifest(checks=own, **fields)
        (tmp_path / "image.json").write_text(made.to_json())
        monkeypatch.setenv("IMAGEBUILDER_MANIFEST", str(tmp_path / "image.json"))
        return made

    return write


def ml_test(*arguments):
    return subprocess.run([sys.executable, LAUNCH, "checks", *arguments], capture_output=True, text=True)


def is_running(pid):
    status = Path(f"/proc/{pid}/status")
    return status.exists() and "zombie" not in status.read_text()


def test_each_ending_is_reported_with_its_cause(use):
    scripts = {
        "good": "echo first; echo all is well",
        "early-line": "echo 'error: no luck'; false\ntrue",
        "pipe": "false | cat",
        "crash": "echo last words; kill -SEGV $PPID",
    }
    use(scripts)
    done = ml_test("--json", *(f"--only={name}" for name in scripts))
    good, early_line, pipe, crash = json.loads(done.stdout)["checks"]
    assert done.returncode == 1
    assert (good["status"], good["detail"]) == ("passed", "all is well")
    assert (early_line["status"], pipe["status"], crash["status"]) == ("failed",) * 3
    assert "error: no luck" in early_line["detail"]
    assert "Segmentation fault" in crash["detail"]


def test_a_hang_hits_the_limit(use, tmp_path, monkeypatch):
    (tmp_path / "ssh").write_text("#!/bin/sh\nsleep 600\n")
    (tmp_path / "ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    [result] = run_all([replace(select(use(), ["tools"])[0], limit=1)])
    assert result.status == "failed"
    assert "limit of 1 s" in result.detail


def test_ending_the_runner_ends_its_checks(use, tmp_path):
    os.mkfifo(tmp_path / "pid")
    use({"slow": f"sleep 600 & echo $! > {tmp_path}/pid; wait"})
    with subprocess.Popen([sys.executable, LAUNCH, "checks", "--only=slow"]) as runner:
        pid = int((tmp_path / "pid").read_text())
        assert is_running(pid)
        runner.terminate()
    assert runner.returncode == 143
    assert not is_running(pid)


def test_a_skip_is_no_pass_and_fails_when_a_gpu_is_required(use, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    use(cuda="13.0", gpus=["9.0"])
    skipped, required = ml_test("--only=gpu-kernel"), ml_test("--only=gpu-kernel", "--require=gpu")
    assert (skipped.returncode, skipped.stdout.splitlines()[-1]) == (0, "0 passed, 0 failed, 1 skipped")
    assert (required.returncode, required.stdout.splitlines()[-1]) == (1, "0 passed, 1 failed, 0 skipped")


@pytest.mark.parametrize("content", [None, "{", '{"id": "x"}'])
def test_a_missing_or_damaged_manifest_is_bad_input(tmp_path, monkeypatch, content):
    if content:
        (tmp_path / "image.json").write_text(content)
    monkeypatch.setenv("IMAGEBUILDER_MANIFEST", str(tmp_path / "image.json"))
    done = ml_test()
    assert done.returncode == 2
    assert "manifest" in done.stderr
    assert "Traceback" not in done.stderr
