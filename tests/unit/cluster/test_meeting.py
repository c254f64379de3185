"""ml-job on nodes that are processes here. The launchers are stand-ins that print their arguments."""

import base64
import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack

import pytest

from imagebuilder.inimage.launch import LAUNCH
from tests.loopback import connect, free_port


@pytest.fixture
def start(tmp_path):
    for module in ("torch/distributed/run.py", "deepspeed/launcher/launch.py", "bin/deepspeed"):
        (tmp_path / module).parent.mkdir(parents=True)
        (tmp_path / module).write_text(
            f"#!/usr/bin/env python3\nimport sys; print('{module}', *sys.argv[1:])"
        )
        (tmp_path / module).chmod(0o755)
    for package in ("torch", "deepspeed"):
        (tmp_path / package / "__init__.py").touch()
    paths = {"PYTHONPATH": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}

    def start(number, hosts, port, *options, before=()):
        command = [*before, sys.executable, LAUNCH, "job", f"--hosts={hosts}", f"--port={port - 1}", *options]
        node = subprocess.Popen(
            [*command, "--", "a.py"],
            env=paths | {"SLURM_NODEID": str(number)},
            stdout=subprocess.PIPE,
            text=True,
        )
        nodes.enter_context(node)
        nodes.callback(node.kill)
        return node

    with ExitStack() as nodes:
        yield start


@pytest.mark.parametrize("head", ["127.0.0.1", "::1"])
def test_nodes_meet_over_either_kind_of_address(start, head):
    if head == "::1" and subprocess.call(["grep", "-qs", "lo$", "/proc/net/if_inet6"]):
        pytest.skip("this machine's loopback has no IPv6 address")
    port = free_port()
    nodes = [start(number, f"{head},", port, f"--gpus-per-node={number + 2}") for number in range(2)]
    for number, node in enumerate(nodes):
        started = node.communicate(timeout=20)[0]
        assert (
            f"--nnodes=2 --nproc_per_node={number + 2} --node_rank={number} --master_addr={head}" in started
        )


def test_a_port_scan_is_not_taken_for_a_node(start):
    port = free_port()
    first = start(0, "127.0.0.1,b", port, "--launcher=deepspeed")
    connect(port).close()
    second = start(1, "127.0.0.1,b", port, "--launcher=deepspeed")
    assert (second.communicate(timeout=20)[0], second.returncode) == ("", 0)
    assert first.communicate(timeout=20)[0].startswith("bin/deepspeed --hostfile=")


@pytest.mark.full  # it opens thousands of sockets
@pytest.mark.parametrize(("nodes", "name"), [(2048, ""), (1024, "n" * 100)])
def test_deepspeed_starts_on_more_nodes_than_its_command_line_or_a_default_file_limit_holds(
    start, nodes, name
):
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    hosts = ",".join(["127.0.0.1", *(name and f"{name}{number}" for number in range(1, nodes))])
    port, usual_limit = free_port(), ["prlimit", "--nofile=1024:"]
    first = start(0, hosts, port, "--launcher=deepspeed", "--gpus-per-node=8", before=usual_limit)
    last = start(nodes - 1, hosts, port, "--launcher=deepspeed", "--gpus-per-node=4")
    with ExitStack() as others:
        for number in range(1, nodes - 1):
            others.enter_context(connect(port)).sendall(b"%d 8\n" % number)
        for number, node in ((0, first), (nodes - 1, last)):
            module, world, *options = node.communicate(timeout=60)[0].split()
            slots = json.loads(base64.urlsafe_b64decode(world.removeprefix("--world_info=")))
            assert (module, f"--node_rank={number}" in options) == ("deepspeed/launcher/launch.py", True)
            assert list(map(len, slots.values())) == [8] * (nodes - 1) + [4]


@pytest.mark.parametrize(
    ("command", "owner"),
    [
        (["theirs.py"], "image"),
        (["-m", "theirs"], "image"),
        (["both.py"], "mount"),
        (["-m", "both"], "mount"),
    ],
)
def test_a_rank_finds_the_images_code_and_writes_to_the_mount(tmp_path, command, owner):
    for file in ("image/theirs.py", "image/both.py", "mount/both.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text("open('checkpoint', 'w').write(__file__)")
    packed = base64.urlsafe_b64encode(json.dumps(["torchrun", command]).encode()).decode()
    variables = os.environ | {"ML_WORKDIR": str(tmp_path / "image")}
    rank = [sys.executable, LAUNCH, "job", "rank", packed]
    subprocess.run(rank, cwd=tmp_path / "mount", env=variables, check=True)
    assert (tmp_path / "mount/checkpoint").read_text().startswith(str(tmp_path / owner))
