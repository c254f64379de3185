"""What a real engine's failure says about the stack, and the shell of `build --debug`."""

import os
import pty
import subprocess
import sys

import pytest

from tests.product import imagebuilder

pytestmark = pytest.mark.full

STEPS = """extends: cuda-conda
workdir: /app
env: {GREETING: hello}
run:
  - touch made-before
  - |
    echo starting
    ls \\
      /needed
    echo finished-$((6 * 7))
"""


@pytest.fixture
def flags(os_image, tmp_path, monkeypatch):
    monkeypatch.setenv("IMAGEBUILDER_LOCAL_OS", "debian12")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stacks").mkdir()

    def flags(stack):
        (tmp_path / "stacks/failing.yaml").write_text(stack)
        return ["--stack=failing", "--base=slim"]

    return flags


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        (
            STEPS,
            [
                "stacks/failing.yaml:6: This step failed with status 2, at its line 2:\n",
                "  ls \\\n    /needed\n",
                "  starting\n",
                "cannot access '/needed'",
                "--debug",
            ],
        ),
        (
            "extends: cuda-conda\napt:\n  - ed\n  - no-such-thing\n",
            ["error: stacks/failing.yaml:4: Installing no-such-thing with apt failed with status 100."],
        ),
        (
            "extends: cuda-conda\nfiles:\n  - {source: failing.yaml, destination: /a}\n"
            "  - {source: failing.yaml, destination: /etc/passwd/b}\n",
            ["failing.yaml:4: Copying stacks/failing.yaml to /etc/passwd/b failed with status 1.", "mkdir: "],
        ),
    ],
    ids=["run", "apt", "files"],
)
def test_a_failure_names_the_stacks_line(flags, stack, said):
    done = imagebuilder("build", *flags(stack))
    assert done.returncode == 1
    assert [text for text in said if text not in done.stderr] == [], done.stderr


def test_debug_opens_a_shell_in_which_the_step_can_be_made_to_pass(engine, flags):
    def leftovers():
        names = engine.output("ps", "--all", "--format={{.Names}}")
        names += engine.output("images", "--format={{.Tag}}")
        return [name for name in names.split() if f"-{process.pid}-" in name]

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "imagebuilder", "build", "--debug", *flags(STEPS)]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen = b""

        def wait_for(text):
            nonlocal screen
            start = len(screen)
            while text not in screen[start:]:
                try:
                    screen += os.read(ours, 4096)
                except OSError:
                    pytest.fail(screen.decode(errors="replace"))

        wait_for(b"/app# ")
        assert leftovers()
        os.write(ours, b'echo "$GREETING $(ls) ${CONDA_CHANNEL:+site}"; touch /needed; /run/again; exit\n')
        wait_for(b"Correct the cause")
    os.close(ours)
    assert process.returncode == 1
    assert b"hello made-before site" in screen and b"finished-42" in screen
    assert screen.index(b"/needed") < screen.index(b"/run/again  runs the step")
    assert leftovers() == []
