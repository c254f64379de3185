"""Runs one build."""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import certifi

from imagebuilder.engine.build_advice import build_failure
from imagebuilder.engine.buildlog import LAYER_COLLECTED, Step, own_words
from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Build
from imagebuilder.outputs import write_atomically
from imagebuilder.paths import Cached
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.temporary import never_orphaned, temporary_name, undone_by
lazy from imagebuilder.render.dockerfile import dockerfile
lazy from imagebuilder.render.plan import Stage

SECRET_VARIABLE = "IMAGEBUILDER_BUILD_SECRET"
MOST_REPEATS = 3

_clients: set[subprocess.Popen[str]] = set()
_stopping = threading.Event()


def build_image(
    engine: Engine, build: Build, name: str, compression: str, on_step: Callable[[Step], None]
) -> None:
    exports = [f"--cache-to={cache}" for cache in build.cache_to]
    keep_stages_below(engine, build, "image", lambda flags: _run(engine, build, flags, on_step))
    with ExitStack() as held:
        # BuildKit moves the name before it unpacks, and before 0.29 leases none of the layers it reuses.
        if engine.facts.has_containerd_store:
            holder = f"imagebuilder/replaced:{temporary_name()}"
            # Without --force, the name would stay on an image that a container uses.
            held.enter_context(undone_by(engine.program, "rmi", "--force", holder))
            engine.call("tag", name, holder)
        _run(engine, build, [*engine.image_output(build, name, compression), *exports], on_step)


def link_first(engine: Engine, build: Build, stage: str, on_step: Callable[[Step], None]) -> None:
    """Makes that stage's linked layers, and frees the stages that they were copied from.

    BuildKit holds on to those until a build ends, by when the image is a third copy of their files.
    """
    states = set()

    def noting(step: Step) -> None:
        states.add(step.state)
        on_step(step)

    run_stage(engine, build, stage, noting)
    if "done" in states:  # listing the cache takes seconds
        engine.prune_linked_stages()


def run_stage(engine: Engine, build: Build, stage: str, on_step: Callable[[Step], None]) -> None:
    """Its result stays in the build cache alone."""
    _run(engine, build, [f"--target={stage}", "--output=type=cacheonly"], on_step)


@contextmanager
def exporting_ahead(
    engine: Engine, build: Build, stage: str, compression: str
) -> Iterator[subprocess.Popen[str]]:
    """Compresses and unpacks a stage in the background. Whatever fails there fails again in the build."""
    with engine.temporary_tag() as name:
        output = [f"--target={stage}", *engine.image_output(build, name, compression)]
        with _client(engine, build, output, subprocess.DEVNULL) as client:
            yield client


def export_stage(
    engine: Engine, build: Build, stage: str, folder: Path, on_step: Callable[[Step], None] = lambda _: None
) -> None:
    run = partial(_run, engine, build, on_step=on_step)
    keep_stages_below(engine, build, stage, run)
    run([f"--target={stage}", f"--output=type=local,{_path_field(engine, 'dest', folder)}"])


def keep_stages_below(engine: Engine, build: Build, target: str, run: Callable[[list[str]], None]) -> None:
    """Leaves the context's Dockerfile ready for `target`.

    Buildah copies a stage's files again just to find that the step is cached, which takes minutes for torch.
    So each stage that copies is built on its own, and its image stands in for it as long as its key holds.
    """
    if (plan := build.plan) is None:
        return
    finished: dict[str, Stage] = {}

    def finish_below(stage: str) -> None:
        for needed in plan.needs(stage):
            if not plan.stages[needed].copies_a_stage:
                finish_below(needed)
            elif needed not in finished:
                finished[needed] = Stage(needed, image_of(needed), "Finished")

    def prepare(stage: str) -> None:
        finish_below(stage)
        text = dockerfile(plan.with_stages(*finished.values()))
        (build.context / "Dockerfile").write_text(text)

    def image_of(stage: str) -> str:
        remembered = Cached.STAGES.folder / f"{plan.key(stage)}-{build.base_digest.rpartition(':')[2]}"
        if remembered.exists() and engine.image(image := remembered.read_text()):
            return image
        prepare(stage)
        result = build.context.with_name("image-id")
        run([f"--target={stage}", f"--iidfile={result}"])
        image = result.read_text().strip().removeprefix("sha256:")
        write_atomically(remembered, image)
        return image

    prepare(target)


def stop_builds() -> None:
    """Ends the builds of other threads, which an interruption does not reach."""
    _stopping.set()
    for client in list(_clients):
        client.terminate()


def secret_files(build: Build) -> dict[str, str]:
    files = {"ca": build.ca_bundle, "public-ca": certifi.where()}  # for a base that has no CAs yet
    return {name: file for name, file in files.items() if file}


def _path_field(engine: Engine, name: str, path: Path | str) -> str:
    return f"{engine.field_quote}{name}={path}{engine.field_quote}"


@contextmanager
def _client(
    engine: Engine, build: Build, output: Sequence[str], stdout: int, **variables: str
) -> Iterator[subprocess.Popen[str]]:
    command = [
        engine.program,
        *engine.build_flags(build),
        *(f"--platform={IMAGE_PLATFORM.for_engine}", f"--secret=id=site,env={SECRET_VARIABLE}"),
        *(f"--secret=id={id},{_path_field(engine, 'src', file)}" for id, file in secret_files(build).items()),
        *(f"--build-arg={name}={value}" for name, value in build.arguments.items()),
        *(f"--build-context={name}={folder}" for name, folder in build.named_contexts.items()),
        *output,
        str(build.context),
    ]
    with (
        subprocess.Popen(
            command,
            env={**os.environ, **variables, SECRET_VARIABLE: build.site_secret},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as client,
        never_orphaned(client.pid),
    ):
        _clients.add(client)
        try:
            if _stopping.is_set():
                client.terminate()
            yield client
            client.wait()
        finally:
            client.terminate()
            _clients.discard(client)


def _run(
    engine: Engine, build: Build, output: Sequence[str], on_step: Callable[[Step], None], repeats: int = 0
) -> None:
    progress = engine.build_log()
    with (
        build.log.open("a", buffering=1) as log,
        engine.one_build() as (own_flags, variables),
        _client(engine, build, [*own_flags, *output], subprocess.PIPE, **variables) as client,
    ):
        assert client.stdout
        for line in map(build.redact, client.stdout):
            log.write(line)
            if (step := progress.read(line.rstrip())) and step.stage:
                on_step(step)
    if client.returncode:
        if _stopping.is_set():
            raise KeyboardInterrupt
        engine.require_answer()
        # Someone else may remove an image that shares layers with this one while it is unpacked.
        if repeats == MOST_REPEATS or not LAYER_COLLECTED.search(own_words(progress.failure().error)):
            raise build_failure(progress, build.log, build.on_failure(progress.failure()))
        _run(engine, build, output, on_step, repeats + 1)
