"""`setup`, `build`, `lock` and `render` on images without torch, which take seconds."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from imagebuilder.paths import state_folder
from tests.product import built, imagebuilder, statuses, write_stack
from tests.stand_ins.http import in_turn
from tests.stand_ins.index import index, metadata, sdist, wheel

AWKWARD = """a "b" $HOME \\ 'c' `d` # e\\"""
DRIVER_ON_GKE = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"
SETUP_PY = "from setuptools import setup\nsetup(name='from-source', version='1', py_modules=['from_source'])"


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


def test_an_unreachable_base_is_reported_before_anything_is_built():
    done = imagebuilder("build", "--stack=llm-train")
    assert done.returncode == 3
    assert "nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04 cannot be reached" in done.stderr
    assert "imagebuilder setup" in done.stderr


def test_a_base_that_was_built_here_is_never_asked_of_a_registry(engine, tmp_path):
    write_stack(tmp_path, base_image="imagebuilder/llm-train:gone")
    with in_turn((404, {}, b"")) as mirror:
        done = imagebuilder("build", "--stack=mine", f"--registry-mirror={mirror.address}", cwd=tmp_path)
    assert (done.returncode, mirror.asked) == (2, [])
    assert "Build it first" in done.stderr


@pytest.mark.full
def test_setup_falls_back_to_a_local_os_and_returns_once_the_registry_answers(vendor, tmp_path):
    def first_line_of_dockerfile():
        imagebuilder("render", "--stack=cuda-conda", "--force", "--out", tmp_path / "out")
        return next(
            line for line in (tmp_path / "out/Dockerfile").read_text().splitlines() if line.startswith("ARG")
        )

    assert "without a container registry" in imagebuilder("setup").stdout
    assert first_line_of_dockerfile() == "ARG BASE_IMAGE=imagebuilder/debian:12"
    assert "\nregistry " not in imagebuilder("setup", "--air-gapped", f"--registry-mirror={vendor}").stdout
    assert first_line_of_dockerfile() == "ARG BASE_IMAGE=imagebuilder/debian:12"
    assert imagebuilder("setup", f"--registry-mirror={vendor}").returncode == 0
    assert first_line_of_dockerfile().startswith("ARG BASE_IMAGE=nvidia/cuda:")


def test_a_stack_of_your_own_on_the_nvidia_base(engine, vendor, tmp_path):
    (tmp_path / "stacks").mkdir()
    (tmp_path / "stacks/note.txt").write_text("ours")
    (tmp_path / "stacks/requirements.txt").write_bytes(b"# ours\r\ncowsay==6.1\r\n")
    write_stack(
        tmp_path,
        apt=["tree"],
        conda=["six"],
        pip=["python-dateutil<3"],
        requirements="requirements.txt",
        pip_sources={"ours": "pytorch-cu126", "from-source": "corp"},
        env={"AWKWARD": AWKWARD.replace("$", "$$")},
        files=[{"source": "note.txt", "destination": "/root/a $b/note.txt"}],
        run=["cat /root/*/note.txt >/opt/stepped"],
        checks=[
            {
                "name": "imports",
                "run": "tree --version && python -c 'import cowsay, dateutil, six, ours, from_source'",
            }
        ],
    )
    source = {"PKG-INFO": metadata("from-source", "1", []), "setup.py": SETUP_PY, "from_source.py": ""}
    with index(wheel("ours", "1+cu126"), sdist("from-source", "1", source), login="me:s3cret") as private:
        flags = [
            "--stack=mine",
            f"--registry-mirror={vendor}",
            f"--index=corp={private.url}",
            "--build-network=host",
        ]
        flags.append(f"--pytorch-index={private.url}")
        result = built(*flags, cwd=tmp_path)
        again = built(*flags, "--locked", cwd=tmp_path)

    assert {"passed"} == {status for name, status in statuses(result).items() if "imports" in name}
    assert "is up to date" in again["progress"]
    assert statuses(again) == statuses(result)

    image = engine.image(result["image"])
    base = engine.image(f"{vendor}/nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04")
    assert result["image"].endswith("-nvidia-debian12")
    assert image.labels["imagebuilder.base_digest"] in base.digests
    assert image.env["AWKWARD"] == AWKWARD
    assert image.env["LD_LIBRARY_PATH"] == f"/usr/local/cuda/lib64:{DRIVER_ON_GKE}"
    inside = "cat /opt/stepped; stat -c ' %a' /root; "
    inside += "! grep -rIlsE 's3cret|127.0.0.1:[0-9]{5}/simple' /opt /etc /root /var"
    assert engine.output("run", "--rm", result["image"], "bash", "-c", inside) == "ours 700"

    (lock,) = (tmp_path / "locks").iterdir()
    logs = "".join(path.read_text() for path in (state_folder() / "logs").glob("mine-*"))
    history = engine.output("history", "--no-trunc", result["image"]) + json.dumps([image.labels, image.env])
    assert "s3cret" not in lock.read_text() + logs + history + result["progress"]
    assert "127.0.0.1" not in lock.read_text() + history
    engine.output("rmi", result["image"])


@pytest.mark.full
def test_a_failing_step_shows_its_own_lines_and_the_log(vendor, tmp_path):
    write_stack(tmp_path, run=["echo 'error: the real cause'; seq 500; exit 7"])
    done = imagebuilder("build", "--stack=mine", f"--registry-mirror={vendor}", cwd=tmp_path)
    assert done.returncode == 1
    assert "the real cause" in done.stderr
    assert "\n  250\n" not in done.stderr
    assert "250" in Path(done.stderr.split("The full log is ")[1].splitlines()[0]).read_text().split()


@pytest.mark.full
def test_lock_keeps_pins_and_locked_refuses_a_stale_one(tmp_path):
    def lock(*flags):
        done = imagebuilder("lock", "--stack=mine", *flags, cwd=tmp_path)
        return done, "".join(path.read_text() for path in tmp_path.glob("locks/*"))

    write_stack(tmp_path, pip=["cowsay==5.0"])
    assert lock("--locked")[0].returncode == 1
    _, pinned = lock()
    write_stack(tmp_path, pip=["cowsay"])
    done, text = lock("--locked")
    assert (done.returncode, text) == (1, pinned)
    assert "stale (changed: pip)" in done.stderr
    assert '"cowsay 5.0 ' in lock()[1]
    assert '"cowsay 5.0 ' not in lock("--upgrade")[1]


@pytest.mark.full
def test_a_conflict_with_one_cells_pin_is_explained_and_stops_no_other_cell(tmp_path):
    cells = [{"cuda": "12.4.1", "torch": torch, "os": "ubuntu22.04"} for torch in ("2.5.1", "2.6.0")]
    (tmp_path / "matrix.yaml").write_text(json.dumps({"stacks": {"mine": cells}}))
    write_stack(tmp_path, pip=["transformers", "trl==0.20.0"])
    done = imagebuilder("lock", "--json", cwd=tmp_path)
    assert [lock["written"] for lock in json.loads(done.stdout)["locks"]] == [False, True]
    assert (done.returncode, "transformers<4.51 is added because" in done.stderr) == (1, True), done.stderr


@pytest.mark.full
def test_a_rendered_context_builds_with_the_engine_alone(engine, vendor, tmp_path):
    imagebuilder("setup", f"--registry-mirror={vendor}")
    write_stack(tmp_path, pip=["cowsay==6.1"])
    done = imagebuilder(
        "render", "--stack=mine", "--out=context", f"--registry-mirror={vendor}", cwd=tmp_path
    )
    assert imagebuilder("render", "--stack=mine", "--out=context", cwd=tmp_path).returncode == 2
    command = shlex.split(done.stdout)
    # BuildKit keeps a layer as it first compressed it, and the other tests' images share these layers.
    zstd = "--output=type=image,oci-mediatypes=true,compression=zstd,unpack=true"
    subprocess.run(
        command + [zstd] * engine.facts.has_containerd_store, cwd=tmp_path, check=True, capture_output=True
    )
    assert "cowsay" in engine.output("run", "--rm", command[-2], "pip", "list")
    assert imagebuilder("test", command[-2], "--only=nvcc", "--only=conda").returncode == 0
    engine.output("rmi", command[-2])


@pytest.mark.full
def test_the_one_release_whose_tag_says_cudnn9_renders(tmp_path):
    cell = "{cuda: 12.3.2, os: ubuntu22.04, python: 3.11, torch: 2.3.1, deepspeed: 0.14.2}"
    (tmp_path / "matrix.yaml").write_text(f"stacks:\n  llm-train: [{cell}]\n")
    done = imagebuilder("render", "--stack=llm-train", "--out=context", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "=nvidia/cuda:12.3.2-cudnn9-devel-ubuntu22.04\n" in (tmp_path / "context/Dockerfile").read_text()
    assert "numpy==1." in (tmp_path / "context/pins/wheel-numpy.txt").read_text()
