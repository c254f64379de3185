"""Buildah copies a stage's files again just to find that the step is cached, which takes minutes for torch.

So each stage that copies is built on its own, and its image stands in for it for as long as its key holds.
"""

from collections.abc import Callable

from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Build
from imagebuilder.files import write_atomically
from imagebuilder.paths import Cached


def keep_stages_below(engine: Engine, build: Build, target: str, run: Callable[[list[str]], None]) -> None:
    """Leaves the context's Dockerfile ready for `target`. `run` builds it with the given flags."""
    if (stages := build.stages) is None:
        return
    finished: dict[str, str] = {}

    def finish_below(stage: str) -> None:
        for needed in stages.needs(stage):
            if not stages.copies_a_stage(needed):
                finish_below(needed)
            elif needed not in finished:
                finished[needed] = image_of(needed)

    def prepare(stage: str) -> None:
        finish_below(stage)
        (build.context / "Dockerfile").write_text(stages.dockerfile(finished), encoding="utf-8")

    def image_of(stage: str) -> str:
        remembered = Cached.STAGES.folder / stages.key(stage)
        if remembered.exists() and engine.image(image := remembered.read_text()):
            return image
        prepare(stage)
        result = build.context.with_name("image-id")
        run([f"--target={stage}", f"--iidfile={result}"])
        image = result.read_text().strip().removeprefix("sha256:")
        write_atomically(remembered, image)
        return image

    prepare(target)
