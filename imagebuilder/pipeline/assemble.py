"""Runs the engine for one rendered cell, with whatever earlier builds have left to reuse."""

from contextlib import ExitStack
from dataclasses import replace
from subprocess import Popen

from imagebuilder.engine.building import build_image, export_stage, exporting_ahead, link_first, run_stage
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.caches import export_options, open_cache
from imagebuilder.engine.values import Build
from imagebuilder.errors import Failure
from imagebuilder.pipeline.engine_run import (
    COMPILER_FINISHED,
    failure_traced,
    new_build,
    shares_layers,
    show_step,
)
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.pipeline.reuse import Reuse
from imagebuilder.render.stages import DOWNLOADS, FOUNDATION
lazy from imagebuilder.pipeline.compiling import compile_shard


def assemble(prepared: PreparedCell) -> None:
    settings, options, say = prepared.site.settings, prepared.options, prepared.progress.say
    destination = open_cache(options.cache_to, settings, push=True) if options.cache_to else None
    reuse = Reuse.of(prepared)
    layer_sources = reuse.layer_sources()
    layer_exports = [export_options(destination, reuse.key, settings.compression)] if destination else []
    if (layer_sources or layer_exports) and not shares_layers(prepared):
        say("Only compiled ops are shared: layers need Docker's containerd image store")
        layer_sources = layer_exports = []
    reuse.fetch()
    builder, *others = settings.builders
    if others and not options.debug:
        try:
            compile_shard(prepared, reuse, reuse.local)
        except Failure as failure:
            say(f"{builder} will compile what is left: {failure.message}")

    with new_build(prepared, builder, layer_sources) as build:
        reusable = {"reusable": reuse.folder} if prepared.rendered.plan.compiles else {}
        build = replace(build, named_contexts=reusable, cache_to=layer_exports)
        say(f"Building {prepared.rendered.image}\nLog: {build.log}")
        if _run(prepared, build):
            export_stage(prepared.engine, build, "modules", modules := build.context.with_name("modules"))
            reuse.keep_modules(modules)
    if destination:
        reuse.share_modules(destination)


def _run(prepared: PreparedCell, build: Build) -> bool:
    """Returns whether a package was built from source."""
    engine, name, compression = prepared.engine, prepared.rendered.image, prepared.site.settings.compression
    built_from_source, can_export_ahead = False, engine.facts.has_containerd_store and not build.builder
    ahead: Popen[str] | None = None

    def on_step(step: Step) -> None:
        nonlocal built_from_source, ahead
        show_step(prepared, step)
        if (stage := prepared.rendered.plan.stages.get(step.stage)) and stage.compiles:
            built_from_source |= step.state == "done"
            if can_export_ahead and not ahead and COMPILER_FINISHED.match(step.last_line):
                ahead = background.enter_context(exporting_ahead(engine, build, FOUNDATION, compression))

    with failure_traced(prepared, build) as traced, ExitStack() as background:
        if prepared.downloads_first:
            link_first(engine, traced, DOWNLOADS, on_step)
            run_stage(engine, traced, prepared.rendered.plan.image.name, on_step)
            if ahead:  # or both exports would unpack the same layers
                ahead.wait()
        build_image(engine, traced, name, compression, on_step)
    return built_from_source
