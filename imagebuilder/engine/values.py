"""What is said to an engine and heard from it, in the same form for Docker and Podman."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from imagebuilder.engine.buildlog import Step
lazy from imagebuilder.render.plan import BuildPlan

type LazyPlan = BuildPlan  # a dataclass would import the class itself, which `run` does not need


@dataclass(frozen=True)
class Facts:
    title: str
    version: str
    store: Path
    memory: int
    rootless: bool = False
    runtimes: tuple[str, ...] = ()
    has_containerd_store: bool = False  # only that one keeps layers compressed, and shares them
    layers: Path | None = None  # where the engine's machine keeps them, as far as can be told
    machine: tuple[str, str] = ("", "")  # its name and its kernel's release
    spool: Path | None = None  # a folder of this machine through which each new layer passes
    info: Mapping[str, Any] = field(default=frozendict(), repr=False)  # in the engine's own form


@dataclass(frozen=True)
class Image:
    id: str
    size: int  # in the engine's own terms; see Engine.image_size
    labels: Mapping[str, str]
    env: Mapping[str, str]
    digests: tuple[str, ...]  # under which registries have served it
    user: str
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    workdir: str = ""

    @classmethod
    def from_inspection(cls, found: Mapping[str, Any]) -> Image:
        config = found.get("Config") or {}
        # Podman lists the platform's manifest beside the index, and gives the one that was pulled as Digest.
        digests = [found.get("Digest"), *(name.rpartition("@")[2] for name in found.get("RepoDigests") or ())]
        return cls(
            id="sha256:" + found["Id"].removeprefix("sha256:"),
            size=found["Size"],
            labels=config.get("Labels") or {},
            env={name: value for name, _, value in (e.partition("=") for e in config.get("Env") or [])},
            digests=tuple(dict.fromkeys(filter(None, digests))),
            user=config.get("User") or "",
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
            workdir=config.get("WorkingDir") or "",
        )

    @property
    def digest(self) -> str:
        return self.digests[0] if self.digests else self.id


@dataclass(frozen=True)
class Build:
    context: Path
    log: Path
    site_secret: str
    ca_bundle: str | None = None
    network: str = "default"
    arguments: Mapping[str, str] = frozendict()
    named_contexts: Mapping[str, Path] = frozendict()
    redact: Callable[[str], str] = str
    on_failure: Callable[[Step], str] = lambda _: ""  # may say what failed, in the stack's terms
    builder: str | None = None  # a buildx builder other than the engine's own
    plan: LazyPlan | None = None  # for an engine that has to be shown which stages are finished
    base_digest: str = ""
    cache_from: Sequence[str] = ()
    cache_to: Sequence[str] = ()
