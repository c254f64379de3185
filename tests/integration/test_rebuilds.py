"""What runs again, and which layers change, after the everyday changes. The images have no torch."""

import json
import secrets

import pytest

from tests.product import built, stages_run, write_stack

pytestmark = pytest.mark.full
CONDA_STAGES = {"tools", "uv", "conda", "python"}


@pytest.fixture
def build(engine, project):
    """Returns the stages that ran, the image's layers by name, and the image."""
    images = set()

    def build(**fields):
        write_stack(project, **fields)
        result = built("--stack=mine", "--no-test")
        images.add(image := result["image"])
        (found,) = json.loads(engine.output("image", "inspect", image))
        names = found["Config"]["Labels"]["imagebuilder.layers"].split(",")
        layers = dict(zip(names, found["RootFS"]["Layers"][-len(names) :], strict=True))
        return stages_run(result["progress"]), layers, image

    yield build
    engine.call("rmi", *images)


def changed(before, after):
    return {name for name in after if after[name] != before.get(name)}


def test_another_base_installs_no_package_again(engine, build, vendor, derive):
    _, before, _ = build(pip=["iniconfig==2.1.0"])
    usual = f"{vendor}/nvidia/cuda:13.0.2-cudnn-devel-ubuntu24.04"
    other = derive(usual, f"RUN echo {secrets.token_hex()} >/etc/updated")
    ran, after, image = build(pip=["iniconfig==2.1.0"], base_image=other)
    assert {"toolbox", "os"} <= ran
    assert not {stage for stage in ran if stage in CONDA_STAGES or stage.startswith("wheel")}
    assert engine.output("run", "--rm", image, "python", "-c", "import iniconfig; open('/etc/updated')") == ""
    if engine.facts.has_containerd_store:
        assert changed(before, after) <= {"os", "configuration", "setup", "workspace", "about"}


def test_one_more_apt_package_leaves_the_other_layers_alone(engine, build):
    _, before, _ = build(apt=["ed"])
    ran, after, image = build(apt=["ed", "tree"])
    assert not ran & {"os", "foundation", *CONDA_STAGES}
    if engine.facts.has_containerd_store:
        assert changed(before, after) == {"apt", "about"}
    engine.output("run", "--rm", image, "sh", "-ec", "tree --version; grep ^tree /opt/imagebuilder/apt-*")


def test_a_step_sees_an_edited_package_and_the_site_and_keeps_nothing_of_the_site(engine, build, project):
    (project / "own").mkdir()
    (project / "own/pyproject.toml").write_text('[project]\nname = "own"\nversion = "1"\n')
    step = "python -c 'import iniconfig, own; print(own.WORD)' >/seen; test -n \"$CONDA_CHANNEL\""
    for word in (secrets.token_hex(), secrets.token_hex()):
        (project / "own/own.py").write_text(f"WORD = '{word}'")
        ran, _, image = build(pip=["iniconfig==2.1.0", "-e ../own"], run=[step])
        assert engine.output("run", "--rm", image, "sh", "-ec", "cat /seen; ! ls /run/secrets/*") == word
    assert ran <= {"compile-own", "built-own", "about", "image", "export"}
