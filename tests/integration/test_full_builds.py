"""Full-size builds. Each needs about 25 GB, and is removed afterwards."""

import re

import pytest

from imagebuilder.lock.store import BUILT_IN_LOCKS
from tests.cells import built_in_cells
from tests.integration.package_faults import FAULTS, run_spoilt
from tests.product import built, imagebuilder, statuses
from tests.stand_ins import fork
from tests.stand_ins.bases import push_cuda, push_gaudi, push_ubuntu

pytestmark = pytest.mark.full


@pytest.fixture
def build(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    images = []

    def build(*arguments):
        images.append(built(*arguments, cwd=tmp_path))
        print(images[-1]["image"], statuses(images[-1]))
        assert "passed" in statuses(images[-1]).values()
        return images[-1]

    yield build
    engine.call("rmi", *(image["image"] for image in images))


@pytest.mark.parametrize(
    "selection",
    [
        "--stack=cuda-conda",
        "--stack=pytorch --cudnn=8",
        "--stack=llm-train",
        "--stack=llm-train --torch=2.11.0",
        "--stack=llm-train --torch=2.16.0",
        "--stack=llm-train --python=3.14",
        "--stack=llm-train --python=3.15",
        "--stack=llm-train --gpu=v100",
        "--stack=llm-train --deepspeed=0.14.2",
        "--stack=deepspeed-full",
    ],
)
def test_on_the_slim_base(build, selection):
    imagebuilder("setup", "--air-gapped")
    assert build("--locked", *selection.split())["image"].endswith("-slim-debian12")


@pytest.mark.parametrize("stack", FAULTS)
def test_a_stacks_packages_pass_their_checks_and_fail_them_when_spoilt(engine, build, stack, tmp_path):
    imagebuilder("setup", "--air-gapped")
    image = build("--locked", f"--stack={stack}")
    for check, fault, expected in FAULTS[stack]:
        assert statuses(image)[check] == "passed"
        result = run_spoilt(engine, image["image"], check, fault, tmp_path)
        assert result["status"] == "failed" and expected in result["detail"], result


def compilers_of_the_ops(engine, image):
    comments = "readelf -p .comment /opt/env/lib/python3.[0-9][0-9]/site-packages/deepspeed/ops/*/*.so"
    return set(re.findall(r"GCC: \(.*\) (\d+)", engine.output("run", "--rm", image, "sh", "-c", comments)))


def test_llm_train_on_the_stand_in_for_nvidias_ubuntu_24_04(engine, registry, build):
    push_cuda(engine, registry, libraries=True, os_image=push_ubuntu(engine, registry, "24.04"))
    image = build("--stack=llm-train", f"--registry-mirror={registry}")["image"]
    assert image.endswith("-nvidia-debian13")
    assert compilers_of_the_ops(engine, image) == {"13"}


def test_llm_train_on_the_stand_in_for_ubuntu_22_04(engine, registry, build):
    push_ubuntu(engine, registry, "22.04")
    flags = ["--stack=llm-train", "--os=ubuntu22.04", "--base=slim", f"--registry-mirror={registry}"]
    assert compilers_of_the_ops(engine, build(*flags)["image"]) == {"11"}


def test_a_stack_with_an_extension(build, tmp_path):
    imagebuilder("setup", "--air-gapped")
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/mine.yaml").write_text("extends: llm-train\nextensions: [causal-conv1d]\n")
    assert statuses(build("--stack=mine"))["extensions"] == "passed"


def test_gaudi_on_its_stand_in(engine, registry, build, tmp_path):
    cell = next(cell for cell in built_in_cells() if cell.versions.gaudi == "1.22.0")
    push_gaudi(engine, registry, cell)
    fork.unpack_upstream(tmp_path, "0.16.1")
    commit = fork.commit_branch(tmp_path, cell.derived.deepspeed_ref)
    with fork.served(tmp_path) as url:
        image = build(
            "--stack=gaudi-train", "--gaudi=1.22.0", f"--gaudi-mirror={registry}", f"--github-mirror={url}"
        )

    def inside(script):
        return engine.call("run", "--rm", image["image"], "bash", "-ic", script)

    assert inside("cat /opt/imagebuilder/deepspeed-commit").stdout.strip() == commit
    assert commit not in "".join(path.read_text() for path in BUILT_IN_LOCKS.iterdir())
    assert inside("python -c 'import torch; print(torch.__version__)'").stdout.startswith(cell.versions.torch)
    assert inside("pgrep sshd || ls /etc/ssh/ssh_host_*").stdout == ""
    client = inside("ssh -G node").stdout.splitlines()
    assert {"forwardagent no", "stricthostkeychecking true", "port 3022"} <= set(client)
    assert inside("pip install --no-index pip").returncode == 0
    protected = inside("cat /opt/imagebuilder/protected.txt").stdout
    assert "\ntorch==" in protected and "habana-torch-plugin==" in protected
