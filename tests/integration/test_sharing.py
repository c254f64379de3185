"""Caches, other builders and several cells at once, on images without torch."""

import json
import re
from pathlib import Path

import pytest

from tests.integration.engines import own_docker
from tests.product import built, imagebuilder, stages_run, write_stack
from tests.stand_ins.builder import remote_builder
from tests.stand_ins.index import index, metadata, sdist


@pytest.fixture
def write_matrix(project):
    def write(**stacks):
        for name, fields in stacks.items():
            write_stack(project, name, **fields)
        cell = {"cuda": "13.0.2", "os": "ubuntu24.04", "python": "3.12"}
        (project / "matrix.yaml").write_text(json.dumps({"stacks": {name: [cell] for name in stacks}}))

    return write


def layers(engine, image):
    (found,) = json.loads(engine.output("image", "inspect", image))
    return found["RootFS"]["Layers"]


@pytest.mark.full
def test_cells_build_side_by_side_and_one_may_fail(engine, write_matrix):
    write_matrix(
        one={"pip": ["iniconfig==2.1.0"]}, broken={"run": ["false"]}, two={"pip": ["iniconfig==2.0.0"]}
    )
    done = imagebuilder("build", "--all", "--jobs=3", "--no-test", "--json", "--cache-from=127.0.0.1:1/dead")
    images = {image["id"].partition("-")[0]: image["image"] for image in json.loads(done.stdout)["images"]}
    assert (done.returncode, images["broken"]) == (1, None), done.stderr
    assert "Going on without the cache 127.0.0.1:1/dead" in done.stderr
    if engine.facts.has_containerd_store:
        assert done.stderr.index("[3] Building") < done.stderr.index("[1]   done    export")

    names = engine.image(images["one"]).labels["imagebuilder.layers"].split(",")
    one, two = (layers(engine, images[name])[-len(names) :] for name in ("one", "two"))
    changed = [name for name, first, second in zip(names, one, two, strict=True) if first != second]
    assert re.fullmatch(r"wheels-small-\d about", " ".join(changed))
    engine.output("rmi", images["one"], images["two"])


@pytest.mark.full
def test_a_requirement_that_only_the_built_wheel_has_fails_the_build(write_matrix):
    write_matrix(mine={"pip_sources": {"Sly_Package": "corp"}})
    # The variable is set only in the image's build, as a GPU's presence might be.
    setup = "import os, setuptools\nsetuptools.setup(name='Sly_Package', version='1', install_requires=%s)"
    setup %= "['cowsay'] * ('TORCH_CUDA_ARCH_LIST' in os.environ)"
    source = {"PKG-INFO": metadata("sly-package", "1", []), "setup.py": setup}
    with index(sdist("sly-package", "1", source)) as private:
        done = imagebuilder("build", "--no-test", f"--index=corp={private.url}", "--build-network=host")
    assert done.returncode == 1, done.stderr
    assert "needs what the lock lacks" in done.stderr and "cowsay" in done.stderr


@pytest.mark.full
@pytest.mark.docker
def test_another_builder_builds_and_this_engine_gets_the_image(engine, write_matrix):
    write_matrix(far={"pip": ["iniconfig==2.1.0"]})
    assert imagebuilder("build", "--builder=no-such-builder").returncode == 3
    with remote_builder(engine) as builder:
        image = built(f"--builder={builder}", "--build-network=host", "--no-test")
    (log,) = re.findall(r"Log: (.*)", image["progress"])
    assert f'"{builder}" instance using remote driver' in Path(log).read_text()
    assert "iniconfig" in engine.output("run", "--rm", image["image"], "pip", "list")
    engine.output("rmi", image["image"])


@pytest.mark.full
@pytest.mark.docker
@pytest.mark.parametrize("kind", ["folder", "repository"])
def test_an_empty_engine_finds_the_layers_again(engine, vendor, write_matrix, kind, tmp_path_factory):
    place = "./cache, shared" if kind == "folder" else f"{vendor}/shared"
    write_matrix(first={"pip": ["iniconfig==2.1.0"]})
    first = built(f"--cache-to={place}", "--no-test")

    write_matrix(second={"pip": ["iniconfig==2.0.0"]})
    with own_docker(tmp_path_factory.mktemp("engine")):
        second = built("--stack=second", f"--cache-from={place}")
    ran = stages_run(second["progress"])
    assert not ran & {"conda", "os", "foundation"}, second["progress"]
    assert any(stage.startswith("wheels-small") for stage in ran)
    engine.output("rmi", first["image"])
