"""`compile` with real compilers. One engine stands in for many machines, and is emptied between them."""

import json
import os
import re
import secrets
import shutil
import signal
from pathlib import Path

import pytest

from imagebuilder.engine.building import export_stage
from imagebuilder.engine.caches import CacheKey, open_cache
from imagebuilder.engine.values import Build
from imagebuilder.paths import Cached
from imagebuilder.site.settings import load_settings
from tests.product import SMALL_MATRIX, built, imagebuilder, stages_run, start, statuses
from tests.stand_ins.builder import remote_builder

pytestmark = pytest.mark.full

EVERYTHING = CacheKey("cuda13.0-py3.12-torch2.14.1-cu130-sm9.0", "", ("",))
EMPTY_STORE = """FROM {image} AS emptied
RUN --mount=type=cache,id=imagebuilder-compiled,target=/compiled \\
    {nonce}=1 rm -f /compiled/*-{package}*o && mkdir /out
FROM scratch AS nothing
COPY --from=emptied /out /
"""
SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
module = CUDAExtension("sums", ["module.cpp", "one.cpp", "two.cu", "three.cu"])
setup(name="sums", version="1", ext_modules=[module], cmdclass={"build_ext": BuildExtension})
"""
MODULE = """#include <Python.h>
int one(), two(), three();
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sums"};
PyMODINIT_FUNC PyInit_sums() {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "total", one() + two() + three());
  return module;
}
"""


@pytest.fixture
def small(tmp_path, monkeypatch, registry):
    """A copy of the small project, as the current folder."""
    shutil.copytree(SMALL_MATRIX.parent, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("IMAGEBUILDER_BASE", "slim")
    monkeypatch.setenv("IMAGEBUILDER_REGISTRY_MIRROR", registry)
    monkeypatch.setenv("IMAGEBUILDER_BUILD_NETWORK", "host")
    return tmp_path / "project"


@pytest.fixture
def new_machine(engine, os_image, tmp_path):
    """Takes a package's objects and modules out of the builder's store and the cache folder."""

    def empty(package):
        text = EMPTY_STORE.format(image=os_image, package=package, nonce=f"N{secrets.token_hex(4)}")
        (context := tmp_path / "emptying").mkdir(exist_ok=True)
        (context / "Dockerfile").write_text(text)
        export_stage(engine, Build(context, context / "log", "-", network="host"), "nothing", context / "out")
        for path in list(Cached.COMPILED.folder.glob(f"**/*-{package}*o")):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)

    return empty


def compiled(*arguments):
    done = imagebuilder("compile", "--stack=small", "--json", *arguments)
    print(done.stderr)
    assert done.returncode == 0, done.stderr
    assert not stages_run(done.stderr) & {"conda", "foundation", "export", "built-deepspeed"}
    return json.loads(done.stdout)


def objects_in(place):
    return {Path(path).name for path in open_cache(place, load_settings()).stored(EVERYTHING)}


def ninja_made(progress):
    logs = "".join(Path(log).read_text() for log in re.findall(r"Log: (.*)", progress))
    return set(re.findall(r"\[\d+/\d+\] (\S+)", logs))


def test_shards_one_of_them_killed_leave_the_build_only_to_link(engine, small, registry, new_machine):
    with (small / "stacks/small.yaml").open("a") as stack:  # a key that no earlier build has had
        stack.write(f"recipes: {{deepspeed: {{config_settings: {{run: '{secrets.token_hex(4)}'}}}}}}\n")
    place = f"{registry}/shards-{secrets.token_hex(4)}"
    flags = ["--locked", f"--cache-to={place}"]

    with start("compile", "--stack=small", "--shard=1/2", *flags) as killed:
        assert any(line.startswith("  stored") for line in killed.stderr)
        os.killpg(killed.pid, signal.SIGKILL)
    saved = objects_in(place)
    package = min(saved)[-34:-26]
    new_machine(package)
    first = compiled("--shard=1/2", *flags)
    assert first["reused"] == len(saved) and first["compiled"] > 0

    new_machine(package)
    second = compiled("--shard=2/2", *flags)
    total = len(saved) + first["compiled"] + second["compiled"]
    assert (second["reused"], len(objects_in(place))) == (0, total)

    new_machine(package)
    assert compiled(*flags) == {"compiled": 0, "reused": total}
    image = built("--stack=small", "--locked", f"--cache-from={place}")
    made = ninja_made(image["progress"])
    assert made and all(name.endswith(".so") for name in made)
    assert statuses(image)["ops"] == "passed"
    engine.output("rmi", image["image"])


@pytest.fixture
def own_extension(small):
    """The stack has only this to compile: four files that take seconds."""
    kernel = "__global__ void fill_%s(int* to) { *to = 1; }\nint %s() { return %d; }\n"
    sources = {
        "pyproject.toml": '[build-system]\nrequires = ["setuptools", "torch"]\n',
        "setup.py": SETUP,
        "module.cpp": f"{MODULE}// {secrets.token_hex(4)}\n",
        "one.cpp": "int one() { return 1; }\n",
        "two.cu": kernel % ("two", "two", 2),
        "three.cu": kernel % ("three", "three", 3),
    }
    (small / "sums").mkdir()
    for name, text in sources.items():
        (small / "sums" / name).write_text(text)
    stack = {"extends": "llm-train", "deepspeed_ops": [], "extensions": ["sums @ ../sums"]}
    (small / "stacks/small.yaml").write_text(json.dumps(stack | {"recipes": {"sums": {"version": "1"}}}))


def total_in(engine, image):
    total = engine.output(
        "run", "--rm", "--network=none", image, "python", "-c", "import sums; print(sums.total)"
    )
    engine.output("rmi", image)
    return total


def test_a_folders_extension_is_compiled_into_a_folder(engine, own_extension, new_machine):
    halves = [compiled(f"--shard={number}/2", "--cache-to=./cache") for number in (1, 2)]
    assert halves == [{"compiled": 2, "reused": 0}] * 2
    assert compiled("--cache-to=./from-the-builder") == {"compiled": 0, "reused": 4}

    new_machine(min(objects_in("./cache"))[-34:-26])
    assert compiled("--cache-from=./cache", "--cache-to=./copy") == {"compiled": 0, "reused": 4}
    image = built("--stack=small", "--cache-from=./copy", "--no-test")
    assert [name.partition(".")[0] for name in ninja_made(image["progress"])] == ["sums"]
    assert total_in(engine, image["image"]) == "6"


@pytest.mark.docker
def test_build_divides_the_objects_among_its_builders(engine, own_extension):
    with remote_builder(engine) as first, remote_builder(engine) as second:
        image = built("--stack=small", f"--builder={first}", f"--builder={second}", "--no-test")
    logs = {name: set() for name in (first, second)}
    for log in re.findall(r"Log: (.*)", image["progress"]):
        (builder,) = set(re.findall(r'"(\S+)" instance using remote driver', Path(log).read_text()))
        logs[builder] |= {name for name in ninja_made(f"Log: {log}") if name.endswith(".o")}
    assert [len(made) for made in logs.values()] == [2, 2] and not logs[first] & logs[second]
    assert total_in(engine, image["image"]) == "6"
