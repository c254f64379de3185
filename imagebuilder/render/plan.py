"""A build as typed stages, which the Dockerfile, the progress display, Podman and the labels all read."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from imagebuilder.render.context import Context, Files


@dataclass(frozen=True)
class Mount:
    target: str
    source: str = ""  # a path in `stage`, or else in the context
    stage: str = ""
    writable: bool = False
    cache: str = ""  # in their place, a cache of the builder's
    locked: bool = False


@dataclass(frozen=True, kw_only=True)
class Instruction:
    why: str = ""
    layer: str = ""  # the name of the layer that it adds to the image


@dataclass(frozen=True)
class Run(Instruction):
    lines: tuple[str, ...]  # of one shell command
    mounts: tuple[Mount, ...] = ()
    secrets: tuple[str, ...] = ()  # a step with none gets no network
    secrets_folder: str = ""  # of the context, mounted in their place
    keyword = "RUN"


@dataclass(frozen=True)
class Copy(Instruction):
    sources: tuple[str, ...]
    target: str
    stage: str = ""
    link: bool = False
    keyword: Literal["COPY", "ADD"] = "COPY"


@dataclass(frozen=True)
class Setting(Instruction):
    keyword: Literal["ARG", "CMD", "ENTRYPOINT", "ENV", "LABEL", "USER", "WORKDIR"]
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Stage:
    name: str
    parent: str  # an earlier stage, or an image
    about: str
    instructions: tuple[Instruction, ...] = ()
    packages: tuple[str, ...] = ()
    compiles: bool = False

    @property
    def copies_a_stage(self) -> bool:
        return any(isinstance(each, Copy) and each.stage for each in self.instructions)

    def inputs(self) -> Iterator[tuple[str, str]]:
        """Each stage and path that it reads. With no stage, the path is the context's."""
        yield self.parent, ""
        for each in self.instructions:
            if isinstance(each, Run):
                yield from ((mount.stage, mount.source) for mount in each.mounts if not mount.cache)
            elif isinstance(each, Copy):
                yield from ((each.stage, source) for source in each.sources)


@dataclass(frozen=True)
class BuildPlan:
    title: str
    base_image: str
    stages: Mapping[str, Stage]  # each after those that it needs, and the image last
    files: Files  # the context, less the Dockerfile

    @property
    def image(self) -> Stage:
        return list(self.stages.values())[-1]

    @property
    def compiles(self) -> bool:
        return any(stage.compiles for stage in self.stages.values())

    def needs(self, name: str) -> list[str]:
        read = {stage for stage, _ in self.stages[name].inputs()}
        return [each for each in self.stages if each in read]

    def layers(self, name: str) -> list[str]:
        """The names of those above the base. An image's history does not tell linked layers apart."""
        stage = self.stages.get(name)
        own = [each.layer for each in stage.instructions if each.layer] if stage else []
        return [*self.layers(stage.parent), *own] if stage else []

    def with_stages(self, *stages: Stage) -> BuildPlan:
        return replace(self, stages={**self.stages, **{stage.name: stage for stage in stages}})

    def key(self, name: str) -> str:
        """A hash of everything that the stage is built from, but for the base image."""
        below = {name}
        for each in reversed(list(self.stages)):
            below |= set(self.needs(each)) if each in below else set()
        stages = [stage for stage in self.stages.values() if stage.name in below]
        paths = tuple(f"{path.rstrip('/')}/" for each in stages for stage, path in each.inputs() if not stage)
        used = {file: content for file, content in self.files.items() if f"{file}/".startswith(paths)}
        return hashlib.sha256(f"{stages!r} {Context(used).digest()}".encode()).hexdigest()
