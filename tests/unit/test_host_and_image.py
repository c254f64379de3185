"""Where the host's code meets what runs inside an image. These tests need the host's Python."""

import importlib
import subprocess
from compression import zstd

import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import main as imagebuilder
from imagebuilder.engine.stored import Stored
from imagebuilder.inimage.checks import devices
from imagebuilder.inimage.explain import command
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.paths import BUILT_IN
from imagebuilder.release.recording import record_of

FAILING = b"loading\nKeyError: 'labels'\n"


def explain(*arguments, stdin=None):
    return CliRunner().invoke(imagebuilder, ["explain", *map(str, arguments)], input=stdin)


@pytest.mark.parametrize(("log", "status"), [(b"step=1, loss=1.5\n", 0), (FAILING, 1), (b"", 2)])
def test_the_image_and_the_host_explain_alike(tmp_path, capsys, log, status):
    first, second = tmp_path / "rank0.log", tmp_path / "rank1.log"
    for path in (first, second):
        path.write_bytes(log)
    assert command.main([str(first), "--json", str(second)]) == status
    done = explain(first, second, "--json")
    assert (done.exit_code, done.stdout, done.stderr) == (status, *capsys.readouterr())


def test_the_host_reads_a_zstd_log(tmp_path):
    (tmp_path / "train.log").write_text("step=1, loss=1.5\n")
    (tmp_path / "train.log-20270105.zst").write_bytes(zstd.compress(FAILING))
    assert "train.log-20270105.zst:2: KeyError" in explain(tmp_path).stdout
    assert "line 2: KeyError" in explain(stdin=zstd.compress(FAILING)).stdout


def test_where_the_checks_ran_becomes_a_record(monkeypatch):
    gpus = [{"name": "A100", "capability": "8.0"}, {"name": "H100", "capability": "9.0"}]
    monkeypatch.setattr(devices, "ask_driver_apart", lambda _: {"devices": gpus})
    manifest = Manifest("cell", "stack", "abc", "slim", "debian:12", "", "debian12", "3.12")
    record = record_of("sha256:" + "0" * 64, devices.ran_on(manifest) | {"checks": []})
    assert (record.identity.id, record.identity.inputs) == ("cell", "abc")
    assert [(device.type, device.name) for device in record.devices] == [("8.0", "A100"), ("9.0", "H100")]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b"\0" + b[1:]])
def test_the_host_passes_on_a_stored_module_only_if_it_is_whole(tmp_path, monkeypatch, damage):
    monkeypatch.syspath_prepend(BUILT_IN / "dockerfiles/build/compile")
    store = importlib.import_module("store")
    monkeypatch.setattr(store, "STORE", tmp_path)
    subprocess.run(store.then_store("echo code >out", "out", "a.so"), shell=True, check=True, cwd=tmp_path)
    assert Stored.at(tmp_path / "a.so").is_intact()
    (tmp_path / "a.so").write_bytes(damage((tmp_path / "a.so").read_bytes()))
    assert not Stored.at(tmp_path / "a.so").is_intact()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--hostfile={}", "needs --keys"),
        ("--hostfile={}s", "is not a file"),
        ("--checkpoint-dir={}", "not a folder"),
    ],
)
def test_doctor_refuses_before_it_needs_an_engine(tmp_path, option, message):
    (tmp_path / "hostfile").write_text("a slots=1")
    done = CliRunner().invoke(imagebuilder, ["doctor", "image", option.format(tmp_path / "hostfile")])
    assert done.exit_code == 2
    assert message in done.stderr
