"""ml-job: this node's part of a job from `imagebuilder job`. The scheduler starts it once on every node."""

import argparse
import base64
import json
import os
import resource
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TextIO

from imagebuilder.inimage.entrypoint.settings import WORKDIR_VARIABLE
from imagebuilder.inimage.launch import LAUNCH

NODE_NUMBER = ("SLURM_NODEID", "JOB_COMPLETION_INDEX")
WAIT_SECONDS = 3600  # a pod may first have to be scheduled and pull the image
ANSWER_SECONDS = 60
# DeepSpeed's pdsh command holds every node's name and slots in one argument, which Linux limits to 128 KiB.
LONGEST_WORLD = 100_000


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ml-job", description=__doc__)
    parser.add_argument(
        "--hosts", required=True, type=lambda text: text.split(","), help="all but the first may be empty"
    )
    parser.add_argument("--port", required=True, type=int, help="the rendezvous; the next one is used too")
    parser.add_argument("--launcher", choices=["torchrun", "deepspeed"], default="torchrun")
    parser.add_argument("--gpus-per-node", type=int, default=1, help="on this node")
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
    rank = [LAUNCH, "job", "rank", _packed([options.launcher, command])]
    processes = options.gpus_per_node or 1
    head = options.hosts[0] if len(options.hosts) > 1 else "127.0.0.1"
    rendezvous = [f"--master_addr={head}", f"--master_port={options.port}"]
    # The first node holds a connection from every other, and later torch's store one from every rank.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as connections:
        try:
            if int(number):
                first_node = _connect(head, options.port + 1, connections)
                print(number, processes, file=first_node, flush=True)
                slots = json.loads(first_node.readline())
            else:
                slots = _gather(options.port + 1, len(options.hosts), processes, connections)
        except (OSError, ValueError) as error:
            print(f"ml-job: the nodes did not meet at {head}:{options.port + 1}: {error}", file=sys.stderr)
            return 3
        if options.launcher == "deepspeed" and _fits_pdsh(options.hosts, slots):
            if not int(number):
                return _deepspeed(options.hosts, slots, [*rendezvous, *rank])
            with suppress(OSError):
                first_node.read()  # keeps sshd up until the first node has finished
            return 0
    arguments = [f"--node_rank={number}", *rendezvous, *rank]
    if options.launcher == "deepspeed":
        return _deepspeed_on_this_node(slots, arguments)
    size = [f"--nnodes={len(slots)}", f"--nproc_per_node={processes}"]
    os.execv(sys.executable, [sys.executable, "-m", "torch.distributed.run", *size, *arguments])


def _gather(port: int, nodes: int, processes: int, connections: ExitStack) -> list[int]:
    """Returns once all nodes have started, sshd included, and tells them how many processes each runs."""
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    slots, others = {0: processes}, []
    with socket.create_server(("", port), family=family, dualstack_ipv6=both, backlog=nodes) as server:
        server.settimeout(WAIT_SECONDS)
        while len(slots) < nodes:
            with server.accept()[0] as connection, suppress(OSError, ValueError):  # a port scan is no node
                connection.settimeout(ANSWER_SECONDS)
                other = connections.enter_context(connection.makefile("rw"))
                number, count = map(int, other.readline().split())
                slots[number] = count
                others.append(other)
    in_order = [slots[number] for number in sorted(slots)]
    answer = json.dumps(in_order)
    for other in others:
        print(answer, file=other, flush=True)
    return in_order


def _connect(head: str, port: int, connections: ExitStack) -> TextIO:
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((head, port), timeout=10) as connection:
            connection.settimeout(None)
            return connections.enter_context(connection.makefile("rw"))
        time.sleep(0.5)
    raise TimeoutError(f"no answer in {WAIT_SECONDS} s")


def _world(hosts: list[str], slots: list[int]) -> str:
    """As DeepSpeed encodes it for --world_info."""
    return _packed({host: list(range(count)) for host, count in zip(hosts, slots, strict=True)})


def _packed(value: object) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode()


def _fits_pdsh(hosts: list[str], slots: list[int]) -> bool:
    return all(hosts) and len(_world(hosts, slots)) <= LONGEST_WORLD


def _deepspeed(hosts: list[str], slots: list[int], arguments: list[str]) -> int:
    if len(hosts) == 1:  # without a hostfile it keeps to the scheduler's CUDA_VISIBLE_DEVICES
        return subprocess.call(["deepspeed", "--no_local_rank", *arguments])
    with tempfile.NamedTemporaryFile("w", prefix="hostfile-") as hostfile:
        hostfile.writelines(f"{host} slots={count}\n" for host, count in zip(hosts, slots, strict=True))
        hostfile.flush()
        return subprocess.call(["deepspeed", f"--hostfile={hostfile.name}", "--no_local_rank", *arguments])


def _deepspeed_on_this_node(slots: list[int], arguments: list[str]) -> int:
    """What pdsh would start here, but within this process, where an argument may have any length."""
    world = _world([str(number) for number in range(len(slots))], slots)
    sys.argv[1:] = [f"--world_info={world}", "--no_local_rank", *arguments]
    runpy.run_module("deepspeed.launcher.launch", run_name="__main__")
    return 0


def _from_workdir(command: list[str], workdir: Path) -> list[str]:
    """Finds code that only the image has. The job stays in its mount, where what it writes outlasts it."""
    start = command[0]
    if start == "-m":
        package = "".join(command[1:2]).partition(".")[0]
        names = [package, f"{package}.py"]
    else:
        names = [start] if "/" in start or start.endswith(".py") else []  # a bare program is on PATH
    if any(Path(name).exists() for name in names) or not any((workdir / name).exists() for name in names):
        return command
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(workdir)]))
    return command if start == "-m" else [str(workdir / start), *command[1:]]


def _become_rank(launcher: str, command: list[str]) -> None:
    """A script or `-m MODULE` is given to Python, and anything else is run as a program."""
    if workdir := os.environ.get(WORKDIR_VARIABLE):
        command = _from_workdir(command, Path(workdir))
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
