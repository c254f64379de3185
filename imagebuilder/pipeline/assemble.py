"""Runs the engine for one rendered cell, with whatever earlier builds have left to reuse."""

import re
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from imagebuilder.engine.building import build_image, export_stage, exporting_ahead
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.caches import CacheKey, copy_new_modules, export_options, open_cache
from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Build
from imagebuilder.errors import Failure, Refused
from imagebuilder.paths import Cached, cache_folder
from imagebuilder.pipeline.debug import open_shell
from imagebuilder.pipeline.failed_step import failed_run, what_failed
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.pipeline.records import new_log
from imagebuilder.render.compiled import reuse_group
from imagebuilder.render.secrets import site_secret
from imagebuilder.render.stages import FOUNDATION
from imagebuilder.site.settings import Settings
from imagebuilder.temporary import scratch_folder
lazy from imagebuilder.lock.direct import fetch_direct

TRY_DEBUG = "`imagebuilder build --debug` opens a shell just before that step."
COMPILER_FINISHED = re.compile(r"\[\d+/\d+\] ")


def build_network(engine: Engine, settings: Settings) -> str:
    return settings.build_network or (
        "default" if settings.builder or engine.has_default_bridge() else "host"
    )


def assemble(prepared: PreparedCell) -> None:
    engine, settings, rendered = prepared.engine, prepared.site.settings, prepared.rendered
    options, progress = prepared.options, prepared.progress
    key = CacheKey(reuse_group(prepared.cell, prepared.lock), rendered.image)
    modules = Cached.COMPILED.folder / key.group
    modules.mkdir(parents=True, exist_ok=True)
    destination = open_cache(options.cache_to, settings, push=True) if options.cache_to else None
    layer_sources = []
    for place in options.cache_from:
        source = open_cache(place, settings)
        try:
            layer_sources += source.layer_sources(key)
            if rendered.plan.compiles:
                source.fetch_modules(key, modules)
        except (Failure, OSError) as reason:  # a fork's pull request, say, can still build
            progress.say(f"Going on without the cache {place}: {reason}")
    layer_exports = [export_options(destination, key, settings.compression)] if destination else []
    if (layer_sources or layer_exports) and not (settings.builder or engine.facts.has_containerd_store):
        progress.say("Only compiled ops are shared: layers need Docker's containerd image store")
        layer_sources = layer_exports = []

    with scratch_folder(cache_folder()) as folder, engine.hiding_mirror(prepared.base_name) as base:
        build = _build_in(folder / "context", prepared, base, modules)
        build = replace(build, cache_from=layer_sources, cache_to=layer_exports)
        progress.say(f"Building {rendered.image}\nLog: {build.log}")
        if _run(prepared, build):
            export_stage(engine, build, "modules", folder / "modules")
            copy_new_modules(folder / "modules", modules)
    if destination:
        destination.store_modules(key, modules)


def _build_in(context: Path, prepared: PreparedCell, base: str, modules: Path) -> Build:
    settings = prepared.site.settings
    if prepared.lock.projects:
        fetch_direct(prepared.cell, prepared.lock, prepared.site)
    prepared.rendered.context.write(context)
    return Build(
        context,
        new_log(prepared.cell.id),
        site_secret(prepared.site, prepared.lock),
        settings.ca_bundle,
        build_network(prepared.engine, settings),
        # The builder may have dropped its store of modules since it last restored them.
        arguments={"BASE_IMAGE": base, "RESTORE_AGAIN": secrets.token_hex(8)},
        named_contexts={"reusable": modules} if prepared.rendered.plan.compiles else {},
        redact=prepared.site.redact,
        builder=settings.builder,
        plan=prepared.rendered.plan if prepared.engine.copies_cached_steps else None,
        base_digest=prepared.base.digest,
    )


def _run(prepared: PreparedCell, build: Build) -> bool:
    """Returns whether a package was built from source."""
    engine, name, compression = prepared.engine, prepared.rendered.image, prepared.site.settings.compression
    built_from_source, can_export_ahead = False, engine.facts.has_containerd_store and not build.builder

    def on_step(step: Step) -> None:
        nonlocal built_from_source, can_export_ahead
        stage = prepared.rendered.plan.stages.get(step.stage)  # the engine has its own too, such as export
        prepared.progress.step(step, stage.about if stage else "")
        if stage and stage.compiles:
            built_from_source |= step.state == "done"
            if can_export_ahead and COMPILER_FINISHED.match(step.last_line):
                can_export_ahead = False
                background.enter_context(exporting_ahead(engine, build, FOUNDATION, compression))

    with _failure_traced(prepared, build) as traced, ExitStack() as background:
        build_image(engine, traced, name, compression, on_step)
    return built_from_source


@contextmanager
def _failure_traced(prepared: PreparedCell, build: Build) -> Iterator[Build]:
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
