"""The benchmark's own engines and registry, all in one folder.

The user's engine runs the registry's container. Nothing else is made or removed there.
"""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from imagebuilder.engine.bases import LOCAL_OS_IMAGE, make_local_os
from imagebuilder.engine.choice import _install_podman, launcher
from imagebuilder.engine.docker import Docker
from imagebuilder.engine.podman import Podman
from imagebuilder.engine.transfer import push
from imagebuilder.paths import BUILT_IN
from imagebuilder.registry.repository import Repository
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import load_settings, save_settings, settings_file
from tests.integration.registries import serve_registry
from tests.stand_ins.bases import push_cuda

DEVEL = "nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04"
PLAIN_OS = "library/ubuntu:24.04"  # Debian 12 stands in for it
MARK = "made-by-make-bench"
# Each would lead a command to an engine or a cache that is not the benchmark's.
OTHER_PLACES = (
    *("DOCKER_CONTEXT", "DOCKER_TLS_VERIFY", "BUILDX_BUILDER", "BUILDX_CONFIG", "IMAGEBUILDER_BUILDER"),
    *("CONTAINER_HOST", "CONTAINER_CONNECTION", "UV_CACHE_DIR", "RATTLER_CACHE_DIR"),
)


@dataclass(frozen=True)
class Bed:
    folder: Path
    address: str

    def repository(self, path):
        return Repository.open(f"{self.address}/{path}", load_settings())

    def engine(self, kind):
        return Docker() if kind == "docker" else Podman(str(launcher()), has_bridge=False)

    def start_cold(self, kind, base=None):
        """Starts an engine that holds that base and nothing else, and leaves imagebuilder no cache."""
        self.remove_engines()
        for path in (*self.folder.glob("cache/imagebuilder/*"), self.folder / "state"):
            if path.name != "programs":
                shutil.rmtree(path, ignore_errors=True)
        if kind == "docker":
            folder = self.folder / "engine"
            subprocess.run([BUILT_IN / "scripts/start-engine", folder, folder / "docker.sock"], check=True)
        else:
            _install_podman(Site(load_settings()))  # the machine's own would have the user's store
        engine = self.engine(kind)
        assert engine.facts.store.is_relative_to(self.folder), f"{engine.facts.store} is not the benchmark's"
        assert not engine.output("images", "--quiet"), "The engine keeps its images in a shared containerd."
        if base:
            self.pull(engine, base)

    def pull(self, engine, base):
        engine.output("pull", "--quiet", *engine.remote(f"{self.address}/{base}"))

    def remove_engines(self):
        pid_file, data = self.folder / "engine/dockerd.pid", self.folder / "engine/data"
        if pid_file.exists() and not Docker().call("info").returncode:
            os.kill(int(pid_file.read_text()), signal.SIGTERM)
            while pid_file.exists():
                time.sleep(0.2)
        # Side by side, which is several times quicker than the engine's own pruning.
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda path: subprocess.run(["rm", "-rf", path]), data.glob("*/*/*/snapshots/*")))
        shutil.rmtree(data, ignore_errors=True)
        if (store := self.folder / "state/imagebuilder/podman").exists():
            running_state = self.engine("podman").facts.info["store"]["runRoot"]
            subprocess.run(["umount", "--lazy", "--quiet", store / "overlay"])
            for folder in (store, Path(running_state).parent):
                shutil.rmtree(folder)

    def run(self, log, *command, **options):
        """Runs a command that has to succeed, and returns its output, which is also kept."""
        path = self.folder / "logs" / f"{log.replace('/', ' of ')}.log"
        with path.open("w") as file:
            done = subprocess.run(list(map(str, command)), stdout=file, stderr=file, **options)
        if done.returncode:
            raise RuntimeError(f"{log} failed; see {path}")
        return path.read_text()

    def imagebuilder(self, log, *arguments, **options):
        try:
            return self.run(log, sys.executable, "-m", "imagebuilder", *arguments, **options)
        finally:
            if (logs := self.folder / "state/imagebuilder/logs").exists():
                shutil.copytree(logs, self.folder / "logs", dirs_exist_ok=True)


@contextmanager
def own_folder(folder):
    """The benchmark deletes in it, so it takes none that holds other files, or that another run is using."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()) and not (folder / MARK).exists():
        raise click.ClickException(f"{folder} holds other files. Give --folder a new one.")
    with (folder / MARK).open("w") as mark:
        try:
            fcntl.flock(mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"Another run is using {folder}.") from None
        yield


@contextmanager
def own_bed(folder):
    """The folder's registry keeps the stand-in bases from run to run."""
    for name in ("logs", "registry", "config/imagebuilder"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    if settings_file().exists():  # for this site's package mirrors and CA
        shutil.copy(settings_file(), folder / "config/imagebuilder")
    with serve_registry(folder / "registry") as registry:
        for name in (*OTHER_PLACES, "PYTHONDONTWRITEBYTECODE"):
            os.environ.pop(name, None)
        os.environ.update(
            {f"XDG_{kind.upper()}_HOME": str(folder / kind) for kind in ("config", "state", "cache")},
            DOCKER_HOST=f"unix://{folder}/engine/docker.sock",
            DOCKER_CONFIG=str(registry.docker_config),
            IMAGEBUILDER_REGISTRY_MIRROR=registry.address,
            IMAGEBUILDER_BUILD_NETWORK="host",
            IMAGEBUILDER_ENGINE="docker",
        )
        # Both bases come from a registry here, as they do for most users.
        save_settings({"local_os": None, "base": None, "builder": None, "compression": None})
        bed = Bed(folder, registry.address)
        try:
            yield bed
        finally:
            bed.remove_engines()


def make_bases(bed, *, libraries):
    path, _, tag = DEVEL.partition(":")
    if not bed.repository(path).head_manifest(tag):
        print("Making the stand-in bases", flush=True)
        bed.start_cold("docker")
        make_local_os(engine := Docker(), Site(load_settings()))
        push(engine, LOCAL_OS_IMAGE, f"{bed.address}/{PLAIN_OS}")
        push_cuda(engine, bed.address, libraries=libraries, compression="gzip")  # as NVIDIA publishes
