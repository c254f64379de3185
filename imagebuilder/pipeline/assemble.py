"""Runs BuildKit for one rendered cell, with whatever earlier builds have left to reuse."""

import re
import secrets
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from imagebuilder.cluster.flags import has_default_bridge
from imagebuilder.engine.buildkit import (
    Build,
    build_image,
    export_stage,
    exporting_ahead,
    has_containerd_store,
)
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.caches import CacheKey, copy_new_modules, export_options, open_cache
from imagebuilder.engine.docker import Engine
from imagebuilder.errors import Failure
from imagebuilder.paths import cache_folder, state_folder
from imagebuilder.pipeline.plan import Options, Plan, Progress
from imagebuilder.render.compiled import reuse_group
from imagebuilder.render.secrets import site_secret
from imagebuilder.spec.settings import Settings

COMPILER_FINISHED = re.compile(r"\[\d+/\d+\] ")


def build_network(engine: Engine, settings: Settings) -> str:
    return settings.build_network or ("default" if settings.builder or has_default_bridge(engine) else "host")


def assemble(plan: Plan, options: Options, progress: Progress) -> None:
    settings, rendered = plan.site.settings, plan.rendered
    key = CacheKey(reuse_group(plan.cell, plan.lock), rendered.image)
    modules = cache_folder() / "compiled" / key.group
    modules.mkdir(parents=True, exist_ok=True)
    destination = open_cache(options.cache_to, settings, push=True) if options.cache_to else None
    layer_sources = []
    for place in options.cache_from:
        source = open_cache(place, settings)
        try:
            layer_sources += source.layer_sources(key)
            if rendered.compiles:
                source.fetch_modules(key, modules)
        except (Failure, OSError) as reason:  # a fork's pull request, say, can still build
            progress.say(f"Going on without the cache {place}: {reason}")
    layer_exports = [export_options(destination, key, settings.compression)] if destination else []
    if (layer_sources or layer_exports) and not (settings.builder or has_containerd_store(plan.engine)):
        progress.say("Docker's classic image store cannot share layers, so only compiled ops are shared")
        layer_sources = layer_exports = []

    with tempfile.TemporaryDirectory(prefix="build-", dir=cache_folder()) as folder:
        build = _build_in(Path(folder, "context"), plan, modules)
        build = replace(build, cache_from=layer_sources, cache_to=layer_exports)
        progress.say(f"Building {rendered.image}\nLog: {build.log}")
        if _run(plan, build, progress):
            export_stage(plan.engine, build, "modules", Path(folder, "modules"))
            copy_new_modules(Path(folder, "modules"), modules)
    if destination:
        destination.store_modules(key, modules)


def _build_in(context: Path, plan: Plan, modules: Path) -> Build:
    settings = plan.site.settings
    log = state_folder() / "logs" / f"{plan.cell.id}-{time.strftime('%Y%m%d-%H%M%S')}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    plan.rendered.context.write(context)
    return Build(
        context,
        log,
        site_secret(plan.site, plan.lock),
        settings.ca_bundle,
        build_network(plan.engine, settings),
        # The builder may have dropped its store of modules since it last restored them.
        arguments={"BASE_IMAGE": plan.base_name, "RESTORE_AGAIN": secrets.token_hex(8)},
        named_contexts={"reusable": modules} if plan.rendered.compiles else {},
        redact=plan.site.redact,
        builder=settings.builder,
    )


def _run(plan: Plan, build: Build, progress: Progress) -> bool:
    """Returns whether a package was built from source."""
    engine, name, compression = plan.engine, plan.rendered.image, plan.site.settings.compression
    built_from_source, can_export_ahead = False, has_containerd_store(engine) and not build.builder

    def on_step(step: Step) -> None:
        nonlocal built_from_source, can_export_ahead
        progress.step(step)
        if step.stage.startswith("compile-"):
            built_from_source |= step.state == "done"
            if can_export_ahead and COMPILER_FINISHED.match(step.last_line):
                can_export_ahead = False
                partial = name.replace("imagebuilder/", "imagebuilder/partial/")
                background.enter_context(exporting_ahead(engine, build, "foundation", partial, compression))

    with ExitStack() as background:
        build_image(engine, build, name, compression, on_step)
    return built_from_source
