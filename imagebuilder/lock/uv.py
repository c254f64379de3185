"""Runs uv's resolver for the image's platform, apart from the user's own uv settings."""

import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import tomli_w
from uv import find_uv_bin

from imagebuilder.errors import FREE_SOME_DISK, NotReady, Refused
from imagebuilder.lock.conflict import Conflict
from imagebuilder.lock.listing import CHECK_THE_INDEX
from imagebuilder.lock.lockfile import Pin
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.temporary import scratch_folder

NEWEST_GLIBC = 35  # Ubuntu 22.04's
UV_PLATFORM = f"{IMAGE_PLATFORM.machine}-manylinux_2_{NEWEST_GLIBC}"
PROJECT = "this-cell"
IMPATIENT = {"UV_NO_CACHE": "1", "UV_HTTP_RETRIES": "0", "UV_HTTP_TIMEOUT": "10"}
# To learn what a source requires, uv would install what it builds with, and torch comes to gigabytes.
NO_TORCH = "torch<0"
UNUSABLE_HINT = re.compile(r"\n\s*hint: The `--python-version`.*")  # users cannot give uv that option
NETWORK_TROUBLE = re.compile(
    r"error sending request|Failed to fetch|HTTP status|could not be queried|timed out|network timeout"
)
FAILED_TO_BUILD = re.compile(r"Failed to (?:download and )?build `([\w.-]+==[\w.!+-]+)`")
LACKS_TORCH = re.compile(rf"{NO_TORCH}|No module named 'torch'")


def compile_project(
    python: str,
    requirements: list[str],
    settings: Mapping[str, Any],
    flags: Iterable[str],
    variables: Mapping[str, str],
    preferred: Iterable[Pin],
) -> tuple[list[Any], str]:
    """The packages as pylock.toml has them, or what uv said if it failed. `settings` are `tool.uv`."""
    project = {"name": PROJECT, "version": "0", "dependencies": requirements}
    tool = {"uv": {**settings, "build-constraint-dependencies": [NO_TORCH]}}
    kept = [{"name": pin.name, "version": pin.version} for pin in preferred]
    command = [find_uv_bin(), "pip", "compile", "pyproject.toml", "-q", "-o=pylock.toml", *flags]
    command += [
        f"--python={builder(python)}",
        f"--python-version={python}",
        f"--python-platform={UV_PLATFORM}",
    ]
    with scratch_folder() as folder:
        output = folder / "pylock.toml"
        (folder / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": tool}), "utf-8")
        output.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "uv", "packages": kept}))
        no_settings = dict.fromkeys(("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"), str(folder))
        environment = _environment() | no_settings | dict(variables)
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8")
        if done.returncode:
            return [], done.stderr or f"uv ended with status {done.returncode}"
        return tomllib.loads(output.read_text(encoding="utf-8")).get("packages", []), ""


def failure(said: str, site: Site) -> NotReady | Refused:
    reason = site.redact(UNUSABLE_HINT.sub("", said).strip().removeprefix("error: "))
    reason = reason.replace(PROJECT, "this cell")
    if "No space left on device" in reason:
        return NotReady(f"uv ran out of disk:\n{reason}", FREE_SOME_DISK)
    if NETWORK_TROUBLE.search(reason):
        return NotReady(f"A package index did not answer:\n{reason}", CHECK_THE_INDEX)
    if reason.startswith("No solution found"):
        return Conflict(reason, proof=reason)
    return Refused(
        f"uv could not learn what the pip packages require:\n{reason}",
        "Ask for a release of that package that has a wheel for the cell's Python, or leave it out.",
    )


@cache
def builder(python: str) -> str:
    """The interpreter that runs setup.py. With pyenv, the search takes longer than resolving."""
    # Without --system, uv would start the .venv/bin/python of whatever repository is being locked.
    command = [find_uv_bin(), "python", "find", "--no-config", "--no-project", "--system", python]
    found = subprocess.run(command, cwd="/", env=_environment(), capture_output=True, encoding="utf-8")
    return found.stdout.strip() or sys.executable


def _environment() -> dict[str, str]:
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith("UV_") or "CACHE" in name
    }
    return kept | {"UV_PYTHON_DOWNLOADS": "never", "NO_COLOR": "1"}
