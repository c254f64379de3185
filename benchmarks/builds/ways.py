"""The ways to build a subject, behind one interface so that each goes through the same scenarios."""

import re
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from benchmarks.builds import baselines
from benchmarks.builds.bed import DEVEL, PLAIN_OS, Bed
from benchmarks.builds.clock import timed
from benchmarks.builds.subject import Subjects
from imagebuilder.engine.transfer import push, recompressed
from tests.product import stages_run

COMPILED = re.compile(r"compile-[\w-]+: \[\d+/\d+\] (\S+\.o)$", re.MULTILINE)


@dataclass(frozen=True)
class Ours:
    base_kind: str
    design: str = "main"
    engine: str = "docker"

    @property
    def base(self):
        return PLAIN_OS if self.base_kind == "slim" else DEVEL

    def flags(self, subject):
        choices = {"matrix": subject.matrix, "base": self.base_kind, "engine": self.engine}
        return [*(f"--{name}={value}" for name, value in choices.items()), "--all", "--locked"]

    def build(self, bed, log, subject, cache_from=(), cache_to=None):
        flags = [f"--cache-from={place}" for place in cache_from] + [f"--cache-to={cache_to}"] * bool(
            cache_to
        )
        with timed(bed.folder) as figures:
            output = bed.imagebuilder(log, "build", *self.flags(subject), *flags, "--no-test")
        return figures | {
            "images": re.findall(r"^Image: (\S+)", output, re.MULTILINE),
            "compiled": COMPILED.findall(output),
            "ran": sorted(stages_run(output)),
        }

    def as_published(self, engine, image):
        return recompressed(engine, image, "zstd")


@dataclass(frozen=True)
class ByHand:
    dockerfile: Callable
    compression: str = "zstd"
    design: str = "main"
    engine: str = "docker"
    base = DEVEL

    def build(self, bed, log, subject, cache_from=(), cache_to=None):
        context = bed.folder / "context"
        flags = baselines.write_context(context, self.dockerfile, f"{bed.address}/{self.base}", subject)
        flags += [f"--cache-from=type=registry,ref={place}" for place in cache_from]
        flags += [f"--cache-to=type=registry,ref={cache_to},mode=max,compression=zstd"] * bool(cache_to)
        return build_context(bed, log, context, *flags, engine=self.engine, compression=self.compression)

    def as_published(self, engine, image):
        return nullcontext(image)


def build_context(bed, log, context, *flags, engine="docker", compression="zstd"):
    image = "127.0.0.1:1/by-hand:latest"
    if engine == "docker":
        output = f"type=image,name={image},oci-mediatypes=true,compression={compression},unpack=true"
        verb = ["buildx", "build", "--progress=plain", "--provenance=false", f"--output={output}"]
    else:  # OCI's format has no SHELL
        verb = ["build", "--layers", "--format=docker", "--jobs=0", "--pull=never", f"--tag={image}"]
    with timed(bed.folder) as figures:
        environment = ["env", f"TMPDIR={_scratch(bed)}"]  # where Podman keeps its cache mounts
        bed.run(log, *environment, bed.engine(engine).program, *verb, "--network=host", *flags, context)
    return figures | {"images": [image]}


def _scratch(bed):
    (folder := bed.folder / "cache/imagebuilder/by-hand").mkdir(parents=True, exist_ok=True)
    return folder


WAYS = {
    "conventional": ByHand(baselines.conventional, "gzip"),
    "tuned": ByHand(baselines.tuned),
    "nvidia": Ours("nvidia"),
    "slim": Ours("slim"),
    "podman-tuned": ByHand(baselines.tuned, engine="podman"),
    "podman-nvidia": Ours("nvidia", engine="podman"),
    "podman-slim": Ours("slim", engine="podman"),
    "tuned-full": ByHand(baselines.tuned, design="full"),
    "together": Ours("slim", "together"),
    "full": Ours("slim", "full"),
    "extension": Ours("slim", "extension"),
}


@dataclass
class Trial:
    """One way on its way through the scenarios."""

    bed: Bed
    way: Ours | ByHand
    subjects: Subjects
    repository: str  # a path in the registry that no other way or run has
    log: str = ""
    is_warm: bool = False

    @property
    def engine(self):
        return self.bed.engine(self.way.engine)

    def place(self, name):
        return f"{self.bed.address}/{self.repository}/{name}"

    def build(self, subject, **caches):
        return self.way.build(self.bed, self.log, subject, **caches)

    def new_machine(self, *, with_base=True):
        self.is_warm = False
        self.bed.start_cold(self.way.engine, self.way.base if with_base else None)

    def cold(self):
        first = self.subjects.first
        self.new_machine()
        figures, self.is_warm = self.build(first), True
        return figures

    def warm(self):
        """Returns the first subject's images, in an engine that has built them."""
        return (self.build(self.subjects.first) if self.is_warm else self.cold())["images"]

    def push(self, image, name):
        """Returns the image's layers as digest -> bytes."""
        with self.way.as_published(self.engine, image) as copy:
            push(self.engine, copy, f"{self.place(name)}:latest")
        manifest = self.bed.repository(f"{self.repository}/{name}").get_manifest("latest")
        return {layer.digest: layer.size for layer in manifest.layers}
