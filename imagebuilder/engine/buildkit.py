"""Runs one build through `docker buildx`."""

import os
import re
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.engine.buildlog import BuildLog, Step
from imagebuilder.engine.docker import Engine
from imagebuilder.errors import Failure, NotReady, Refused

SECRET_VARIABLE = "IMAGEBUILDER_BUILD_SECRET"
MACHINE_TROUBLE = {
    r"no space left on device": "Free some disk, for example with `docker builder prune`, and build again.",
    r"Killed signal terminated|signal 9|cannot allocate memory": "Give the engine more memory.",
    r"certificate": "Name this site's CA with `imagebuilder setup --ca-bundle FILE`.",
    r"failure resolving|could not resolve|dns error|timed out|connection refused|"
    r"failed to (fetch|connect)|error: 5\d\d": (
        "Run `imagebuilder setup` to look at the build's network and mirrors."
    ),
    r"cannot connect to the docker daemon|error reading from server|code = Unavailable": (
        "Start the engine and build again; finished steps are kept."
    ),
}

_clients: set[subprocess.Popen[str]] = set()
_stopping = threading.Event()


@dataclass(frozen=True)
class Build:
    context: Path
    log: Path
    site_secret: str
    ca_bundle: str | None = None
    network: str = "default"
    arguments: Mapping[str, str] = field(default_factory=dict)
    named_contexts: Mapping[str, Path] = field(default_factory=dict)
    redact: Callable[[str], str] = str
    builder: str | None = None  # a buildx builder other than the engine's own
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()


def build_image(
    engine: Engine, build: Build, name: str, compression: str, on_step: Callable[[Step], None]
) -> None:
    exports = [f"--cache-to={cache}" for cache in build.cache_to]
    _run(engine, build, [*_image_output(engine, build, name, compression), *exports], on_step)


@contextmanager
def exporting_ahead(engine: Engine, build: Build, stage: str, name: str, compression: str) -> Iterator[None]:
    """Compresses and unpacks a stage in the background. Whatever fails there fails again in the build."""
    command = _command(engine, build, [f"--target={stage}", *_image_output(engine, build, name, compression)])
    try:
        with _client(build, command, subprocess.DEVNULL):
            yield
    finally:
        engine.call("rmi", name)


def export_stage(engine: Engine, build: Build, stage: str, folder: Path) -> None:
    _run(engine, build, [f"--target={stage}", f'--output=type=local,"dest={folder}"'], lambda _: None)


def has_containerd_store(engine: Engine) -> bool:
    return "io.containerd.snapshotter" in str(engine.info.get("DriverStatus"))


def stop_builds() -> None:
    """Ends the builds of other threads, which an interruption does not reach."""
    _stopping.set()
    for client in list(_clients):
        client.terminate()


def _image_output(engine: Engine, build: Build, name: str, compression: str) -> list[str]:
    if not has_containerd_store(engine):  # it keeps layers unpacked, and compresses only when it pushes
        return [f"--tag={name}", "--load"]
    kind = "docker" if build.builder else "image,unpack=true"
    return [f"--output=type={kind},name={name},oci-mediatypes=true,compression={compression}"]


def _command(engine: Engine, build: Build, output: Sequence[str]) -> list[str]:
    return [
        *(engine.program, "buildx", "build"),
        *("--progress=plain", "--provenance=false", "--platform=linux/amd64"),
        # Never the one that `buildx use` chose: it would not see the engine's base images.
        f"--builder={build.builder or engine.info['ClientInfo']['Context']}",
        f"--network={build.network}",
        f"--secret=id=site,env={SECRET_VARIABLE}",
        *([f'--secret=id=ca,"src={build.ca_bundle}"'] if build.ca_bundle else []),
        *(f"--build-arg={name}={value}" for name, value in build.arguments.items()),
        *(f"--build-context={name}={folder}" for name, folder in build.named_contexts.items()),
        *(f"--cache-from={cache}" for cache in build.cache_from),
        *output,
        str(build.context),
    ]


@contextmanager
def _client(build: Build, command: list[str], output: int) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(
        command,
        env=os.environ | {SECRET_VARIABLE: build.site_secret},
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as client:
        _clients.add(client)
        try:
            if _stopping.is_set():
                client.terminate()
            yield client
            client.wait()
        finally:
            client.terminate()
            _clients.discard(client)


def _run(engine: Engine, build: Build, output: Sequence[str], on_step: Callable[[Step], None]) -> None:
    progress = BuildLog()
    with (
        build.log.open("a", encoding="utf-8", buffering=1) as log,
        _client(build, _command(engine, build, output), subprocess.PIPE) as client,
    ):
        assert client.stdout
        for line in map(build.redact, client.stdout):
            log.write(line)
            if (step := progress.read(line.rstrip())) and step.stage:
                on_step(step)
    if client.returncode:
        raise build_failure(progress, build.log)


def build_failure(progress: BuildLog, log: Path) -> Failure:
    stage, lines = progress.failure()
    evidence = "\n".join(f"  {line}" for line in lines)
    message = f"The build failed{f' in stage {stage}' if stage else ''}:\n{evidence}\nThe full log is {log}"
    for pattern, fix in MACHINE_TROUBLE.items():
        if re.search(pattern, evidence, re.IGNORECASE):
            return NotReady(message, fix)
    return Refused(message, "Correct the cause and build again; finished steps are kept.")
