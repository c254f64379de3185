"""`imagebuilder lock` on real repositories, files and folders, served from loopback."""

import hashlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest
import requests
import tomli_w

from imagebuilder.lock.lockfile import read_lock
from imagebuilder.lock.source_cache import cached
from imagebuilder.lock.wheels import WheelResolver
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import load_settings
from tests.stand_ins.git import commit, git, git_host, write
from tests.stand_ins.index import sdist, wheel
from tests.unit.lock.test_upgrade import write_channel
from tests.unit.lock.test_workable import CONDA

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
LOGIN = "me:pass-for-git"
RELEASES = ["pip 99 30", "torch 2.14.1 30", "dep 1 30", "dep 2 30", "more 1 30", "kit 9 30"]
RELEASES += [f"{name} 0.1 30" for name in ("packaging", "wheel", "ninja", "numpy")]


def project(name, *requires, version="1.0"):
    table = {"name": name, "version": version, "dependencies": list(requires)}
    return {"pyproject.toml": tomli_w.dumps({"project": table})}


def stored():
    (path,) = Path().glob("locks/*")
    return read_lock(path), path.read_text()


def direct_pins():
    return {pin.name: pin for pin in stored()[0].packages.direct}


@pytest.fixture
def host(tmp_path, monkeypatch, lock):
    """Serves `hosted` with a login, as the site's mirror of git.invalid."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    lock.index.packages.append(wheel("setuptools", "99"))
    with git_host(tmp_path / "hosted", LOGIN) as server:
        monkeypatch.setenv("IMAGEBUILDER_SOURCE_MIRRORS", f"git.invalid=http://{LOGIN}@{server.address}")
        yield server


@pytest.fixture
def real_setuptools(lock, host):
    for name, found in (
        WheelResolver(Site(load_settings()), "3.15", {}).resolve(["setuptools", "packaging", "wheel"]).items()
    ):
        lock.index.packages[:] = [each for each in lock.index.packages if each[0] != name]
        lock.index.packages.append((name, found.url.rpartition("/")[2], requests.get(found.url).content))


def test_a_branch_is_locked_to_its_commit_until_it_is_upgraded(lock, host):
    first = commit(Path("hosted/kit"), project("kit", "dep<2"))
    line = "git+https://git.invalid/kit@main"
    status, said, wheels = lock(line, RELEASES)
    assert (status, wheels["dep"], "kit" in wheels, direct_pins()["kit"].build) == (0, "1", False, first), (
        said
    )
    assert "format = 2" in stored()[1]
    assert not any(text in stored()[1] + said for text in ("git.invalid", "127.0.0.1", "pass-for", "file:"))

    second = commit(Path("hosted/kit"), project("kit", "dep>=2"))
    host.asked.clear()
    assert lock(line, (), "--locked")[0] == 0
    assert not host.asked
    assert "changed: direct" in lock(line.replace("main", "other"), (), "--locked")[1]
    assert (lock(f"{line} more")[2]["dep"], direct_pins()["kit"].build) == ("1", first)
    assert (lock(line, (), "--upgrade-package=kit")[2]["dep"], direct_pins()["kit"].build) == ("2", second)


@pytest.mark.full
@pytest.mark.parametrize("ref", ["v1", "short", "whole", "refs/pull/1/head"])
def test_each_kind_of_ref_with_a_subdirectory_and_a_submodule(lock, host, ref):
    inner = commit(Path("hosted/inner"), {"header.h": "int x;"})
    files = {"py/pyproject.toml": project("kit")["pyproject.toml"]}
    wanted = commit(Path("hosted/kit"), files, [("third", "git@git.invalid:inner", inner)])
    git("hosted/kit", "tag", "--annotate", "--message=one", "v1")
    git("hosted/kit", "update-ref", "refs/pull/1/head", wanted)
    commit(Path("hosted/kit"), {"later": ""})
    ref = {"short": wanted[:8], "whole": wanted}.get(ref, ref)
    status, said, _ = lock(f"git+https://git.invalid/kit@{ref}#egg=kit&subdirectory=py", RELEASES)
    assert (status, direct_pins()["kit"].build) == (0, wanted), said
    assert (cached(wanted) / "third/header.h").exists()
    assert not [path for path in cached("").rglob("config") if "pass-for" in path.read_text()]


@pytest.mark.full
def test_what_cannot_be_fetched_is_named_with_the_next_step(lock, host, monkeypatch):
    commit(Path("hosted/kit"), project("kit"))
    assert "has no branch, tag or commit gone" in lock("git+https://git.invalid/kit@gone", RELEASES)[1]
    assert "is named kit" in lock("other@git+https://git.invalid/kit")[1]
    assert "no extra named x" in lock("kit[x]@git+https://git.invalid/kit")[1]
    monkeypatch.delenv("IMAGEBUILDER_SOURCE_MIRRORS")
    status, said, _ = lock(f"git+{host.url}/kit")
    assert (status, "--source-mirror" in said) == (3, True)
    by_variable = f"git+http://me:${{KIT_TOKEN}}@{host.address}/kit"
    assert "needs the variable KIT_TOKEN" in lock(by_variable)[1]
    monkeypatch.setenv("KIT_TOKEN", LOGIN.partition(":")[2])
    assert lock(by_variable)[0] == 0


@pytest.mark.full
def test_the_advised_overrides_replace_an_address_that_is_out_of_reach(lock, host):
    commit(Path("hosted/kit"), project("kit", "dep @ https://git.invalid/dep-1-py3-none-any.whl"))
    kit = "git+https://git.invalid/kit"
    status, said, _ = lock(kit, RELEASES)
    assert (status, "the override `dep`" in said) == (3, True), said
    assert lock(kit, more="overrides: [dep]")[2]["dep"] == "2"
    assert "dep" not in lock(kit, more="""overrides: ["dep; sys_platform == 'never'"]""")[2]


@pytest.mark.full
def test_a_conflict_names_the_package_and_not_its_stand_in(lock, host):
    commit(Path("hosted/kit"), project("kit", "dep<2"))
    status, said, _ = lock("git+https://git.invalid/kit dep>=2", RELEASES)
    assert (status, "kit (stacks/own.yaml:1)" in said, "file:" in said) == (1, True, False), said
    assert lock("git+https://git.invalid/kit", more="overrides: [dep>=2]")[2]["dep"] == "2"


@pytest.mark.full
def test_a_file_is_locked_to_its_hash(lock, host):
    _, name, content = wheel("kit", "1.0", ["dep<2"])
    _, archive, packed = sdist("tool", "2.0", project("tool", "more", version="2.0"))
    Path("hosted").mkdir()
    Path("hosted", name).write_bytes(content)
    Path(archive).write_bytes(packed)
    line = f"https://git.invalid/{name} ../{archive}"
    status, said, wheels = lock(line, RELEASES)
    assert (status, wheels["dep"], wheels["more"]) == (0, "1", "1"), said
    assert direct_pins()["kit"].sha256 == hashlib.sha256(content).hexdigest()
    Path("hosted", name).write_bytes(wheel("kit", "1.0", code="changed = True")[2])
    shutil.rmtree(cached(""))
    assert "--upgrade-package kit" in lock(f"{line} dep")[1]
    assert lock(line, (), "--upgrade-package=kit")[0] == 0


@pytest.mark.full
@pytest.mark.parametrize(
    ("version", "tag", "words"),
    [
        ("1+cu13torch2.8cxx11abiTRUE", "cp312-cp312-linux_x86_64", "torch 2.8, and the cell has 2.14.1"),
        ("1+cu128", "cp312-cp312-linux_x86_64", "CUDA 12.8"),
        ("1", "cp310-cp310-linux_x86_64", "not for Python 3.12"),
    ],
)
def test_a_wheel_for_another_cell_is_refused(lock, host, version, tag, words):
    _, name, content = wheel("kit", version, tag=tag)
    Path(name).write_bytes(content)
    status, said, _ = lock(f"../{name}", RELEASES)
    assert (status, words in said) == (1, True), said


SETUP = """
import sys, torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(
    name="own", version="0.3+local", py_modules=["own"], extras_require={"x": ["more"]},
    install_requires=[*open("needs.txt"), "kit @ git+https://git.invalid/kit", "torch==" + torch.__version__],
    ext_modules=[CUDAExtension("own_ops", ["ops.cu"])], cmdclass={"build_ext": BuildExtension.with_options()},
)
"""


@pytest.mark.full
def test_a_setup_py_is_asked_without_torch_and_only_its_requirements_make_the_lock_stale(
    lock, host, real_setuptools
):
    inner = commit(Path("hosted/kit"), project("kit"))
    write(Path("own"), {"setup.py": SETUP, "needs.txt": "dep<2\n", "own.py": ""})
    cell = "{cuda: 13.0.2, python: 3.15, torch: 2.16.0}"  # this Python, so that no other is fetched
    write_channel(Path("channel").absolute(), [*CONDA, "python 3.15.0 30"])
    status, said, wheels = lock("-e../own[x]", [*RELEASES, "torch 2.16.0 30"], cell=cell)
    assert (status, wheels.get("dep"), wheels.get("more")) == (0, "1", "1"), said
    assert (direct_pins()["own"].version, direct_pins()["kit"].build) == ("0.3", inner)
    assert stored()[0].projects["own"].extension
    assert sorted(os.listdir("own")) == ["needs.txt", "own.py", "setup.py"]  # noqa: PTH208
    write(Path("own"), {"own.py": "x = 1", "setup.py": f"# note\n{SETUP}", "needs.txt": "dep<2  # old\r\n"})
    assert lock("-e../own[x]", (), "--locked", cell=cell)[0] == 0
    write(Path("own"), {"needs.txt": "dep"})
    assert "changed: direct" in lock("-e../own[x]", (), "--locked", cell=cell)[1]


@pytest.mark.full
def test_a_fork_takes_the_place_of_the_cells_deepspeed(lock, host):
    ops = {f"op_builder/{op}.py": f"class B:\n    NAME = '{op}'\n" for op in ("cpu_adam", "own_op")}
    commit(Path("hosted/fork"), project("deepspeed", version="0.19.9") | ops)
    releases = [*RELEASES, *(f"{name} 1 30" for name in ("nvidia-ml-py", "psutil", "py-cpuinfo"))]
    cell = "{cuda: 13.0.2, python: 3.12, torch: 2.14.1, deepspeed: 0.20.4}"
    status, said, wheels = lock("git+https://git.invalid/fork#egg=deepspeed", releases, cell=cell)
    assert (status, "deepspeed" in wheels, "fork, 0.19.9" in said) == (0, False, True), said
    assert stored()[0].deepspeed_ops == ("cpu_adam", "own_op")
    assert not any("deepspeed" in path for path in lock.index.asked)


@pytest.mark.full
@pytest.mark.skipif(not SSHD, reason="needs sshd")
def test_a_repository_over_ssh_with_the_agents_key(lock, host, tmp_path, monkeypatch):
    wanted = commit(Path("hosted/kit"), project("kit"))
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    options = [
        f"ListenAddress=127.0.0.1:{port}",
        f"HostKey={tmp_path}/host",
        "StrictModes=no",
        "PidFile=none",
    ]
    options += [f"AuthorizedKeysFile={tmp_path}/user.pub", "AuthenticationMethods=publickey"]
    monkeypatch.setenv("GIT_SSH_COMMAND", f"ssh -F /dev/null -o UserKnownHostsFile={tmp_path}/known")
    monkeypatch.setenv("SSH_AUTH_SOCK", str(tmp_path / "agent"))
    with (
        subprocess.Popen([SSHD, "-D", "-f/dev/null", *(f"-o{each}" for each in options)]) as sshd,
        subprocess.Popen(["ssh-agent", "-D", "-a", tmp_path / "agent"]) as agent,
    ):
        try:
            time.sleep(2)
            line = f"git+ssh://127.0.0.1:{port}{tmp_path}/hosted/kit"
            assert "SSH agent" in lock(line, RELEASES)[1]
            subprocess.run(["ssh-add", "user"], check=True)
            status, said, _ = lock(line)
            assert (status, direct_pins()["kit"].build) == (0, wanted), said
        finally:
            sshd.terminate()
            agent.terminate()
