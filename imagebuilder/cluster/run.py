"""Starts an image on this node: the engine's whole `run` command, and the wait for one in the background."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.cluster.flags import caller_flags, find_devices
from imagebuilder.cluster.mounts import WORKSPACE, Mount, require_distinct_targets, with_workspace_and_keys
from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Image
from imagebuilder.errors import BadInput, Failure, NotReady, Refused
from imagebuilder.inimage.entrypoint.settings import PORT_VARIABLE, WORKDIR_VARIABLE
from imagebuilder.keys import require_keys
lazy from imagebuilder.inimage.entrypoint.server import START_SECONDS


@dataclass(frozen=True)
class RunRequest:
    image: str
    command: Sequence[str] = ()
    mounts: Sequence[Mount] = ()
    keys: Path | None = None
    ssh_port: int | None = None
    env: Sequence[str] = ()  # NAME=VALUE, or NAME for the caller's value
    network: str | None = None
    name: str | None = None
    accelerator: str = "auto"
    detach: bool = False
    terminal: bool = False
    as_root: bool = False
    as_images_user: bool = False

    def __post_init__(self) -> None:
        if self.as_root and self.as_images_user:
            raise BadInput("--root and --image-user name two users.", "Give one of them.")
        if self.keys:
            require_keys(self.keys)
        if nameless := [entry for entry in self.env if not entry.partition("=")[0]]:
            raise BadInput(
                f"--env {nameless[0]} has no name.", "Give NAME=VALUE, or NAME for your own value."
            )
        require_distinct_targets(self.all_mounts())

    def all_mounts(self, place: str = WORKSPACE) -> list[Mount]:
        return with_workspace_and_keys(self.mounts, self.keys, place)


@dataclass(frozen=True)
class RunCommand:
    arguments: list[str]  # the engine's program first
    notes: tuple[str, ...]  # what had to be left out, and why


def run_command(engine: Engine, request: RunRequest) -> RunCommand:
    """Mounts the current folder and works in the image's workdir, as the caller. Never pulls."""
    image = engine.image(request.image)
    workdir = image.env.get(WORKDIR_VARIABLE, WORKSPACE) if image else WORKSPACE
    is_mounted = any(mount.target == workdir for mount in request.mounts)
    is_filled = image and workdir != WORKSPACE and not is_mounted and _holds_files(engine, image, workdir)
    mounts = request.all_mounts(WORKSPACE if is_filled else workdir)
    flags = [*(mount.flag for mount in mounts), f"--workdir={workdir}"]
    port = [f"{PORT_VARIABLE}={request.ssh_port}"] if request.ssh_port else []
    flags += [f"--env={entry}" for entry in (*request.env, *port)]
    devices = find_devices(engine, image, request.accelerator)
    shares_host = devices.accelerator and devices.accelerator.shares_host
    needs_host = request.keys or shares_host or not engine.has_default_bridge()  # ranks talk on random ports
    if network := request.network or ("host" if needs_host else None):
        flags.append(f"--network={network}")
    if request.name:
        flags.append(f"--name={request.name}")
    if request.detach:
        # It is not removed when it stops, so that its log can still be read.
        mode, command = ["--detach"], request.command or ["sleep", "infinity"]
    else:
        mode, command = ["--rm", "--interactive", *(["--tty"] if request.terminal else [])], request.command
    notes = [] if image else [f"{request.image} is not on this machine, so no flag was tried with it."]
    if is_filled:
        notes.append(
            f"Starting in {workdir}, among the image's own files. Write what should outlast the container "
            f"to {WORKSPACE}, which is the current folder."
        )
    user = _user_flags(engine, image, request)
    return RunCommand(
        [engine.program, "run", *mode, *user, *devices.flags, *flags, "--", request.image, *command],
        (*devices.notes, *notes),
    )


def _user_flags(engine: Engine, image: Image | None, request: RunRequest) -> list[str]:
    if request.as_images_user:
        return []
    as_root = [] if image and image.user in ("", "root") else ["--user=0:0"]
    return as_root if request.as_root else caller_flags(engine) or as_root


def _holds_files(engine: Engine, image: Image, folder: str) -> bool:
    """Which a mount would hide. Those of a new home all start with a dot."""
    flags = (
        "--rm",
        "--network=none",
        "--user=0",
        "--entrypoint=/bin/ls",
        "--env=NVIDIA_VISIBLE_DEVICES=void",
    )
    return bool(engine.attempt("run", *flags, image.id, folder).stdout)


def start_in_background(engine: Engine, arguments: Sequence[str]) -> str:
    """Runs a whole `docker run --detach` command. A container that fails to start is removed again."""
    container = engine.output(*arguments[1:])
    try:
        wait_until_started(engine, container)
    except Failure:
        engine.call("rm", "--force", container)
        raise
    return container


def wait_until_started(engine: Engine, container: str) -> None:
    """Returns once the entrypoint has handed over to the command, by when sshd listens."""
    deadline = time.monotonic() + 2 * START_SECONDS
    while time.monotonic() < deadline:
        first_process = engine.call("exec", container, "cat", "/proc/1/comm").stdout.strip()
        if first_process == "tini":
            return
        if first_process != "ml-entrypoint":
            time.sleep(1)  # it has ended, which the engine learns a little later, or it is not our image
            with engine.api() as api:
                if status := api.inspect_container(container)["State"]["ExitCode"]:
                    log = api.logs(container, tail=20).decode(errors="replace")
                    raise Refused(f"The container stopped with status {status}.", log.strip())
            return
    raise NotReady(f"The container's entrypoint did not finish in {2 * START_SECONDS} s.")
