"""ml-job: this node's part of a job from `imagebuilder job`. The scheduler starts it once on every node."""

import argparse
import base64
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from imagebuilder.inimage.launch import LAUNCH

NODE_NUMBER = ("SLURM_NODEID", "JOB_COMPLETION_INDEX")
WAIT_SECONDS = 3600  # a pod may first have to be scheduled and pull the image


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ml-job", description=__doc__)
    parser.add_argument("--hosts", required=True, type=lambda text: text.split(","))
    parser.add_argument("--port", required=True, type=int, help="the rendezvous; the next one is used too")
    parser.add_argument("--launcher", choices=["torchrun", "deepspeed"], default="torchrun")
    parser.add_argument("--gpus-per-node", type=int, default=1)
    return parser


def main(argv: list[str]) -> int:
    if argv[:1] == ["rank"]:
        _become_rank(*json.loads(base64.urlsafe_b64decode(argv[1])))
    divider = argv.index("--") if "--" in argv else len(argv)
    options, command = _parser().parse_args(argv[:divider]), argv[divider + 1 :]
    number = next((os.environ[name] for name in NODE_NUMBER if name in os.environ), None)
    if not command or number is None:
        _parser().error(f"it needs a script after --, and this node's number in {' or '.join(NODE_NUMBER)}")
    if not options.gpus_per_node:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
    # Both launchers would rewrite some arguments, so the command passes through them as one plain word.
    packed = base64.urlsafe_b64encode(json.dumps([options.launcher, command]).encode()).decode()
    rank, processes = [LAUNCH, "job", "rank", packed], options.gpus_per_node or 1
    head = options.hosts[0] if len(options.hosts) > 1 else "127.0.0.1"
    with ExitStack() as connections:
        try:
            _meet(head, options.port + 1, int(number), len(options.hosts), connections)
        except OSError as error:
            print(f"ml-job: the nodes did not meet at {head}:{options.port + 1}: {error}", file=sys.stderr)
            return 3
        rendezvous = [f"--master_addr={head}", f"--master_port={options.port}"]
        if options.launcher == "deepspeed":
            return 0 if int(number) else _deepspeed(options.hosts, processes, [*rendezvous, *rank])
    size = [f"--nnodes={len(options.hosts)}", f"--node_rank={number}", f"--nproc_per_node={processes}"]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *size, *rendezvous, *rank])


def _meet(head: str, port: int, number: int, nodes: int, connections: ExitStack) -> None:
    """The first node returns once all have started, sshd included. The others, once it hangs up."""
    if number == 0:
        with socket.create_server(("", port), backlog=nodes) as server:
            server.settimeout(WAIT_SECONDS)
            for _ in range(nodes - 1):
                connections.enter_context(server.accept()[0])
        return
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((head, port), timeout=10) as connection:
            connection.settimeout(None)
            with suppress(OSError):
                connection.recv(1)
            return
        time.sleep(0.5)
    raise TimeoutError(f"no answer in {WAIT_SECONDS} s")


def _deepspeed(hosts: list[str], processes: int, arguments: list[str]) -> int:
    if len(hosts) == 1:  # without a hostfile it keeps to the scheduler's CUDA_VISIBLE_DEVICES
        return subprocess.call(["deepspeed", "--no_local_rank", *arguments])
    with tempfile.NamedTemporaryFile("w", prefix="hostfile-") as hostfile:
        hostfile.write("".join(f"{host} slots={processes}\n" for host in hosts))
        hostfile.flush()
        return subprocess.call(["deepspeed", f"--hostfile={hostfile.name}", "--no_local_rank", *arguments])


def _become_rank(launcher: str, command: list[str]) -> None:
    """A script or `-m MODULE` is given to Python, and anything else is run as a program."""
    if command[0].endswith(".py") or command[0] == "-m":
        end = 2 if command[0] == "-m" else 1
        # DeepSpeed's launcher gives this option, and scripts written for it read it.
        local_rank = [f"--local_rank={os.environ['LOCAL_RANK']}"] if launcher == "deepspeed" else []
        command = [sys.executable, "-u", *command[:end], *local_rank, *command[end:]]
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"ml-job: cannot start {command[0]} in {Path.cwd()}: {error.strerror}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
