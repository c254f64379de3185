"""A key that overlooked an input would make Podman give a stale image."""

from dataclasses import replace

import pytest

from imagebuilder.render.base import nominal_base
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import render
from imagebuilder.render.stages import Stages
from tests.cells import default_cell, lock_of

KEPT = ("installer", "compiler", "built-deepspeed", "foundation")


def context_of(stack="llm-train", week="", **changes):
    cell = default_cell(stack, "slim", **changes)
    return render(cell, lock_of(cell), nominal_base(cell), week).context


def changed(context, base="sha256:1"):
    before, after = Stages(context_of(), "sha256:1"), Stages(context, base)
    return {stage for stage in KEPT if before.key(stage) != after.key(stage)}


@pytest.mark.parametrize("stack", ["cuda-conda", "llm-train", "deepspeed-full", "gaudi-train"])
def test_every_file_that_the_dockerfile_uses_reaches_the_images_key(stack):
    context = context_of(stack)
    key = Stages(context, "").key("image")
    overlooked = {
        name
        for name, content in context.files.items()
        if isinstance(content, str) and name != "Dockerfile"
        if Stages(Context({**context.files, name: content + "\n"}), "").key("image") == key
    }
    for_compiling = ("build/compile/", "build/restore-modules", "build/check-requirements")
    unused = () if "jobs/deepspeed.json" in context.files else for_compiling
    assert {name for name in overlooked if not name.startswith(unused)} == set()


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("pins/wheels-small-1.txt", set()),
        ("about/image.json", set()),
        ("jobs/deepspeed.json", {"built-deepspeed"}),
        ("build/compile/store.py", {"built-deepspeed"}),
        ("pins/conda.txt", {"foundation"}),
        ("rootfs/etc/ssh/ssh_config", {"foundation"}),
        ("pins/wheels-torch.txt", {"compiler", "built-deepspeed", "foundation"}),
        ("build/fetch/seal-layer", set(KEPT)),
    ],
)
def test_a_file_changes_just_the_stages_above_it(file, expected):
    context = context_of()
    assert changed(replace(context, files={**context.files, file: context.files[file] + "\n"})) == expected


def test_so_do_the_base_and_the_dockerfiles_own_text():
    above_the_os = {"compiler", "built-deepspeed", "foundation"}
    assert changed(context_of(), base="sha256:2") == set(KEPT)
    assert changed(context_of(apt=("ed",))) == changed(context_of(week="2027-W01")) == above_the_os
    assert changed(context_of(env={"A": "FROM os AS foundation"}, run=("true",))) == set()


def test_an_image_takes_the_place_of_a_finished_stage_and_the_rest_stays():
    stages = Stages(context_of(), "")
    written = [line for line in context_of().files["Dockerfile"].splitlines() if line and line[0] != "#"]
    assert list(filter(None, stages.dockerfile({}).splitlines())) == written
    assert "\nFROM 1234 AS foundation\nFROM foundation AS image\n" in stages.dockerfile(
        {"foundation": "1234"}
    )
