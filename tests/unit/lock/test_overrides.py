"""Overrides, constraints and `--upgrade-package`, with the real uv and rattler on made-up releases."""

from pathlib import Path

import pytest

from imagebuilder.lock.lockfile import read_lock
from imagebuilder.lock.wheels import WheelResolver
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings
from tests.stand_ins.git import commit, git_host
from tests.stand_ins.index import index, metadata, sdist, wheel
from tests.unit.lock.test_upgrade import write_channel
from tests.unit.lock.test_workable import CONDA, SERVER, TORCH


def test_an_override_lifts_pins_on_torch_and_leaves_the_cells(lock):
    status, _, locked = lock("serve", [*TORCH, "torch 2.16.0 30", *SERVER], more="overrides: [torch>=2]")
    assert (status, locked["serve"], locked["torch"]) == (0, "0.9", "2.14.1")


@pytest.mark.full
def test_an_override_for_another_torch_is_refused(lock):
    status, said, locked = lock("serve", TORCH + SERVER, more="overrides: [torch==2.13.0]")
    assert (status, locked, "torch==2.13.0" in said) == (1, {}, True)


def test_an_overridden_torch_still_comes_from_its_own_index():
    public = wheel("torch", "2.9.1"), wheel("old", "1", ["torch==2.4.0"])
    with index(*public) as pypi, index(wheel("torch", "2.9.1+cu126")) as pytorch:
        site = Site(Settings(pip_index=pypi.url, pytorch_index=pytorch.url))
        resolver = WheelResolver(site, "3.12", {"torch": "pytorch-cu126"}, overrides=["torch==2.9.1"])
        pin = resolver.resolve(["torch==2.9.1", "old"])["torch"].pin
    assert (pin.version, pin.source) == ("2.9.1+cu126", "pytorch-cu126")


@pytest.mark.full
def test_an_override_keeps_the_stacks_extras_holds_in_an_upgrade_and_is_cited(lock):
    releases = [*(f"core {n} 30 fast;extra=='x'" for n in "123"), "fast 1 30", "old 1 30 core<2"]
    for flags in ([], ["--upgrade"]):
        _, said, locked = lock(
            "old core[x]", [] if flags else TORCH + releases, *flags, more="overrides: [core<3]"
        )
        assert (locked["core"], "fast" in locked) == ("2", True)
        assert "core 2 (newest 3), by the override core<3" in said


@pytest.mark.full
def test_an_override_that_never_applies_removes_a_dependency(lock):
    more = "overrides: [\"heavy; sys_platform == 'never'\"]"
    status, _, locked = lock("app", [*TORCH, "app 1 30 heavy"], more=more)
    assert (status, "heavy" in locked) == (0, False)


@pytest.mark.parametrize("system", ['requires = ["torch"]', 'requires = ["helper"]'])
def test_torch_is_not_downloaded_to_read_what_a_source_requires(system):
    files = {"PKG-INFO": metadata("kernels", "1", ["einops"]), "pyproject.toml": f"[build-system]\n{system}"}
    others = wheel("torch", "2"), wheel("helper", "1", ["torch"]), wheel("einops", "1")
    with index(sdist("kernels", "1", files), *others) as public:
        found = WheelResolver(Site(Settings(pip_index=public.url)), "3.12", {}).resolve(["kernels"])
    assert found.keys() == {"kernels", "einops"}
    assert not [path for path in public.asked if "torch-2" in path]


def test_only_the_named_packages_are_upgraded_and_the_changes_are_printed(lock):
    lock("a-b c", [*TORCH, "a-b 1 30 shared gone", "c 1 30", "shared 1 30", "gone 1 30"])
    newer = ["a-b 2 9 shared>1 come", "a-b 3 1", "c 2 9", "shared 2 9", "come 1 9"]
    status, said, _ = lock("a-b c", newer, "--upgrade-package", "A_B")
    assert status == 0
    assert [
        line.split() for line in said.splitlines() if line.split()[0] in ("changed", "added", "removed")
    ] == [
        ["changed", "a-b", "1", "->", "2"],
        ["added", "come", "1"],
        ["removed", "gone", "1"],
        ["changed", "shared", "1", "->", "2"],
    ]
    assert "resolving the pip packages" in said
    status, said, _ = lock("a-b c", [], "--upgrade-package", "shard")
    assert (status, "'shard'" in said, "shared" in said) == (2, True, True)


@pytest.mark.full
def test_a_conda_package_is_upgraded_alone(lock, tmp_path):
    write_channel(tmp_path / "channel", old := [*CONDA, "jq 1 30", "yq 1 30"])
    lock("a", [*TORCH, "a 1 30"], more="conda: [jq, yq]")
    write_channel(tmp_path / "channel", [*old, "jq 2 9", "jq 3 1", "yq 2 9", "uv 2 9"])
    _, said, locked = lock("a", ["a 2 9"], "--upgrade-package", "jq", more="conda: [jq, yq]")
    packages = read_lock(next(Path("locks").iterdir())).packages
    versions = {pin.name: pin.version for pin in packages.python + packages.tools}
    assert (versions["jq"], versions["yq"], versions["uv"], locked["a"]) == ("2", "1", "1", "1")
    assert "changed jq (python) 1 -> 2" in said


@pytest.mark.full
def test_a_constraint_may_pin_an_old_release_and_is_cited_in_a_conflict(lock):
    Path("stacks/pins.txt").write_text("# tested\nserve==0.1\ncore==1\nunused==1\n")
    Path("stacks/requirements.txt").write_text("-c pins.txt\n")
    releases = [*TORCH, *SERVER, "core 1 30", "core 2 30", "new 1 30 core>=2"]
    status, said, locked = lock("serve", releases, more="requirements: [requirements.txt]")
    assert (status, locked["serve"], "unused" in locked, "Held back" in said) == (0, "0.1", False, False)
    _, said, _ = lock("serve new", more="requirements: [requirements.txt]")
    assert "new (stacks/own.yaml:1) conflicts with core==1 (stacks/pins.txt:3)." in said


@pytest.mark.full
def test_a_branch_moves_only_when_its_package_is_named(lock, tmp_path):
    project = {"pyproject.toml": '[project]\nname = "ours"\nversion = "1"\n'}
    first = commit(tmp_path / "host/ours", project)
    with git_host(tmp_path / "host") as host:
        pip = f"a git+{host.url}/ours@main"
        assert lock(pip, [*TORCH, "a 1 30", "setuptools 80 30", "wheel 1 30"])[0] == 0
        second = commit(tmp_path / "host/ours", project)
        assert "changed ours" not in lock(pip, ["a 2 9"], "--upgrade-package", "a")[1]
        _, said, _ = lock(pip, [], "--upgrade-package", "ours")
    assert f"changed ours (direct) 1 {first} -> 1 {second}" in said
