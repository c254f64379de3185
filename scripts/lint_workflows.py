"""Runs actionlint on the workflows, and shellcheck on the actions' steps, which actionlint leaves out."""

import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from imagebuilder.lock.programs import conda_program
from imagebuilder.lock.site import Site
from imagebuilder.spec.settings import load_settings

ROOT = Path(__file__).parent.parent
SHELLCHECK = Path(sys.executable).with_name("shellcheck")


def main() -> int:
    actionlint = shutil.which("actionlint") or conda_program("actionlint", Site(load_settings()), ">=1.7")
    status = subprocess.run([actionlint, f"-shellcheck={SHELLCHECK}"], cwd=ROOT).returncode
    for path in sorted(ROOT.glob(".github/actions/*/action.yml")):
        script = "\n".join(step.get("run", "") for step in yaml.safe_load(path.read_text())["runs"]["steps"])
        if subprocess.run([SHELLCHECK, "--shell=bash", "-"], input=script, text=True).returncode:
            print(f"That is in the steps of {path.relative_to(ROOT)}.")
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
