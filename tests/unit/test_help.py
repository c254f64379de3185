import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import COMMANDS, main
from tests.product import imagebuilder


@pytest.mark.parametrize("name", COMMANDS)
def test_each_commands_help_has_an_example_with_its_real_options(name):
    command = main.get_command(click.Context(main), name)
    assert f"imagebuilder {name}" in " ".join(CliRunner().invoke(main, [name, "--help"]).stdout.split())
    example = re.search(
        rf"(?s)Examples?:.*?imagebuilder {name}\b(.*?)(\n\n|\n *imagebuilder|$)", command.help
    )[1]
    command.make_parser(click.Context(command)).parse_args(shlex.split(example.replace("\\\n", "")))


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("ex", "export explain"),
        ("build --stack mi", "mine"),
        ("export a --format sq", "sqsh"),
        ("job --sch", "--scheduler"),
    ],
)
def test_bash_completes(typed, offered, tmp_path):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/mine.yaml").touch()
    script = f"""eval "$(_IMAGEBUILDER_COMPLETE=bash_source imagebuilder)"
    COMP_WORDS=(imagebuilder {typed}) COMP_CWORD={len(typed.split())}
    _imagebuilder_completion imagebuilder; echo -n "${{COMPREPLY[*]}}" """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert (
        subprocess.check_output(["bash", "-c", script], cwd=tmp_path, env=environment, text=True) == offered
    )


@pytest.mark.parametrize(
    "command", ["run a/b", "test a/b", "doctor a/b", "export a/b --format=sif", "clean --dry-run"]
)
def test_every_command_that_uses_an_engine_takes_the_one_that_is_named(command, tmp_path):
    for program in ("docker", "podman"):
        (tmp_path / program).write_text(f"#!/bin/sh\n: >{tmp_path}/{program}-ran\nexit 1\n")
        (tmp_path / program).chmod(0o755)
    nothing_else = {"PATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "XDG_STATE_HOME": str(tmp_path)}
    imagebuilder(*command.split(), "--engine=podman", cwd=tmp_path, **nothing_else)
    assert [path.name for path in tmp_path.glob("*-ran")] == ["podman-ran"]
