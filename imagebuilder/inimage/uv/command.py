"""Decides what a uv command works on. Whoever has chosen an environment gets plain uv."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from imagebuilder.inimage.entrypoint.process import become, failures_reported
from imagebuilder.inimage.uv.guard import guarded_sync
from imagebuilder.inimage.uv.target import ENVIRONMENT, PYTHON, writable_environment

UV = "/opt/uv/bin/uv"
ON_A_PROJECT = ("sync", "run", "add", "remove")
# `pip sync` and `--exact` would remove torch, so plain uv asks for an environment there.
OF_PIP = ("install", "uninstall", "list", "freeze", "show", "tree", "check")
CHOOSES_ITS_OWN = re.compile(r"-p.*|--(python|target|prefix|active|script|isolated|no-project|exact)(=.*)?")
PLACES = ("--directory", "--project")
# Of the options of `uv run`, these say what to install first.
FOR_SYNC_WITH_VALUE = (
    *(*PLACES, "--extra", "--no-extra", "--group", "--no-group", "--only-group", "--package"),
    *("--config-file", "--cache-dir", "--index", "--default-index", "--allow-insecure-host"),
)
FOR_SYNC = re.compile(
    r"-q+|--(quiet|all-(extras|groups|packages)|(no|only)-dev|no-(default-groups|editable|config|sources)"
    r"|no-build-isolation|frozen|locked|offline|system-certs|native-tls)"
)
WITH_VALUE = (*FOR_SYNC_WITH_VALUE, "--color", "--with", "-w", "--with-requirements", "--env-file")


def main(argv: list[str]) -> None:
    signal.signal(signal.SIGINT, lambda number, _: sys.exit(128 + number))
    with failures_reported("uv"):
        if (status := _in_the_image(argv[1:])) is None:
            become([UV, *argv[1:]], os.environ)
        sys.exit(status)


def _in_the_image(arguments: list[str]) -> int | None:
    """The exit status, or None if uv has still to run."""
    options, (verb, *rest) = _split(arguments)
    if verb == "run":
        options += _split(rest)[0]
    elif verb == "pip":
        verb = " ".join([verb, _split(rest)[1][0]])
    words = [option for option, *_ in options] if verb == "run" else arguments
    if _has_own_environment() or any(map(CHOOSES_ITS_OWN.fullmatch, words)):
        return None
    if verb in (f"pip {each}" for each in OF_PIP):
        # A site's mirror reaches a `run` step as pip's variable. A project's index is in its uv.lock.
        if mirror := os.environ.get("PIP_INDEX_URL"):
            os.environ.setdefault("UV_INDEX_URL", mirror)  # --index-url and --default-index come first
        with writable_environment(sees_the_image=verb != "pip uninstall") as variables:
            return subprocess.call([UV, *arguments], env=os.environ | variables)
    is_elsewhere = any(word.startswith(PLACES) for word in words)
    if verb not in ON_A_PROJECT or not (is_elsewhere or _here_or_above("pyproject.toml")):
        return None
    if verb == "sync":
        return guarded_sync([UV, *(word for word in arguments if word != "--inexact")])
    syncs = "--no-sync" not in words and not os.environ.get("UV_NO_SYNC")
    own = {"UV_PYTHON": PYTHON, "UV_PROJECT_ENVIRONMENT": ENVIRONMENT, "UV_NO_SYNC": "1"}
    if verb != "run" and (status := subprocess.call([UV, *arguments], env=os.environ | own)):
        return status
    status = guarded_sync([UV, "sync", *_for_sync(options)], terse=verb == "run") if syncs else 0
    if status or verb != "run":
        return status
    os.environ.update(own)
    return None


def _split(arguments: Sequence[str]) -> tuple[list[list[str]], list[str]]:
    """The leading options, each with its value, and the rest, which is at least one word."""
    options, rest = [], list(arguments)
    while rest and rest[0].startswith("-") and rest[0] != "--":
        length = 2 if rest[0] in WITH_VALUE else 1
        options.append(rest[:length])
        del rest[:length]
    return options, rest or [""]


def _for_sync(options: list[list[str]]) -> Iterator[str]:
    for option in options:
        if FOR_SYNC.fullmatch(option[0]) or option[0].partition("=")[0] in FOR_SYNC_WITH_VALUE:
            yield from option


def _has_own_environment() -> bool:
    """A .venv from the host has lost its Python here, and uv would delete it to make another."""
    ours = {"VIRTUAL_ENV": ENVIRONMENT, "UV_PROJECT_ENVIRONMENT": ENVIRONMENT, "UV_PYTHON": PYTHON}
    return (
        any((os.environ.get(name) or value) != value for name, value in ours.items())
        or (shutil.which("python") or PYTHON) != PYTHON
        or _here_or_above(".venv/bin/python")
    )


def _here_or_above(name: str) -> bool:
    return any(os.access(folder / name, os.F_OK) for folder in (Path.cwd(), *Path.cwd().parents))
