"""What a real engine's failure says about the stack, and the shell of `build --debug`."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.product import imagebuilder
from tests.stand_ins.index import index, metadata, sdist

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


def debug(engine, flags, typed):
    """What a terminal shows of `build --debug`, when that line is typed into its shell."""

    def leftovers():
        names = engine.output("ps", "--all", "--format={{.Names}}").split()
        names += engine.output("images", "--format={{.Tag}}").split()
        return [name for name in names if f"-{process.pid}-" in name]

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "imagebuilder", "build", "--debug", *flags]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        screen, seen = "", []
        with suppress(OSError), os.fdopen(ours, "r+b", buffering=0) as terminal:  # it ends with EIO
            while text := terminal.read(4096):
                screen += text.decode(errors="replace")
                if not seen and "is not kept" in screen and screen.endswith("# "):
                    seen = leftovers()
                    terminal.write(f"{typed}; exit\n".encode())
    assert (process.returncode, len(seen), leftovers()) == (1, 2, []), screen
    return screen


def test_debug_opens_a_shell_in_which_the_step_can_be_made_to_pass(engine, flags):
    typed = 'echo "$GREETING $PWD $(ls) ${CONDA_CHANNEL:+site}"; touch /needed; /run/again'
    screen = debug(engine, flags(STEPS), typed)
    assert "hello /app made-before site" in screen and "finished-42" in screen
    assert screen.index("/needed") < screen.index("/run/again  runs the step")


def test_so_it_does_for_a_package_that_does_not_compile(engine, flags):
    setup = (
        "from setuptools import *; setup(name='odd', version='1', ext_modules=[Extension('odd', ['a.c'])])"
    )
    files = {"setup.py": setup, "a.c": "not C", "PKG-INFO": metadata("odd", "1", ())}
    with index(sdist("odd", "1", files)) as served:
        stack = flags("extends: cuda-conda\npip_sources: {odd: own}\npip: [odd]\n")
        typed = "echo >/src/a.c; /run/again >/dev/null; ls /wheel"
        screen = debug(engine, [*stack, f"--index=own={served.url}"], typed)
    assert "stacks/failing.yaml:3: Compiling odd failed with status 1." in screen
    assert "a.c:1:" in screen and "odd-1-cp" in screen
