"""Free disk and image sizes, from stand-ins for engines that are laid out or answer in other ways."""

import json
import platform
import shutil
import subprocess
from dataclasses import dataclass, field

import pytest

from imagebuilder.engine import docker
from imagebuilder.engine.machine import GB, Room, require_disk, room_for_layers
from imagebuilder.engine.podman import Podman
from imagebuilder.errors import NotReady

CONTAINERD_STORE = {"DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]]}
IN_A_CONTAINER = """250000 4096
9 8 0:7 / / rw - overlay overlay rw,lowerdir=1/fs,upperdir=/small/io.containerd.snapshotter.v1.overlayfs/3/fs
"""


@dataclass(frozen=True)
class ScriptedDocker(docker.Docker):
    answers: dict = field(default_factory=dict)

    def call(self, verb, *_, **__):
        answer = self.answers.get(verb)
        return subprocess.CompletedProcess([], int(answer is None), answer or "", self.answers.get("!", ""))


def docker_at(root, answers=None, **info):
    here = {"Name": platform.node(), "KernelVersion": platform.release()}
    info = {"ServerVersion": "29.8.0", "DockerRootDir": str(root), "MemTotal": 0, **here, **info}
    return ScriptedDocker(answers={"info": json.dumps(info), **(answers or {})})


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    monkeypatch.setattr(docker, "SYSTEM_CONTAINERD", tmp_path / "containerd.sock")
    monkeypatch.setattr(docker, "CONTAINERD_SETTINGS", tmp_path / "config.toml")


def test_too_little_disk_is_reported_with_both_figures(tmp_path):
    require_disk(docker_at(tmp_path), 1)
    with pytest.raises(NotReady, match=r"needs about \d+ GB .* \d+ GB are free"):
        require_disk(docker_at(tmp_path), 2 * shutil.disk_usage(tmp_path).total)


@pytest.mark.parametrize("names_its_containerd", [True, False])
def test_layers_are_under_the_system_containerds_root_and_not_dockers(tmp_path, names_its_containerd):
    (root := tmp_path / "layers").mkdir()
    docker.SYSTEM_CONTAINERD.touch()
    docker.CONTAINERD_SETTINGS.write_text(f'root = "{root}"')
    named = {"Containerd": {"Address": str(docker.SYSTEM_CONTAINERD)}} if names_its_containerd else {}
    assert room_for_layers(docker_at(tmp_path, **named, **CONTAINERD_STORE)).place == root
    assert room_for_layers(docker_at(tmp_path, **named)).place == tmp_path


def test_a_containerd_without_settings_has_its_usual_root(tmp_path):
    engine = docker_at(tmp_path, Containerd={"Address": str(docker.SYSTEM_CONTAINERD)}, **CONTAINERD_STORE)
    assert str(engine.facts.layers) == "/var/lib/containerd"


@pytest.mark.parametrize(
    "own",
    [
        {"SecurityOptions": ["name=rootless"]},
        {"Containerd": {"Address": "/run/docker/containerd/containerd.sock"}},
    ],
)
def test_dockers_own_containerd_is_under_its_data_root(tmp_path, own):
    docker.SYSTEM_CONTAINERD.touch()
    assert room_for_layers(docker_at(tmp_path, **own, **CONTAINERD_STORE)).place == tmp_path


@pytest.mark.parametrize(
    "elsewhere", [{"Name": "another-machine"}, {"Containerd": {"Address": "/a.sock"}, **CONTAINERD_STORE}]
)
def test_layers_out_of_sight_are_measured_in_a_container_and_never_in_a_namesake(tmp_path, elsewhere):
    engine = docker_at(tmp_path, {"run": IN_A_CONTAINER}, **elsewhere)
    assert room_for_layers(engine) is None
    assert room_for_layers(engine, "base") == Room(1_024_000_000, "/small")


def test_a_disk_too_full_to_start_a_container_has_no_room(tmp_path):
    engine = docker_at(tmp_path, {"!": "mkdir /a: no space left on device"}, **CONTAINERD_STORE)
    assert room_for_layers(engine, "base").free == 0


def test_podman_needs_room_in_the_cache_folder_too(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "imagebuilder").mkdir()
    host = {"hostname": platform.node(), "kernel": platform.release(), "serviceIsRemote": False}
    host |= {"memTotal": 0, "security": {"rootless": True}}
    info = {"host": host, "version": {"Version": "5.8"}, "store": {"graphRoot": str(tmp_path)}}
    monkeypatch.setattr(Podman, "require_answer", lambda podman: podman.read_facts(info))
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda at: usage._replace(free=99 * GB * (at == tmp_path)))
    with pytest.raises(NotReady, match=f"in {tmp_path}/imagebuilder, and 0 GB"):
        require_disk(Podman(), 30 * GB)


@pytest.mark.parametrize(
    ("store", "reported", "size"),
    [(CONTAINERD_STORE, 400, 400), (CONTAINERD_STORE, 1400, 400), ({}, 1000, 1000)],
    ids=["containerd", "containerd after 29.7", "classic"],
)
def test_an_images_size_counts_its_layers_once(tmp_path, store, reported, size):
    answers = {"image": json.dumps([{"Id": "a", "Size": reported}]), "history": "0\n300\n700\n"}
    engine = docker_at(tmp_path, answers, **store)
    assert engine.image_size(engine.image("a")) == size


def test_an_older_docker_is_not_asked_for_the_slow_history(tmp_path):
    answers = {"image": json.dumps([{"Id": "a", "Size": 400}])}
    engine = docker_at(tmp_path, answers, **CONTAINERD_STORE, ServerVersion="28.5.2")
    assert engine.image_size(engine.image("a")) == 400


def test_a_large_build_cache_is_no_room_for_what_a_new_base_unpacks(tmp_path, monkeypatch):
    engine, vast = docker_at(tmp_path), 10**18
    monkeypatch.setattr(type(engine), "build_cache_bytes", lambda _: vast)
    require_disk(engine, vast, partly_cached=True)
    with pytest.raises(NotReady, match="needs about"):
        require_disk(engine, vast, partly_cached=True, at_least=vast // 2)
