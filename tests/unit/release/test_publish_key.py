"""What calls for a new image, and how images are named."""

import io
import tarfile
from dataclasses import fields, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imagebuilder.errors import BadInput, Refused
from imagebuilder.lock.request import request_for
from imagebuilder.pipeline.actions import job_summary
from imagebuilder.pipeline.publish import Outcome
from imagebuilder.pipeline.publish_key import publish_key
from imagebuilder.registry.reference import TAG
from imagebuilder.release.notes import now
from imagebuilder.release.tags import immutable_tag, moving_tag, names_of, require_free_prefix
from imagebuilder.render import dockerfile
from imagebuilder.render.base import nominal_base
from imagebuilder.render.context import as_tar
from imagebuilder.render.describe import labels_for
from imagebuilder.site.settings import Settings
from imagebuilder.spec.accelerators import SLIM_BASE
from imagebuilder.spec.cell import Stack, StackCheck, StackFile
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.recipes import RecipeEntry
from tests.cells import built_in_cells, default_cell, lock_of

CELL = default_cell("llm-train")
DIGEST = "sha256:" + "a" * 64


def key(cell=CELL, lock=None, *, base_digest=DIGEST, week="2027-W01", default=True, **settings):
    lock = replace(lock or lock_of(CELL), request=request_for(cell))
    return publish_key(cell, lock, Settings(**settings), base_digest=base_digest, week=week, default=default)


# Wishes only judge the cell, and an index counts by its alias, wherever it is.
MATTER = [field.name for field in fields(Stack) if field.compare and field.name not in ("wishes", "indexes")]


@pytest.mark.parametrize("field", MATTER)
def test_changing_any_field_of_a_stack_calls_for_a_new_image(field, tmp_path):
    (tmp_path / "motd").write_text("hello")
    changes = {
        "name": "renamed",
        "description": "Other words",
        "base_image": "example.invalid/base:1",
        "apt": ("htop",),
        "conda": ("ffmpeg",),
        "pip": (*CELL.stack.pip, "tqdm"),
        "pip_sources": {"peft": "corp"},
        "extensions": ("causal-conv1d",),
        "deepspeed_ops": ("cpu_adam",),
        "env": {"HF_HOME": "/data"},
        "files": (StackFile(tmp_path / "motd", "/etc/motd"),),
        "run": ("true",),
        "checks": (StackCheck("own", "true"),),
        "direct": (Direct("git", "http://127.0.0.1:1/tool.git", "tool"),),
        "constraints": ("tqdm<99",),
        "overrides": ("tqdm<99",),
        "recipes": {"deepspeed": RecipeEntry(environment={"A": "b"})},
        "user": "trainer",
        "workdir": "/app",
        "labels": {"team": "vision"},
    }
    assert key(default_cell("llm-train", **{field: changes[field]})) != key()


def test_moving_a_line_in_its_file_calls_for_no_new_image():
    def key_at(origin):
        direct = Direct("git", "http://127.0.0.1:1/tool.git", "tool", origin=origin)
        return key(default_cell("llm-train", direct=(direct,)))

    assert key_at("a.yaml:1") == key_at("a.yaml:2")


def test_a_files_content_or_mode_calls_for_one(tmp_path):
    script = tmp_path / "script"
    cell = default_cell("llm-train", files=(StackFile(script, "/usr/local/bin/script"),))
    keys = set()
    for text, mode in [("a", 0o644), ("b", 0o644), ("b", 0o755)]:
        script.write_text(text)
        script.chmod(mode)
        keys.add(key(cell))
    assert len(keys) == 3


@pytest.mark.parametrize("section", ["wheels", "python", "conda", "build", "tools"])
def test_so_does_another_file_for_a_pin(section):
    lock = lock_of(CELL)
    pins = tuple(replace(pin, sha256="0" * 64) for pin in getattr(lock.packages, section))
    assert key(lock=replace(lock, packages=replace(lock.packages, **{section: pins}))) != key()


@pytest.mark.parametrize(
    "change",
    [{"base_digest": DIGEST[:-1] + "b"}, {"week": "2027-W02"}, {"compression": "gzip"}, {"default": False}],
)
def test_so_do_the_base_the_week_and_the_way_of_publishing(change):
    assert key(**change) != key()


def test_so_does_the_code_of_a_check(monkeypatch):
    before, files = key(), dockerfile._fixed_files()
    name = "about/lib.tar.gz"
    with tarfile.open(fileobj=io.BytesIO(files[name])) as archive:
        sources = {member.name: archive.extractfile(member).read().decode() for member in archive}
    monkeypatch.setitem(files, name, as_tar(sources))
    assert key() == before
    sources["imagebuilder/inimage/checks/toolkit.py"] += "# stricter\n"
    monkeypatch.setitem(files, name, as_tar(sources))
    assert key() != before


def test_a_machines_mirrors_and_network_do_not():
    site = {"registry_mirror": "127.0.0.1:1", "pip_index": "http://127.0.0.1:1", "build_network": "host"}
    assert key(**site) == key()


def labels(cell, **real):
    rendered = dockerfile.render(cell, lock_of(cell), replace(nominal_base(cell), **real))
    return labels_for(cell, rendered.manifest, rendered.image, [], "")


def test_no_two_cells_systems_or_kinds_of_base_share_a_tag():
    lines = [names_of(labels(cell), default=False)[0] for cell in built_in_cells()]
    assert len(set(lines)) == len(lines)
    others = [{}, {"os": "debian12"}, {"kind": SLIM_BASE}]
    names = [name for real in others for name in names_of(labels(CELL, **real), default=True)]
    assert len(set(names)) == 6
    assert names[1] == "llm-train-nvidia-ubuntu24.04"
    assert names[4].startswith("llm-train-cuda13.0-")  # the slim toolkit's own version


@given(st.integers(1, 200), st.integers(1, 200))
def test_long_names_are_shortened_to_distinct_valid_tags(stack, variant):
    def line(last):
        own = {"stack": "s" * stack, "base_kind": "slim", "os": "debian12"}
        version = {"org.opencontainers.image.version": f"{'v' * variant}{last}-slim-debian12"}
        return names_of({f"imagebuilder.{k}": v for k, v in own.items()} | version, default=True)[0]

    assert line("1") != line("2") and line("1").endswith("-slim-debian12")
    assert TAG.fullmatch(immutable_tag(line("1"), now(), DIGEST))
    assert TAG.fullmatch(moving_tag(line("1"), "nightly"))


def test_the_build_caches_prefix_is_left_to_it():
    require_free_prefix("cached")
    for stack in ("cache", "cache-warm"):
        with pytest.raises(BadInput, match="build cache"):
            require_free_prefix(stack)


def test_a_builds_output_stays_text_in_the_job_summary():
    text = job_summary([Outcome("a", "failed", failure=Refused("````\n<img src=x>"))])
    assert "\n```````\n````\n<img src=x>\n```````\n" in text
