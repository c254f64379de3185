"""What every run of the engine for a cell needs, whether it makes the image or only compiles."""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from imagebuilder.engine.building import stop_builds
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Build
from imagebuilder.errors import Failure, Refused, machine_failure
from imagebuilder.paths import cache_folder
from imagebuilder.pipeline.debug import open_shell
from imagebuilder.pipeline.failed_step import failed_run, what_failed
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.pipeline.records import new_log
from imagebuilder.render.secrets import site_secret
from imagebuilder.site.settings import Settings
from imagebuilder.temporary import scratch_folder
lazy from imagebuilder.lock.direct import fetch_direct

TRY_DEBUG = "`imagebuilder build --debug` opens a shell just before that step."
COMPILER_FINISHED = re.compile(r"\[\d+/\d+\] ")


def build_network(engine: Engine, settings: Settings) -> str:
    return settings.build_network or (
        "default" if settings.builder or engine.has_default_bridge() else "host"
    )


def shares_layers(prepared: PreparedCell) -> bool:
    return bool(prepared.site.settings.builder) or prepared.engine.facts.has_containerd_store


@contextmanager
def new_build(prepared: PreparedCell, builder: str | None, cache_from: Sequence[str]) -> Iterator[Build]:
    """Its context lies in a scratch folder, which has room for its outputs too."""
    engine, settings = prepared.engine, prepared.site.settings
    if prepared.lock.projects:
        fetch_direct(prepared.cell, prepared.lock, prepared.site)
    with scratch_folder(cache_folder()) as folder, engine.hiding_mirror(prepared.base_name) as base:
        prepared.rendered.context.write(folder / "context")
        yield Build(
            folder / "context",
            new_log("-".join(filter(None, [prepared.cell.id, builder]))),
            site_secret(prepared.site, prepared.lock),
            settings.ca_bundle,
            build_network(engine, settings),
            # The builder may have dropped its store of modules since it last restored them.
            arguments={"BASE_IMAGE": base, "RESTORE_AGAIN": secrets.token_hex(8)},
            redact=prepared.site.redact,
            builder=builder,
            plan=prepared.rendered.plan if engine.copies_cached_steps else None,
            base_digest=prepared.base.digest,
            cache_from=cache_from,
        )


def show_step(prepared: PreparedCell, step: Step) -> None:
    stage = prepared.rendered.plan.stages.get(step.stage)  # the engine has its own too, such as export
    prepared.progress.step(step, stage.about if stage else "")


@contextmanager
def failure_traced(prepared: PreparedCell, build: Build) -> Iterator[Build]:
    """Yields a build whose failure names the stack's line, and under --debug opens a shell."""
    plan, say = prepared.rendered.plan, prepared.progress.say
    failed = Step("", "")

    def on_failure(step: Step) -> str:
        nonlocal failed
        failed = step
        return what_failed(prepared.cell.stack, plan, step)

    try:
        yield replace(build, on_failure=on_failure)
    except Failure as failure:
        run = failed_run(plan, failed)
        if not prepared.options.debug:
            if run and isinstance(failure, Refused):
                raise Refused(failure.message, f"{failure.fix}\n{TRY_DEBUG}") from None
        elif not run:
            say("No command of the build failed, so there is no shell to open")
        else:
            say(f"error: {failure.message}")
            try:
                open_shell(prepared, build, failed.stage, run)
            except Failure as reason:
                say(f"The shell did not open: {reason.message}")
        raise


def side_by_side[Given, Result](
    work: Callable[[Given], Result], inputs: Sequence[Given], at_once: int | None = None
) -> list[Result]:
    with ThreadPoolExecutor(at_once or len(inputs)) as pool:
        try:
            return list(pool.map(work, inputs))
        except Failure:
            raise
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            stop_builds()
            raise


def or_failure[*Given, Result](work: Callable[[*Given], Result], *arguments: *Given) -> Result | Failure:
    try:
        return work(*arguments)
    except Failure as failure:
        return failure
    except OSError as error:
        return machine_failure(error)
