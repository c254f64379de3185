"""The `imports` check, on small packages in real processes."""

import json
import sys

import pytest

from imagebuilder.inimage.checks.compiled import extensions_load
from imagebuilder.inimage.checks.imports import modules_of, named_packages_import
from imagebuilder.inimage.checks.outcome import Failed, NoDevice, Skipped

NO_DRIVER = "OSError('libcuda.so.1: cannot open shared object file: No such file or directory')"


@pytest.fixture
def package(install):
    def put(name, files=(), requires=()):
        info = install(name, "1")
        for path, text in dict(files).items():
            (info.parent / path).parent.mkdir(parents=True, exist_ok=True)
            (info.parent / path).write_text(text)
        (info / "RECORD").write_text("".join(f"{path},,\n" for path in [*files, f"{info.name}/METADATA"]))
        with (info / "METADATA").open("a") as metadata:
            metadata.writelines(f"Requires-Dist: {line}\n" for line in requires)

    return put


@pytest.fixture
def check(manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("IMAGEBUILDER_MANIFEST", str(tmp_path / "image.json"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def run(*pip, conda=(), locked=()):
        if pip or conda:
            (tmp_path / "named-packages.json").write_text(json.dumps({"pip": pip, "conda": conda}))
        return named_packages_import(manifest(wheels=dict.fromkeys(locked, "1")))

    return run


@pytest.mark.parametrize(
    ("name", "files", "modules"),
    [
        ("flash-attn", "flash_attn/__init__.py hopper/__init__.py flash_attn_2_cuda.abi3.so", "flash_attn"),
        ("pyyaml", "yaml/__init__.py yaml/x/__init__.py _yaml/__init__.py tests/__init__.py", "yaml"),
        ("protobuf", "google/protobuf/__init__.py google/_upb/_message.abi3.so", "google.protobuf"),
        ("a-storage", "a/storage/__init__.py a/_storage/__init__.py", "a.storage"),
        ("backports-tarfile", "backports/__init__.py backports/tarfile/__init__.py", "backports.tarfile"),
        ("nvidia-ml-py", "pynvml.py example.py ../../bin/tool.py", "pynvml"),
        ("protos", "google/api/a_pb2.py google/api/b_grpc.py", "google.api.a_pb2"),
        ("rerun-sdk", "added/rerun/__init__.py", "rerun"),
        ("nvidia-cudnn", "nvidia/cudnn/lib/libcudnn.so", ""),
        ("types-six", "six-stubs/__init__.pyi", ""),
    ],
)
def test_modules_come_from_the_files(monkeypatch, name, files, modules):
    monkeypatch.setattr(sys, "path", ["/site", "/site/added", *sys.path])
    assert modules_of(name, [f"/site/{file}" for file in files.split()]) == modules.split()


def test_a_bare_extension_is_imported_after_torch(package, check):
    needs_torch = "import sys\nif 'torch' not in sys.modules: raise ImportError('libc10.so: cannot open it')"
    package("torch", {"torch.py": ""})
    package("kernels", {"kernels.py": needs_torch})
    assert check("kernels") == "imported kernels"


def test_each_broken_package_is_named_and_the_others_are_not(package, check):
    package("sound", {"sound.py": "import sys; sys.spoilt = True"})
    package("clashes", {"clashes.py": "import sys; assert not hasattr(sys, 'spoilt')"})
    package("raises", {"raises.py": "import absent"})
    package("aborts", {"aborts.py": "import os; os.kill(os.getpid(), 9)"})
    package("exits", {"exits.py": "raise SystemExit(0)"})
    with pytest.raises(Failed) as raised:
        check("sound", "clashes", "raises", "aborts", "exits", "gone", "only-on-windows", locked=["gone"])
    assert [line.split()[0] for line in str(raised.value).splitlines()] == [
        "gone",
        "raises:",
        "aborts:",
        "exits:",
    ]
    assert "No module named 'absent'" in str(raised.value)


def test_a_meta_package_stands_for_what_it_requires(package, check):
    package("meta", requires=["part>=1", "meta", "optional; extra == 'all'"])
    package("part", {"space/part/__init__.py": ""})
    package("optional", {"optional.py": "1 / 0"})
    assert check("meta") == "imported space.part"


def test_conda_packages_are_imported_if_they_hold_python(package, check, tmp_path, monkeypatch):
    package("real", {"real.py": "1 / 0"})
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / "conda-meta").mkdir()
    for name, files in {"meta": [], "meta-base": ["site/real.py"], "ffmpeg": ["bin/ffmpeg"]}.items():
        record = {"files": files, "depends": ["meta-base >=1", "__glibc"]}
        (tmp_path / f"conda-meta/{name}-1-0.json").write_text(json.dumps(record))
    with pytest.raises(Failed, match="meta: import real fails"):
        check(conda=["meta"])
    with pytest.raises(Skipped, match="no Python module in ffmpeg"):
        check(conda=["ffmpeg"])


def test_an_image_that_lists_no_names_has_its_outermost_wheels_imported(package, check):
    package("outer", {"outer.py": ""}, requires=["inner"])
    package("inner", {"inner.py": "1 / 0"})
    assert check(locked=["outer", "inner"]).startswith("imported outer;")


@pytest.mark.parametrize(
    ("source", "outcome"),
    [
        (f"raise {NO_DRIVER}", NoDevice),
        ("raise RuntimeError('Found no NVIDIA driver on your system.')", NoDevice),
        ("raise SystemExit('You need a GPU.')", NoDevice),
        (f"try: raise {NO_DRIVER}\nexcept OSError: raise ImportError('no back end')", NoDevice),
        (f"try: raise {NO_DRIVER}\nexcept OSError: import absent", Failed),
        ("raise OSError('libcudart.so.12: cannot open shared object file')", Failed),
        ("import warnings; warnings.warn('No CUDA GPUs are available'); import absent", Failed),
    ],
)
def test_only_a_missing_device_is_a_skip(package, check, source, outcome):
    package("sound", {"sound.py": ""})
    package("eager", {"eager.py": source})
    with pytest.raises(outcome, match=r"^eager"):
        check("eager", "sound")


def test_a_skip_hides_no_fault_and_is_none_with_a_gpu(package, check, driver):
    package("eager", {"eager.py": f"raise {NO_DRIVER}"})
    package("broken", {"broken.py": "1 / 0"})
    with pytest.raises(Failed, match=r"^broken"):
        check("eager", "broken")
    driver()
    with pytest.raises(Failed, match=r"^eager"):
        check("eager")


def test_an_extension_that_needs_a_gpu_to_import_is_skipped(package, check, manifest, monkeypatch):
    package("eager", {"eager/__init__.py": "raise RuntimeError('0 active drivers ([])')", "eager/a.so": ""})
    monkeypatch.setattr("imagebuilder.inimage.checks.compiled.machine_code_in", lambda _: [])
    monkeypatch.setattr("imagebuilder.inimage.checks.compiled.load_driver_or_stub", lambda: None)
    with pytest.raises(NoDevice, match="0 active drivers"):
        extensions_load(manifest(extensions=["eager"]))
