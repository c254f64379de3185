"""Compiles a share of a cell's objects, on one builder or several, and stores each as it finishes."""

import json
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagebuilder.engine.building import export_stage
from imagebuilder.engine.buildlog import Step
from imagebuilder.engine.caches import Cache, CacheKey
from imagebuilder.engine.stored import Stored
from imagebuilder.engine.values import Build
from imagebuilder.errors import Failure, Refused
from imagebuilder.pipeline.balance import Object, Share, divide
from imagebuilder.pipeline.engine_run import (
    COMPILER_FINISHED,
    failure_traced,
    new_build,
    or_failure,
    shares_layers,
    show_step,
    side_by_side,
)
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.pipeline.reuse import Reuse, Supply
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import dockerfile
from imagebuilder.render.shares import COLLECTED, LISTS, compiling_only, jobs_with_torch, wanted_file
from imagebuilder.temporary import scratch_folder

QUIET_SECONDS = 60  # BuildKit cuts off a step's output after 2 MiB, and with it the news of finished objects


@dataclass(frozen=True)
class Counts:
    compiled: int = 0
    reused: int = 0


def compile_shard(
    prepared: PreparedCell, reuse: Reuse, destination: Cache, number: int = 1, count: int = 1
) -> Counts:
    """Afterwards `destination` has each object of that shard, or the modules that it is linked into."""
    if not jobs_with_torch(prepared.rendered.plan):
        return Counts()
    layers = reuse.layer_sources() if shares_layers(prepared) else []
    with ExitStack() as builds:
        workers = [
            _Worker(
                prepared, builds.enter_context(new_build(prepared, builder, layers)), destination, reuse.key
            )
            for builder in prepared.site.settings.builders
        ]
        prepared.progress.say(
            "\n".join(["Listing the objects", *(f"Log: {each.build.log}" for each in workers)])
        )
        # All of them list, since that makes them install the compilers at the same time.
        objects = side_by_side(_Worker.list_objects, workers)[0]
        share = divide(objects, count)[number - 1]
        supply = Supply(destination, reuse.key, share)
        for cache in (destination, reuse.local):
            supply.take_from(cache)
        reuse.from_each_source(supply.take_from)
        prepared.progress.say(
            f"Shard {number}/{count} has {len(share)} of {len(objects)} objects, "
            f"of which {len(share) - len(supply.lacking)} are stored"
        )
        tasks = list(zip(workers, divide(supply.lacking, len(workers)), strict=True))
        results = side_by_side(lambda task: or_failure(_Worker.compile, *task), tasks)
    compiled = 0
    for result in results:
        if isinstance(result, Failure):
            raise result
        compiled += result
    return Counts(compiled, len(share) - compiled)


@dataclass
class _Worker:
    """A step has no network and no login, so a second build fetches what it finishes from the builder."""

    prepared: PreparedCell
    build: Build
    destination: Cache
    key: CacheKey
    news: threading.Event = field(default_factory=threading.Event)

    def list_objects(self) -> list[Object]:
        with self._running(
            {package: [] for package in jobs_with_torch(self.prepared.rendered.plan)}
        ) as lists:
            files = sorted(lists.glob("*.json"))
            return [
                Object.from_list(file.stem, each) for file in files for each in json.loads(file.read_bytes())
            ]

    def compile(self, objects: Share) -> int:
        """Returns how many of them the builder did not have."""
        supply = Supply(self.destination, self.key, objects)
        self._collect(supply)
        if not (missing := supply.lacking):
            return 0
        names = defaultdict(list)
        for each in missing:
            names[each.package].append(each.name)
        try:
            with self._collecting(supply), self._running(names):
                pass
        except Failure:
            with suppress(Failure, OSError):
                self._collect(supply)
            raise
        self._collect(supply)
        if supply.lacking:
            raise Refused(
                f"The builder does not have {supply.lacking[0].name} after compiling it.",
                "Run this again. If it stays so, the package's build differs from one run to the next.",
            )
        return len(missing)

    @contextmanager
    def _running(self, names: dict[str, list[str]]) -> Iterator[Path]:
        def on_step(step: Step) -> None:
            show_step(self.prepared, step)
            if COMPILER_FINISHED.match(step.last_line):
                self.news.set()

        whole = self.prepared.rendered.plan
        plan = compiling_only(whole, names)
        changed = {name: content for name, content in plan.files.items() if content is not whole.files[name]}
        Context({**changed, "Dockerfile": dockerfile(plan)}).write(self.build.context)
        build = replace(self.build, plan=self.build.plan and plan)
        with scratch_folder(build.context.parent) as folder, failure_traced(self.prepared, build) as traced:
            export_stage(self.prepared.engine, traced, LISTS, folder, on_step)
            yield folder

    @contextmanager
    def _collecting(self, supply: Supply) -> Iterator[None]:
        def collect_until_ended() -> None:
            while True:
                self.news.wait(QUIET_SECONDS)
                self.news.clear()
                if ended:
                    return
                with suppress(KeyboardInterrupt):
                    if isinstance(failure := or_failure(self._collect, supply), Failure):
                        self.prepared.progress.say(f"Finished objects are not stored yet: {failure.message}")

        ended, thread = False, threading.Thread(target=collect_until_ended)
        thread.start()
        try:
            yield
        finally:
            ended = True
            self.news.set()
            thread.join()

    def _collect(self, supply: Supply) -> None:
        """From the same context, by which a Kubernetes builder chooses the same pod."""
        if not (wanted := supply.lacking):
            return
        Context(wanted_file(each.name for each in wanted)).write(self.build.context)
        with scratch_folder(self.build.context.parent) as folder:
            export_stage(
                self.prepared.engine, replace(self.build, plan=None, cache_from=()), COLLECTED, folder
            )
            supply.take_objects({file.name: Stored.at(file) for file in folder.iterdir()})
        if stored := len(wanted) - len(supply.lacking):
            self.prepared.progress.say(f"  stored  {stored}, with {len(supply.lacking)} to go")
