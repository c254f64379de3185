"""An image with a stack's own user, workdir, labels and variables, in everything that uses an image."""

import json
import os
import shlex
from contextlib import contextmanager

import pytest

from imagebuilder.cluster.run import wait_until_started
from imagebuilder.inimage.entrypoint.settings import KEYS
from imagebuilder.keys import make_keys
from imagebuilder.paths import BUILT_IN
from imagebuilder.release.inventory import read_inventory
from tests.product import built, imagebuilder, statuses, write_stack
from tests.stand_ins.index import index, wheel

pytestmark = pytest.mark.full

WORKDIR = '/srv/my $app "x"'
TEXT = 'a "b" $HOME \\n `c` $(d)'
PARENT = {
    "user": "trainer",
    "workdir": WORKDIR,
    "labels": {"com.example.note": TEXT},
    "env": {
        "TOOLS": "/opt/x",
        "PATH": "$TOOLS/bin:$PATH",
        "PYTHONPATH": "${TOOLS}/lib:$PYTHONPATH",
        "CPATH": "$CPATH:$CUDA_HOME/include",
        "TEXT": TEXT.replace("$H", "$$H"),
    },
    "files": [{"source": "../main.py", "destination": f"{WORKDIR}/"}],
    "run": ["install -D /bin/true /opt/x/bin/tool; git init -q repo"],
}
CHILD = {"extends": "parent", "env": {"PATH": "/opt/y:$PATH"}, "run": ["git -C repo status; touch /opt/root"]}
PROJECT = """[project]
name = "proj"
version = "1"
requires-python = ">=3.11"
dependencies = ["torch==9", "left"]
optional-dependencies = {more = ["right"]}
"""


@pytest.fixture(scope="module")
def build(engine, os_image, tmp_path_factory):
    folder, names = tmp_path_factory.mktemp("theirs"), []
    (folder / "main.py").write_text("print('baked')")
    (folder / "main.py").chmod(0o600)
    write_stack(folder, "parent", **PARENT)

    def build(name, **fields):
        write_stack(folder, name, **fields)
        result = built(f"--stack={name}", "--base=slim", cwd=folder, IMAGEBUILDER_LOCAL_OS="debian12")
        names.append(result["image"])
        return result

    yield build
    engine.call("rmi", *names)


@pytest.fixture(scope="module")
def result(build):
    return build("theirs", **CHILD)


@pytest.fixture(scope="module")
def image(result):
    return result["image"]


@pytest.fixture
def container(engine, image):
    @contextmanager
    def container(*flags):
        if bundle := os.environ.get("SSL_CERT_FILE"):
            flags += (
                f"--volume={bundle}:/ca.pem:ro",
                "--env=PIP_CERT=/ca.pem",
                "--env=CONDA_SSL_VERIFY=/ca.pem",
            )
        with engine.container(image, ["sleep", "900"], flags) as name:
            wait_until_started(engine, name)

            def shell(script, *options, stdin=""):
                return engine.output("exec", "-i", *options, name, "bash", "-ec", script, stdin=stdin)

            yield shell

    return container


def test_it_passes_its_checks_and_text_stays_text(engine, result):
    assert "failed" not in statuses(result).values()
    found = engine.image(result["image"])
    assert (found.user, found.workdir, found.labels["com.example.note"]) == ("trainer", WORKDIR, TEXT)
    assert found.env["PATH"].startswith("/opt/y:/opt/x/bin:/opt/env/bin:")
    wanted = {"TEXT": TEXT, "PYTHONPATH": "/opt/x/lib", "CPATH": "/usr/local/cuda/include"}
    assert {name: found.env[name] for name in wanted} == wanted
    assert ("conda", "uv") in {(each.kind, each.name) for each in read_inventory(engine, found.id).packages}


def test_the_user_owns_its_home_and_workdir_in_every_kind_of_session(container, tmp_path):
    make_keys(tmp_path / "keys")
    for path in (tmp_path / "keys", *(tmp_path / "keys").iterdir()):
        path.chmod(0o755)
    with container("--network=none", f"--volume={tmp_path}/keys:{KEYS}:ro") as shell:
        probe = (
            "touch ~/a b repo/c main.py && git -C repo log --all && tool && id -un && pwd && printenv TEXT"
        )
        for way in ("bash -c", "bash -lc", "sh -lc", "ssh localhost"):
            assert shell(f"{way} {shlex.quote(probe)}").splitlines() == ["trainer", WORKDIR, TEXT]


def test_run_starts_among_the_images_files(image, tmp_path):
    tmp_path.chmod(0o777)
    script = "python main.py; id -un; touch /workspace/out"
    done = imagebuilder(
        "run", image, "--image-user", "--network=none", "--", "sh", "-c", script, cwd=tmp_path
    )
    assert done.stdout.split() == ["baked", "trainer"]
    assert (tmp_path / "out").exists() and "/workspace" in done.stderr
    assert imagebuilder("run", image, "--root", "--network=none", "--", "id", "-u").stdout == "0\n"


@pytest.mark.parametrize("user", ["trainer", "54321"])
def test_what_pip_and_uv_install_is_on_path_and_imports(container, user):
    with container("--network=host", f"--user={user}", "--workdir=/tmp") as shell:
        shell("pip install -q tabulate; SSL_CERT_FILE=${PIP_CERT:-} uv pip install cowsay")
        places = shell("tabulate --help >/dev/null; cowsay -t a >/dev/null; command -v tabulate cowsay")
        assert places.count("/opt/env/bin/" if user == "trainer" else "/.local/bin/") == 2
        for way in ("", "ml-entrypoint"):
            shell(f"{way} python -c 'import cowsay, tabulate'")
        assert shell("uv pip uninstall -q cowsay; command -v cowsay || echo gone") == "gone"


def test_what_conda_installs_is_on_path(container):
    with container("--network=host") as shell:
        assert shell("conda install -qy jq >&2; command -v jq") == "/opt/env/bin/jq"


@pytest.mark.parametrize("user", ["0", "54321"])
def test_uv_keeps_the_images_torch_in_a_project(container, user):
    """The torch here is a made-up one, guarded by the script that guards a real one."""
    packages = (
        *(wheel("torch", "2"), wheel("torch", "9", ["nvidia-cublas-cu99"]), wheel("nvidia-cublas-cu99", "1")),
        *(wheel(name, "1") for name in ("left", "right", "added", "unrelated")),
        wheel("needs-torch", "1", ["torch"]),
    )
    listing = "uv pip list --format=json"
    with (
        index(*packages) as served,
        container("--network=host", f"--user={user}", f"--env=UV_DEFAULT_INDEX={served.url}") as shell,
    ):
        guard = (BUILT_IN / "dockerfiles/build/finish/protect-packages").read_text()
        shell("uv pip install torch==2 unrelated; python -", "--user=0", stdin=guard)
        served.asked.clear()
        shell("uv pip install needs-torch; ! uv pip install torch==9")
        # A .venv from the host, and another Python than the image's.
        shell(
            "mkdir -p /tmp/p/.venv/bin; cd /tmp/p; ln -s /gone .venv/bin/python; echo 3.11 >.python-version"
        )
        said = shell("cat >pyproject.toml; uv sync 2>&1", "--workdir=/tmp/p", stdin=PROJECT)
        assert "keeping the image's torch 2; uv.lock has 9" in said
        run = "uv run --extra more python -c 'import right, torch; print(torch.VERSION)' -p"
        assert (
            shell(f"{run}; uv add added; uv remove left; test -L .venv/bin/python", "--workdir=/tmp/p") == "2"
        )
        found = {each["name"]: each["version"] for each in json.loads(shell(listing))}
        assert found.keys() == {"pip", "torch", "unrelated", "needs-torch", "left", "right", "added"}
        assert found["torch"] == "2"
        assert shell("python -c 'import torch; print(torch.__file__)'").startswith("/opt/env/")
        shell("cd /tmp; uv venv -q; uv pip install -q left; ls .venv/lib/*/site-packages/left.py")


def test_it_is_the_base_of_an_image_for_a_uid_whose_empty_workdir_takes_the_current_folder(
    build, image, tmp_path
):
    fields = {"base_image": image, "user": "4321:8765", "workdir": "/job", "run": ["tool; touch /opt/more"]}
    above = build("above", **fields)
    assert "failed" not in statuses(above).values()
    (tmp_path / "mine").touch()
    tmp_path.chmod(0o755)
    script = "pwd; ls; id -u; id -g; touch ~/a && echo ~"
    done = imagebuilder(
        "run", above["image"], "--image-user", "--network=none", "--", "sh", "-c", script, cwd=tmp_path
    )
    assert done.stdout.split() == ["/job", "mine", "4321", "8765", "/home/ml"]
