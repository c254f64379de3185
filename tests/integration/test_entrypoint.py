"""The entrypoint and the user it prepares, in real containers."""

import subprocess

import pytest

from tests.integration.engines import without_podmans_help

READ_ONLY = ["--read-only", "--tmpfs=/tmp:exec"]
UNKNOWN_UID = "--user=54321:54321"
USE_THE_HOME = """
import getpass, pathlib, sys
(pathlib.Path.home() / ".cache" / "probe").mkdir(parents=True)
assert not [name for name in sys.modules if name.startswith("imagebuilder")]
print(getpass.getuser())
"""


@pytest.fixture
def run(engine, small_image):
    def run(*command, flags=(), stdin=""):
        flags = [*without_podmans_help(engine), *flags]
        return engine.call("run", "--rm", "-i", "--network=none", *flags, small_image, *command, stdin=stdin)

    return run


def test_streams_arguments_and_status_belong_to_the_command(run):
    done = run("sh", "-c", 'cat; printf "[%s]" "$@"; exit 42', "sh", "a  b", "", "-x", stdin="in")
    assert (done.returncode, done.stdout, done.stderr) == (42, "in[a  b][][-x]", "")


def test_a_missing_command_is_127(run):
    done = run("no-such-program")
    assert (done.returncode, done.stdout) == (127, "")
    assert "no-such-program" in done.stderr


def test_leaves_no_trace_of_python_and_starts_no_sshd_without_keys(run):
    done = run("sh", "-c", "grep SigIgn /proc/self/status; echo ${LC_CTYPE-unset}; ps -eo comm=")
    _, ignored, locale, *processes = done.stdout.split()
    glibcs_own = 0b11 << 31  # signals 32 and 33, which an engine that make started can pass on as ignored
    assert (int(ignored, 16) & ~glibcs_own, locale, processes) == (0, "unset", ["tini", "sh", "ps"])


@pytest.mark.parametrize("name", ["TERM", "USR1"])
def test_signals_reach_the_command(engine, small_image, name):
    script = f"trap 'exit 7' {name}; echo ready; sleep 60 & wait"
    with engine.container(small_image, ["sh", "-c", script], ["--network=none"]) as container:
        with subprocess.Popen([engine.program, "logs", "-f", container], stdout=subprocess.PIPE) as log:
            assert log.stdout.readline() == b"ready\n"
            engine.output("kill", f"--signal={name}", container)
        assert engine.output("wait", container) == "7"


def test_orphans_are_reaped(run):
    # Python waits for no child but its own, and a zombie keeps its entry in /proc.
    script = """
import os, subprocess, time
orphan = int(subprocess.check_output("sleep 0.1 & echo $!", shell=True))
for _ in range(1000):
    if not os.path.exists(f"/proc/{orphan}"):
        raise SystemExit(0)
    time.sleep(0.01)
raise SystemExit(1)
"""
    assert run("python", "-c", script).returncode == 0


def test_an_unknown_uid_gets_a_passwd_entry_and_a_home(run):
    done = run("sh", "-ec", "id -un; id -gn; touch ~/probe", flags=[UNKNOWN_UID, *READ_ONLY])
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["ml", "group54321"], "")


def test_a_cache_mounted_in_a_read_only_home_is_still_found(run, tmp_path):
    (tmp_path / "model").write_text("weights")
    flags = [*READ_ONLY, f"--volume={tmp_path}:/root/.cache/huggingface"]
    done = run("sh", "-ec", "mkdir ~/.cache/other; cat ~/.cache/huggingface/model", flags=flags)
    assert (done.returncode, done.stdout) == (0, "weights")


def test_runs_with_nothing_writable_and_says_so(run):
    done = run("echo", "ran", flags=["--read-only"])
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "writable /tmp" in done.stderr


@pytest.mark.parametrize(("user", "name"), [(UNKNOWN_UID, "ml"), ("--user=0", "root")])
def test_python_finds_a_user_and_home_with_the_entrypoint_bypassed(run, user, name):
    done = run("-c", USE_THE_HOME, flags=["--entrypoint=python", user, *READ_ONLY])
    assert (done.stdout, done.stderr) == (f"{name}\n", "")


@pytest.mark.full
@pytest.mark.parametrize("entrypoint", ["/usr/local/bin/ml-entrypoint", "env"])
def test_dynamo_and_deepspeed_work_as_an_unknown_uid_on_a_read_only_root(run, entrypoint):
    script = "import deepspeed, torch; print(torch.compile(torch.neg, backend='eager')(torch.ones(1)).item())"
    done = run("python", "-c", script, flags=[f"--entrypoint={entrypoint}", UNKNOWN_UID, *READ_ONLY])
    assert done.stdout.endswith("-1.0\n"), done.stderr
