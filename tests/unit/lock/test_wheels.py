"""The real uv against indexes on loopback."""

from uuid import uuid4

import pytest

from imagebuilder.errors import BadInput, NotReady, Refused
from imagebuilder.lock.archives import read_archive
from imagebuilder.lock.wheels import WheelResolver
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.site.settings import Settings
from tests.stand_ins.index import index, metadata, sdist, wheel


def resolve(requirements, sources=None, keep=(), options=None, **settings):
    site = Site(Settings(**settings))
    with site_network(site):
        resolver = WheelResolver(site, "3.12", sources or {}, keep, impatient=True)
        return resolver.resolve(requirements, **options or {})


def versions(found):
    return {name: (each.pin.version, each.pin.source) for name, each in found.items()}


def test_pins_are_kept_until_they_no_longer_fit():
    with index(wheel("a", "1"), wheel("b", "1")) as public:
        keep = [each.pin for each in resolve(["a", "b"], pip_index=public.url).values()]
        public.packages += [wheel("a", "2"), wheel("b", "2")]
        assert versions(resolve(["a", "b>1"], keep=keep, pip_index=public.url)) == {
            "a": ("1", "pypi"),
            "b": ("2", "pypi"),
        }
        assert versions(resolve(["a"], pip_index=public.url)) == {"a": ("2", "pypi")}


def test_a_torch_build_comes_from_its_own_index_and_its_requirements_do_not():
    own = wheel("torch", "2.9.1+cu126", ["sympy"]), wheel("torchvision", "1+cu126"), wheel("sympy", "9")
    public = (
        wheel("torch", "2.9.1"),
        wheel("torchvision", "1"),
        wheel("sympy", "1"),
        wheel("timm", "1", ["torchvision"]),
    )
    sources = dict.fromkeys(["torch", "torchvision"], "pytorch-cu126")
    with index(*public) as pypi, index(*own) as pytorch:
        found = resolve(["torch==2.9.1", "timm"], sources, pip_index=pypi.url, pytorch_index=pytorch.url)
    assert "/simple/cu126/torch/" in pytorch.asked
    assert versions(found) == {
        "torch": ("2.9.1+cu126", "pytorch-cu126"),
        "torchvision": ("1+cu126", "pytorch-cu126"),
        "sympy": ("1", "pypi"),
        "timm": ("1", "pypi"),
    }


def test_a_private_package_never_falls_back_to_the_public_index():
    with index(wheel("ours", "99")) as public, index(login="me:s3cret") as private:
        settings = {"pip_index": public.url, "indexes": {"corp": private.url}}
        with pytest.raises(Refused):
            resolve(["ours"], {"ours": "corp"}, **settings)
        private.packages.append(wheel("ours", "1"))
        assert versions(resolve(["ours"], {"ours": "corp"}, **settings)) == {"ours": ("1", "corp")}
    assert not public.asked


def test_an_alias_with_no_url_says_where_to_set_it():
    with pytest.raises(BadInput, match="IMAGEBUILDER_INDEX_CORP"):
        resolve(["ours"], {"ours": "corp"})


def test_a_package_that_would_replace_torch_is_a_conflict_naming_both():
    with (
        index(
            wheel("torch", "2.9.1"), wheel("torch", "2.4.0"), wheel("old", "1", ["torch==2.4.0"])
        ) as public,
        pytest.raises(Refused, match=r"(?s)old.*torch==2\.4\.0.*torch==2\.9\.1"),
    ):
        resolve(["torch==2.9.1", "old"], pip_index=public.url)


def test_the_wheel_that_runs_on_older_systems_is_chosen():
    tags = [f"cp312-cp312-manylinux_2_{minor}_x86_64" for minor in (34, 28, 17)] + [
        "cp311-cp311-manylinux_2_28_x86_64"
    ]
    with index(*(wheel("a", "1", tag=tag) for tag in tags)) as public:
        assert resolve(["a"], pip_index=public.url)["a"].pin.build == "cp312-cp312-manylinux_2_28_x86_64.whl"


def test_sizes_are_locked_from_an_index_that_lists_none():
    package = wheel("sized", "1", code=f"# {uuid4()}")
    with index(package) as public:
        pin = resolve(["sized"], pip_index=public.url)["sized"].pin
        assert pin.size == len(package[2])
        assert resolve(["sized"], keep=[pin], pip_index=public.url)["sized"].pin == pin


def test_a_dead_index_is_the_machines_fault_and_its_token_is_not_shown():
    with pytest.raises(NotReady) as error:
        resolve(["a"], pip_index="http://me:s3cret@127.0.0.1:1/t/t0ken/simple")
    assert "s3cret" not in str(error.value)
    assert "t0ken" not in str(error.value)


@pytest.mark.parametrize(
    "listing",
    [
        {"PKG-INFO": metadata("ext", "1", ["einops"])},
        {"PKG-INFO": metadata("ext", "1", []), "ext.egg-info/requires.txt": "einops\n\n[dev]\npytest\n"},
    ],
)
def test_an_archive_is_read_and_not_run(listing):
    files = listing | {
        "setup.py": "raise SystemExit(1)",
        "op_builder/x.py": 'class X:\n    NAME = "new_op"\n',
    }
    with index(sdist("ext", "1", files)) as public:
        found = resolve(
            ["ext"], options={"from_source": ["ext"], "dependencies": False}, pip_index=public.url
        )
        archive = read_archive(found["ext"])
    assert (archive.requires, archive.ops) == (("einops",), ("new_op",))


def test_the_interpreter_of_the_folder_being_locked_is_not_started(tmp_path, monkeypatch):
    (python := tmp_path / ".venv/bin/python").parent.mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").write_text("home = /usr/bin\n")
    python.write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    python.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    with index(wheel("a", "1")) as public:
        WheelResolver(Site(Settings(pip_index=public.url)), "3.9", {}).resolve(["a"])
    assert not (tmp_path / "started").exists()
