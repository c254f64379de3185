"""The parts of dockerfiles/build/compile that need no torch."""

import importlib
import re
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "dockerfiles/build/compile")
    return importlib.import_module


DEEPSPEED = {"name": "deepspeed", "inputs": "1", "cutlass": "1"}
TORCH_HEADERS = {
    "torch/extension.h": "#include <torch/all.h>\n#include <torch/python.h>\n",
    "torch/csrc/api/include/torch/all.h": "#include <torch/types.h>\nint only_in_all();\n",
    "torch/csrc/api/include/torch/types.h": "#pragma once\n#include <ATen/Functions.h>\n",
    "torch/csrc/api/include/torch/version.h": "",
    "torch/csrc/api/include/torch/python.h": "#include <torch/csrc/casters.h>\n",
    "torch/csrc/casters.h": "",
    "ATen/Functions.h": "#include <ATen/ops/add.h>\n#include <ATen/ops/cat.h>\n",
    "ATen/NativeFunctions.h": "",
    "ATen/ops/add.h": "inline int add_out() { return 1; }\n",
    "ATen/ops/cat.h": "inline int cat() { return 2; }\n",
}


def two_modules(script, folder, source, flags, job=DEEPSPEED, tools=("gcc 12",)):
    (folder / "x.cpp").write_text(source)
    commands = [
        command
        for name, flag in zip("ab", flags, strict=True)
        for command in (
            ["g++", "-c", str(folder / "x.cpp"), "-o", "x.o", flag, "-march=native", "-O3"],
            ["g++", "-shared", "x.o", "-o", f"{name}.so"],
        )
    ]
    return script("modules").split_into_modules(commands, "-march=x86-64-v2", job, list(tools))


@pytest.mark.parametrize(
    ("source", "flags", "shared"),
    [
        ("", ["-DTORCH_EXTENSION_NAME=a", "-DTORCH_EXTENSION_NAME=b"], True),
        ("", ["-lcufile", "-I/usr/local/cuda/include"], True),
        ("MODULE(TORCH_EXTENSION_NAME)", ["-DTORCH_EXTENSION_NAME=a", "-DTORCH_EXTENSION_NAME=b"], False),
        ("#ifdef __STOCHASTIC_MODE__", ["-D__STOCHASTIC_MODE__", "-lm"], False),
        ("", ["-DNDEBUG", "-lm"], False),
        ("", ["-lineinfo", "-lm"], False),
    ],
)
def test_modules_share_an_object_only_if_their_flags_cannot_change_it(
    script, tmp_path, source, flags, shared
):
    first, second = two_modules(script, tmp_path, source, flags)
    assert first.link[2] == first.compiles[0][4]
    assert (first.link[2] == second.link[2]) is shared
    assert first.compiles[0][-2:] == ["-march=x86-64-v2", "-O3"]


def test_another_source_archive_or_compiler_gives_a_module_another_name(script, tmp_path):
    others = [{}, {"job": DEEPSPEED | {"inputs": "2"}}, {"tools": ["gcc 13"]}]
    modules = [two_modules(script, tmp_path, "", ["-O2"] * 2, **other)[0] for other in others]
    assert len({module.name for module in modules}) == len(others)


@pytest.mark.parametrize(
    ("body", "parsed", "falls_back"),
    [
        ("int f() { return add_out(); }", {"add.h"}, False),
        ("int f() { return cat(); } // PYBIND11_MODULE", {"cat.h", "casters.h"}, False),
        ("int f() { return only_in_all(); }", {"add.h", "cat.h", "casters.h"}, True),
        ("int f(); // torch::cuda::is_available", {"add.h", "cat.h", "casters.h"}, False),
    ],
)
def test_gcc_parses_the_headers_that_a_source_names_or_else_all(
    script, tmp_path, monkeypatch, body, parsed, falls_back
):
    """On a stand-in for torch's headers."""
    include, source = tmp_path / "include", f"#include <torch/extension.h>\n{body}\n"
    for name, text in {**TORCH_HEADERS, "../own/x.cpp": source}.items():
        (include / name).parent.mkdir(parents=True, exist_ok=True)
        (include / name).write_text(text)
    monkeypatch.chdir(tmp_path / "own")
    monkeypatch.setattr(script("store"), "STORE", tmp_path)
    command = [
        "g++",
        f"-I{include}",
        f"-I{include}/torch/csrc/api/include",
        "-MD",
        "-c",
        "x.cpp",
        "-o",
        "x.o",
    ]
    flags = script("lean_headers").LeanHeaders(include, tmp_path, [source]).flags(source)
    (step,) = script("ninja_build").compile_steps([script("ways").Way.of(command, flags)], 1, tmp_path)
    output = subprocess.check_output(step.script, shell=True, text=True)
    assert set(re.findall(r"add\.h|cat\.h|casters\.h", (tmp_path / "own/x.d").read_text())) == parsed
    assert ("all of torch" in output) is falls_back
    assert script("store").restore("x.o", tmp_path / "again.o")
    assert (tmp_path / "again.o").read_bytes() == (tmp_path / "own/x.o").read_bytes()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"\0" + b[1:]])
def test_a_damaged_module_is_not_reused(script, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(script("store"), "STORE", tmp_path)
    monkeypatch.chdir(tmp_path)
    subprocess.run(script("store").then_store("echo code >out", "out", "a.so"), shell=True, check=True)
    assert script("store").restore("a.so", tmp_path / "sound")
    (tmp_path / "a.so").write_bytes(damage((tmp_path / "a.so").read_bytes()))
    assert not script("store").restore("a.so", tmp_path / "again")


@pytest.mark.parametrize(("gcc", "flag"), [(9, "-march=haswell"), (11, "-march=x86-64-v3")])
def test_the_baseline_is_spelt_as_that_gcc_knows_it(script, gcc, flag):
    assert script("modules").march_for("x86-64-v3", gcc) == flag


def test_an_extensions_own_gpus_and_old_standard_are_dropped(script):
    flags = [
        "-O3",
        "-std=c++17",
        "-gencode",
        "arch=compute_53,code=sm_53",
        "--threads",
        "4",
        "--use_fast_math",
    ]
    assert script("build_wheel").without_own_targets(flags) == ["-O3", "--use_fast_math"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('#include "own.h"\n', True),
        ("#include <vector>\n", False),
        ('#define USE_C10D_NCCL\n#include "own.h"\n', False),
    ],
)
def test_torch_is_precompiled_only_where_that_changes_nothing(script, tmp_path, source, expected):
    (tmp_path / "own.h").write_text('#include "own.h"\n#include <torch/extension.h>\n')
    (tmp_path / "x.cpp").write_text(source)
    assert script("precompiled").can_start_with_torch(["g++", "-c", str(tmp_path / "x.cpp")]) is expected


def test_an_op_that_setup_py_passed_over_fails_the_build(script, tmp_path, monkeypatch):
    (tmp_path / "deepspeed").mkdir()
    (tmp_path / "deepspeed/git_version_info_installed.py").write_text("installed_ops={'a': 1, 'b': False}")
    monkeypatch.chdir(tmp_path)
    script("deepspeed_ops").require_built(["a"])
    with pytest.raises(SystemExit, match="skipped b"):
        script("deepspeed_ops").require_built(["a", "b"])
