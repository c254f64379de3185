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
        ("build --stack m", "mine"),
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
