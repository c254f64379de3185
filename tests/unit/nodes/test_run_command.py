"""Flags for hardware that is not at hand, against a stand-in engine and /dev."""

import csv
import os
import subprocess
from pathlib import Path

import pytest

from imagebuilder.cluster import flags
from imagebuilder.cluster.mounts import Mount, parse_mount
from imagebuilder.cluster.run import RunRequest, run_command
from imagebuilder.engine.docker import Docker
from imagebuilder.engine.values import Facts, Image
from imagebuilder.errors import BadInput
from imagebuilder.keys import make_keys

MEMLOCK = "--ulimit=memlock=-1:-1"


class StandInEngine(Docker):
    def __init__(self, kind="cuda", runtimes=(), refuses="", bridge=True, rootless=False):
        self.facts = Facts("", "26", Path(), 64 * 2**30, rootless, tuple(runtimes))
        self.kind, self.refuses, self.bridge = kind, refuses, bridge

    def image(self, reference):
        return self.kind and Image("sha256:1", 0, {f"imagebuilder.{self.kind}": "1"}, {}, (), "")

    def call(self, *arguments):
        fails = not self.bridge if arguments[0] == "network" else self.refuses in arguments
        return subprocess.CompletedProcess(arguments, 125 * fails, "", "engine's reason")


@pytest.fixture(autouse=True)
def dev(tmp_path, monkeypatch):
    monkeypatch.setattr(flags, "DEVICE_FOLDER", tmp_path)
    return tmp_path


def arguments(engine, **request):
    return run_command(engine, RunRequest("image", **request)).arguments


def test_an_nvidia_node_gives_its_gpus_and_rdma_devices(dev):
    (dev / "nvidiactl").touch()
    (dev / "infiniband").mkdir()
    run = run_command(StandInEngine(), RunRequest("image", ["python", "a b"]))
    wanted = {"--gpus=all", f"--device={dev}/infiniband", "--shm-size=32g", MEMLOCK, "--cap-add=SYS_NICE"}
    assert wanted | {f"--user={os.getuid()}:{os.getgid()}"} <= set(run.arguments)
    assert (run.arguments[-3:], run.notes) == (["image", "python", "a b"], ())


def test_a_gaudi_node_gives_its_runtime_and_the_hosts_network():
    found = set(arguments(StandInEngine("gaudi", ["habana", "nvidia"])))
    assert {"--runtime=habana", "--env=HABANA_VISIBLE_DEVICES=all", "--ipc=host", "--network=host"} <= found
    assert not {"--gpus=all", "--shm-size=32g"} & found


@pytest.mark.parametrize(
    ("engine", "left_out", "note"),
    [
        (StandInEngine(), "--gpus=all", "no NVIDIA driver"),
        (StandInEngine("cuda", ["habana"]), "--runtime=habana", "no NVIDIA driver"),
        (StandInEngine("gaudi", ["nvidia"]), "--gpus=all", "no `habana` runtime"),
        (StandInEngine("cuda", ["nvidia"], refuses="--gpus=all"), "--gpus=all", "engine's reason"),
        (StandInEngine("cuda", ["nvidia"], refuses=MEMLOCK), MEMLOCK, "memlock"),
    ],
)
def test_what_the_engine_cannot_give_is_left_out_with_a_note(engine, left_out, note):
    run = run_command(engine, RunRequest("image"))
    assert left_out not in run.arguments
    assert len(run.notes) == 1
    assert note in run.notes[0]


def test_a_command_can_be_printed_for_another_node():
    found = arguments(StandInEngine(kind=None, refuses=MEMLOCK), accelerator="gaudi")
    assert {"--runtime=habana", MEMLOCK} <= set(found)


def test_the_host_network_is_for_clusters_and_engines_with_no_bridge(tmp_path):
    make_keys(tmp_path)
    assert "--network=host" not in arguments(StandInEngine())
    assert "--network=host" in arguments(StandInEngine(), keys=tmp_path)
    assert "--network=host" in arguments(StandInEngine(bridge=False))
    assert "--network=host" not in arguments(StandInEngine(), keys=tmp_path, network="mine")


def test_under_a_rootless_engine_root_is_the_caller():
    assert not [flag for flag in arguments(StandInEngine(rootless=True)) if "--user" in flag]


def test_a_mount_at_the_workspace_replaces_the_current_folder(tmp_path):
    mount = parse_mount(f"{tmp_path}:/workspace/")
    assert [flag for flag in arguments(StandInEngine(), mounts=[mount]) if "--mount" in flag] == [mount.flag]


@pytest.mark.parametrize("name", ["plain", "a b", "a,readonly", 'a"b', "12:30", "a\nb"])
def test_a_folders_name_stays_one_field(tmp_path, name):
    (tmp_path / name).mkdir()
    fields = next(csv.reader([parse_mount(f"{tmp_path / name}:/in:ro").flag.removeprefix("--mount=")]))
    assert fields == ["type=bind", f"source={tmp_path / name}", "target=/in", "readonly"]


@pytest.mark.parametrize(
    "text", ["", ".", ".:", ":/in", ".:in", ".:/", ".:/in:z", "missing:/in", "~none/x:/in"]
)
def test_a_bad_mount_is_refused(text):
    with pytest.raises(BadInput, match="--mount"):
        parse_mount(text)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"keys": Path("missing")}, "not a key folder"),
        ({"env": ["=1"]}, "has no name"),
        ({"mounts": [Mount(Path("a"), "/in"), Mount(Path("b"), "/in")]}, "Two mounts end at /in"),
    ],
)
def test_a_bad_request_is_refused(request_, message):
    with pytest.raises(BadInput, match=message):
        RunRequest("image", **request_)


@pytest.mark.parametrize(
    ("listed", "mounts", "place"),
    [("", [], "/app"), ("main.py", [], "/workspace"), ("main.py", [Mount(Path("/mine"), "/app")], None)],
)
def test_the_current_folder_never_hides_the_images_own_files(listed, mounts, place):
    engine = StandInEngine()
    engine.image = lambda _: Image("sha256:1", 0, {}, {"ML_WORKDIR": "/app"}, (), "trainer")
    engine.attempt = lambda *arguments: subprocess.CompletedProcess(arguments, 0, listed)
    found = arguments(engine, mounts=mounts)
    assert "--workdir=/app" in found
    expected = Mount(Path.cwd(), place) if place else mounts[0]
    assert [flag for flag in found if flag.startswith("--mount")] == [expected.flag]


@pytest.mark.parametrize(
    ("rootless", "asked", "users"),
    [(False, {"as_root": True}, ["0:0"]), (True, {}, ["0:0"]), (False, {"as_images_user": True}, [])],
)
def test_an_images_user_stands_only_when_asked_for(rootless, asked, users):
    engine = StandInEngine(rootless=rootless)
    engine.image = lambda _: Image("sha256:1", 0, {}, {}, (), "trainer")
    assert [flag[7:] for flag in arguments(engine, **asked) if flag.startswith("--user=")] == users
