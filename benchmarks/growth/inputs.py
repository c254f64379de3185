"""Each writes an input of a given size, and yields title -> (Python's arguments, target for the largest)."""

import json
import os
import random
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

from uv import find_uv_bin

from benchmarks.builds.commands import write_matrix
from benchmarks.builds.subject import APP
from imagebuilder.registry.repository import Repository
from imagebuilder.release.inventory import Inventory, Package
from imagebuilder.release.notes import now
from imagebuilder.release.sbom import sbom_text
from imagebuilder.site.settings import load_settings
from tests import made_up
from tests.integration.registries import serve_registry
from tests.stand_ins.index import index, wheel

SBOM = """import sys
from imagebuilder.release import inventory, sbom
sbom.sbom_text(inventory.parse_inventory(open("inventory").read()), "127.0.0.1:1/ml@sha256:0")"""


def imagebuilder(target, *arguments):
    return ["-m", "imagebuilder", *arguments], target


def offline(target, render):
    return {
        "list": imagebuilder(target, "list"),
        "check": imagebuilder(target, "check"),
        "pick": imagebuilder(target, "pick", "--gpu=h100", "--driver=580"),
        "lock --locked": imagebuilder(target, "lock", "--locked"),
        "render": imagebuilder(render, "render", "--all", "--locked", "--out=../out-{out}"),
    }


@contextmanager
def cells(folder, size):
    write_matrix(folder / "in", size)
    _lock(folder / "in")
    yield {"--help": imagebuilder(0.2, "--help"), **offline(2, 2)}


@contextmanager
def requirements(folder, size):
    """As `pip-compile --generate-hashes` writes it."""
    with _packages(size) as (_, names):
        hashes = "".join(f" \\\n    --hash=sha256:{number:064x}" for number in range(20))
        _stack(folder, requirements=["../requirements.txt"])
        (folder / "in/requirements.txt").write_text("".join(f"{name}==1{hashes}\n" for name in names))
        _lock(folder / "in")
    yield offline(2, 2)


@contextmanager
def uv_lock(folder, size):
    with _packages(size, wheels_each=20) as (url, names):
        _stack(folder, requirements=["../uv.lock"])
        (folder / "in/pyproject.toml").write_text(
            f'{APP}requires-python = ">=3.12"\ndependencies = {names}\n'
        )
        lock = [find_uv_bin(), "lock", "--quiet", "--no-cache", f"--python={sys.executable}"]
        subprocess.run([*lock, f"--default-index={url}"], cwd=folder / "in", check=True)
        _lock(folder / "in")
    yield offline(2, 2)


@contextmanager
def local_package(folder, size):
    with _packages(0):
        _stack(folder, pip=[".."])
        (folder / "in/pyproject.toml").write_text(APP)
        _write_code(folder / "in/app", size)
        _lock(folder / "in")
    yield offline(1, 4)


@contextmanager
def files(folder, size):
    _stack(folder, files=[{"source": "../app", "destination": "/opt/app"}])
    _write_code(folder / "in/app", size)
    _lock(folder / "in")
    yield offline(1, 4)


@contextmanager
def hosts(folder, size):
    """A log for each, of a job that ran over plain sockets."""
    (folder / "in").mkdir()
    for number in range(size):
        lines = ("Bootstrap : Using eth0:10.0.0.1<0>", "Using network Socket", "comm 0x1 - Init COMPLETE")
        log = "".join(f"node-{number}:41:45 [0] NCCL INFO {line}\n" for line in lines)
        (folder / f"in/rank{number}.log").write_text(log)
    yield {"explain": imagebuilder(3, "explain", ".")}


@contextmanager
def sbom(folder, size):
    (folder / "in").mkdir()
    lines = (f"apt\tinstalled\tlib{number}\t1.0\tamd64\tsource{number}\t1.0\n" for number in range(size))
    (folder / "in/inventory").write_text("os\tdebian\t12\n" + "".join(lines))
    yield {"writing": (["-c", SBOM], 1)}


@contextmanager
def published(folder, size):
    """One cell's nightlies, each with 600 packages."""
    (folder / "in").mkdir()
    packages = tuple(Package("pip", f"p{number}", "1", "/opt/env") for number in range(600))
    text = sbom_text(Inventory("debian", "12", packages), "127.0.0.1:1/ml")
    with serve_registry(folder, auth={}) as registry:
        name = f"{registry.address}/ml"
        repository = Repository.open(name, load_settings(), push=True)
        old, *_, new = (
            made_up.publish(repository, at=now() - timedelta(days=size - day), sbom=text).reference
            for day in range(size)
        )
        yield {
            "catalog": imagebuilder(3, "catalog", f"--from={name}", "--out=../site-{out}"),
            "prune": imagebuilder(3, "prune", name),
            "diff": imagebuilder(1, "diff", old, new),
            "attachments": imagebuilder(1, "attachments", new, "--out=../saved-{out}"),
        }


@contextmanager
def _packages(count, wheels_each=1):
    """Made-up packages, on an index that takes PyPI's place."""
    names = [f"package{number}" for number in range(count)]
    tags = ["py3-none-any", *(f"py3-none-manylinux_2_{17 + n}_aarch64" for n in range(wheels_each - 1))]
    wheels = [wheel(name, "1", tag=tag) for name in ("pip", "setuptools", *names) for tag in tags]
    with index(*wheels) as server, mock.patch.dict(os.environ, IMAGEBUILDER_PIP_INDEX=server.url):
        yield server.url, names


def _stack(folder, **keys):
    (folder / "in/stacks").mkdir(parents=True)
    (folder / "in/stacks/mine.yaml").write_text(json.dumps({"extends": "cuda-conda", **keys}))
    entries = [{"cuda": "13.0.2", "gpus": [gpu]} for gpu in ("h100", "a100", "b200", "l40s", "t4")]
    (folder / "in/matrix.yaml").write_text(json.dumps({"stacks": {"mine": entries}}))


def _write_code(folder, count):
    """Files of 4 kB, fifty to a folder."""
    for number in range(count):
        path = folder / f"part{number // 50}/module{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"DATA = {random.Random(number).randbytes(2000).hex()!r}\n")


def _lock(folder):
    command = [sys.executable, "-m", "imagebuilder", "lock"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert not done.returncode, done.stderr


# With what a size counts, and the largest. A stack has five cells.
INPUTS = {
    "cells": (cells, "cells", 500),
    "requirements": (requirements, "pins", 1000),
    "uv.lock": (uv_lock, "packages", 1000),
    "local-package": (local_package, "files", 10_000),
    "files": (files, "files", 10_000),
    "hosts": (hosts, "logs", 8000),
    "sbom": (sbom, "packages", 8000),
    "published": (published, "images", 400),
}
