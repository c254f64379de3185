"""A key that overlooked an input would make Podman give a stale image."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from imagebuilder.engine.building import keep_stages_below
from imagebuilder.engine.values import Build
from imagebuilder.render.base import nominal_base
from imagebuilder.render.dockerfile import dockerfile, render
from imagebuilder.render.plan import Stage
from tests.cells import default_cell, lock_of

KEPT = ("installer", "compiler", "built-deepspeed", "foundation")


def plan_of(stack="llm-train", week="", **changes):
    cell = default_cell(stack, "slim", **changes)
    return render(cell, lock_of(cell), nominal_base(cell), week).plan


def changed(plan):
    return {stage for stage in KEPT if plan_of().key(stage) != plan.key(stage)}


def with_edited(plan, file):
    return replace(plan, files={**plan.files, file: plan.files[file] + "\n"})


@pytest.mark.parametrize("stack", ["cuda-conda", "llm-train", "deepspeed-full", "gaudi-train"])
def test_every_file_that_the_dockerfile_uses_reaches_the_images_key(stack):
    plan = plan_of(stack)
    texts = (name for name, content in plan.files.items() if isinstance(content, str))
    overlooked = {name for name in texts if with_edited(plan, name).key("image") == plan.key("image")}
    for_compiling = ("build/compile/", "build/restore-modules", "build/check-requirements", "about/locked")
    for_some_stacks = ("build/run-script", "build/give-to-user", "build/project/", "build/collect-objects")
    unused = (*for_some_stacks, *(() if plan.compiles else for_compiling))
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
        ("build/toolbox/pins", set(KEPT)),
    ],
)
def test_a_file_changes_just_the_stages_above_it(file, expected):
    assert changed(with_edited(plan_of(), file)) == expected


def test_only_the_toolbox_links_a_package_stage_to_the_base_and_only_by_its_files():
    plan = plan_of()

    def roots(name):
        """Where its parents end, and those of every stage that it reads but the toolbox."""
        needed = [each for each in plan.needs(name) if each != "toolbox"]
        return {plan.stages[name].parent} - plan.stages.keys() | {root for n in needed for root in roots(n)}

    assert {root for stage in plan.stages.values() if stage.packages for root in roots(stage.name)} == {
        "scratch"
    }


def test_an_instruction_changes_just_the_stages_above_it():
    above_the_os = {"compiler", "built-deepspeed", "foundation"}
    assert changed(plan_of(apt=("ed=1",))) == changed(plan_of(week="2027-W01")) == above_the_os
    assert changed(plan_of(apt=("ed", "git"))) == set()
    assert changed(plan_of(env={"A": "FROM os AS foundation"}, run=("true",))) == set()


def test_an_image_takes_the_place_of_a_finished_stage_and_the_rest_stays():
    before = dockerfile(plan_of()).split("\n\n")
    after = dockerfile(plan_of().with_stages(Stage("foundation", "1234", "Finished"))).split("\n\n")
    differing = [new for old, new in zip(before[1:], after[1:], strict=True) if new != old]
    assert differing == ["# Finished\nFROM 1234 AS foundation"]


def test_a_kept_stage_serves_only_the_base_that_it_was_built_on(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def stages_built_on(base):
        targets = []

        def run(flags):
            targets.append(flags[0].removeprefix("--target="))
            Path(flags[1].removeprefix("--iidfile=")).write_text("sha256:1234")

        (tmp_path / "context").mkdir(exist_ok=True)
        build = Build(tmp_path / "context", tmp_path / "log", "", plan=plan_of(), base_digest=base)
        keep_stages_below(SimpleNamespace(image=lambda _: True), build, "image", run)
        return set(targets)

    assert stages_built_on("sha256:1") >= set(KEPT)
    assert stages_built_on("sha256:1") == set()
    assert stages_built_on("sha256:2") >= set(KEPT)


def test_only_our_own_labels_of_a_base_are_emptied():
    cell = default_cell("cuda-conda", base_image="127.0.0.1:1/ours:1")
    base = replace(nominal_base(cell), labels=("imagebuilder.cudnn", "imagebuilder.python", "team"))
    text = render(cell, lock_of(cell), base).context.files["Dockerfile"]
    assert 'imagebuilder.cudnn=""' in text and 'imagebuilder.python="3.12"' in text and "team=" not in text
