"""Runs imagebuilder as a user does."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

SMALL_MATRIX = Path(__file__).parent / "integration/small/matrix.yaml"


def imagebuilder(*arguments, cwd=None, **variables):
    command = [sys.executable, "-m", "imagebuilder", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert "Traceback" not in done.stderr or "in stage" in done.stderr, done.stderr
    return done


def start(*arguments, cwd=None, **variables):
    """In a process group of its own, as a shell would start it."""
    command = [sys.executable, "-m", "imagebuilder", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | variables,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        **pipes,
    )


def write_stack(folder, name="mine", **fields):
    (folder / "stacks").mkdir(exist_ok=True)
    (folder / f"stacks/{name}.yaml").write_text(json.dumps({"extends": "cuda-conda", **fields}))


def stages_run(progress):
    return set(re.findall(r"(?m)^  done +(\S+)", progress))


def built(*arguments, **options):
    done = imagebuilder("build", "--json", *arguments, **options)
    assert done.returncode == 0, done.stderr + done.stdout
    (image,) = json.loads(done.stdout)["images"]
    return image | {"progress": done.stderr}


def statuses(image):
    return {check["name"]: check["status"] for check in image["checks"]}
