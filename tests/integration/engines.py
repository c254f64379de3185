"""Engines that a test may fill, empty or kill, because nothing else uses them."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from imagebuilder.engine.docker import Docker
from imagebuilder.paths import BUILT_IN
from imagebuilder.pipeline.engine_run import build_network
from imagebuilder.site.settings import load_settings


@dataclass(frozen=True)
class Daemon:
    folder: Path
    store: str

    def start(self):
        script = BUILT_IN / "scripts/start-engine"
        subprocess.run([script, self.folder, self.folder / "socket", self.store], check=True)

    def stop(self, how=signal.SIGTERM):
        pid = int((self.folder / "dockerd.pid").read_text())
        os.kill(pid, how)
        assert eventually(lambda: not Path(f"/proc/{pid}/exe").exists(), 60)
        (self.folder / "dockerd.pid").unlink(missing_ok=True)


@contextmanager
def own_docker(folder, store="containerd"):
    """It is the engine of this process and its children meanwhile."""
    daemon = Daemon(folder, store)
    daemon.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", f"unix://{folder}/socket")
            patch.setenv("IMAGEBUILDER_ENGINE", "docker")
            yield daemon
    finally:
        daemon.stop()
        subprocess.run(["umount", "--quiet", folder / "run/netns/default"])  # the daemon leaves it
        shutil.rmtree(folder / "data", ignore_errors=True)


@contextmanager
def small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", f"-osize={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def empty_podman(engine):
    engine.call("rm", "--all", "--force", "--time=0")
    engine.call("rmi", "--all", "--force")


def without_podmans_help(engine):
    """Unlike Docker, it gives an unknown uid a passwd entry, and a read-only root a writable /tmp."""
    return [] if isinstance(engine, Docker) else ["--passwd=false", "--read-only-tmpfs=false"]


def build_plainly(engine, name, dockerfile):
    """As someone who does not use imagebuilder."""
    network = ["--network=host"] if build_network(engine, load_settings()) == "host" else []
    verb = ["buildx", "build", "--provenance=false"] if isinstance(engine, Docker) else ["build"]
    engine.output(*verb, *network, f"--tag={name}", "-", stdin=dockerfile)


def eventually(condition, seconds=15):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result
