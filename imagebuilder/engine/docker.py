"""Docker, which builds with BuildKit through buildx."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from typing import Any

from imagebuilder.engine.buildlog import BuildKitLog
from imagebuilder.engine.client import REGISTRY_SECONDS, Engine
from imagebuilder.engine.values import Build, Facts
from imagebuilder.errors import BadInput, NotReady
from imagebuilder.spec.platforms import IMAGE_PLATFORM
lazy from imagebuilder.inimage.packages import numbers

OLDEST_DOCKER = 23  # the first whose own Dockerfile parser knows COPY --link and named contexts
FIRST_WITH_QUICK_SECRETS = (27, 2)  # it has BuildKit 0.15.2
BOOT_SECONDS = 180  # a Kubernetes builder may have to start its pods
RECORDS_AT_ONCE = 2000  # one argument holds their ids
SYSTEM_CONTAINERD = Path("/run/containerd/containerd.sock")
CONTAINERD_SETTINGS = Path("/etc/containerd/config.toml")
CLASSIC_STORE = (
    "classic image store. The containerd store would push zstd in place of gzip, pull only the layers that "
    "changed, and share layers through --cache-to"
)
# Our scripts' paths, our cache mounts, and the links between our stages.
OWN_STEP = re.compile(
    r"-c (/run/site/|/opt/build/)?with-site |-c wheel-layer /wheel/|FORK=\S+ /opt/build/with-site "
    r"|/run/(compile/build_wheel|finish/protect-packages|link-cuda|restore-modules|check-requirements)"
    r"|/run/collect-objects|^\[collected .* --from=collect "
    r"|^local source for (reusable|objects)$|/run/files/copy\.sh|/run/(uv-layer|give-to-user)"
    r"|^\[about \d/\d\] (COPY|ADD) (about/|--from=built )|^\[(modules|built-\S+) .* --from=compile-"
    r"|^\[tools \d/\d\] COPY (build/site/|--from=toolbox )|^\[foundation +\d+/\d+\] WORKDIR /workspace$"
    r"|^\[(installer|compiler|built|downloads|foundation|(large-)?packages|image) "
    r".* COPY (--link (--from=\S+ /out|rootfs/)|--from=built-\S+ /out) /$"
)
LINKED = re.compile(r"-c with-site (wheel|conda)-layer /pins")
PARENTS = (" Parents", "Parents")  # Docker's answer has that space, against its documentation


@dataclass(frozen=True)
class Docker(Engine):
    program: str = "docker"
    gpu_flag = "--gpus=all"
    build_log = BuildKitLog
    field_quote = '"'

    def read_facts(self, info: dict[str, Any]) -> Facts | None:
        if not (version := info.get("ServerVersion")):
            return None
        containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
        rootless = any("name=rootless" in option for option in info.get("SecurityOptions") or ())
        return Facts(
            title=f"Docker {version} with the {'containerd image store' if containerd else CLASSIC_STORE}",
            version=version,
            store=Path(info["DockerRootDir"]),
            layers=_containerd_root(info, rootless) if containerd else Path(info["DockerRootDir"]),
            machine=(info["Name"], info["KernelVersion"]),
            memory=info["MemTotal"],
            rootless=rootless,
            runtimes=tuple(info.get("Runtimes") or ()),
            has_containerd_store=containerd,
            info=info,
        )

    @property
    def own_builder(self) -> str:
        """Never the one that `buildx use` chose: it would not see the engine's base images."""
        return str(self.facts.info["ClientInfo"]["Context"])

    def require_builder(self, name: str | None = None) -> None:
        major = self.facts.version.split(".")[0]
        if major.isdigit() and int(major) < OLDEST_DOCKER:
            raise NotReady(
                f"Docker {self.facts.version} is too old to link layers.",
                f"Install Docker {OLDEST_DOCKER} or newer, or run `imagebuilder setup --engine podman`.",
            )
        if not any(each["Name"] == "buildx" for each in self.facts.info["ClientInfo"].get("Plugins") or []):
            raise NotReady(
                "Docker has no buildx plugin.", "Install the package docker-buildx or docker-buildx-plugin."
            )
        if name:
            self._require_named_builder(name)

    def _require_named_builder(self, builder: str) -> None:
        done = self.call("buildx", "inspect", "--bootstrap", "--", builder, timeout=BOOT_SECONDS)
        reasons = re.findall(r"(?im)^error:\s*(.*)", done.stdout + done.stderr)
        if reasons or done.returncode:
            raise NotReady(
                f"The builder {builder} cannot be used: {' '.join(reasons) or done.stderr.strip()}",
                "`docker buildx ls` shows the builders, and `docker buildx create` adds one.",
            )
        if re.search(r"(?m)^Driver:\s+docker$", done.stdout):
            raise BadInput(
                f"{builder} is a Docker engine's own builder.",
                "Leave out --builder; DOCKER_CONTEXT or DOCKER_HOST chooses another engine.",
            )

    @property
    def hashes_root_for_secrets(self) -> bool:
        return numbers(self.facts.version) < FIRST_WITH_QUICK_SECRETS

    def has_default_bridge(self) -> bool:
        return self.call("network", "inspect", "bridge").returncode == 0

    def build_flags(self, build: Build) -> list[str]:
        return [
            *("buildx", "build", "--progress=plain", "--provenance=false"),
            f"--builder={build.builder or self.own_builder}",
            f"--network={build.network}",
            *(f"--cache-from={cache}" for cache in build.cache_from),
        ]

    def image_output(self, build: Build, name: str, compression: str) -> list[str]:
        if not self.facts.has_containerd_store:
            return [f"--tag={name}", "--load"]
        kind = "docker" if build.builder else "image,unpack=true"
        return [f"--output=type={kind},name={name},oci-mediatypes=true,compression={compression}"]

    def build_cache_bytes(self) -> int:
        try:
            return sum(record["Size"] for record in self._cache_records())
        except NotReady:  # on a full disk, say, which the caller is about to report
            return 0

    def _cache_records(self) -> list[dict[str, Any]]:
        with self.api() as api:
            api.params = {"type": "build-cache"}  # or it would measure every image and volume too
            return api.df()["BuildCache"] or []

    def prune_own_build_cache(self) -> None:
        self._prune(own_records(self._cache_records()))

    def prune_linked_stages(self) -> None:
        self._prune({each["ID"] for each in self._cache_records() if LINKED.search(each["Description"])})

    def _prune(self, ids: set[str]) -> None:
        """BuildKit passes over those that a build is using."""
        builder = f"--builder={self.own_builder}"
        for records in batched(sorted(ids), RECORDS_AT_ONCE, strict=False):
            chosen = "|".join(records)
            self.output("buildx", "prune", builder, "--force", "--all", f"--filter=id=^({chosen})$")

    def why_unreachable(self, reference: str) -> str:
        done = self.call("buildx", "imagetools", "inspect", "--raw", reference, timeout=REGISTRY_SECONDS)
        return done.stderr.strip().removeprefix("ERROR: ") if done.returncode else ""

    def pushed_compression(self, wanted: str) -> str:
        return wanted if self.facts.has_containerd_store else "gzip"

    def copy_for_push(self, name: str, copy: str, compression: str) -> None:
        """BuildKit keeps a layer as it was first compressed unless forced; those that fit are not read."""
        if not self.facts.has_containerd_store:
            super().copy_for_push(name, copy, compression)
            return
        how = f"compression={compression},force-compression=true,oci-mediatypes=true,unpack=true"
        self.output(
            *("buildx", "build", "--quiet", "--provenance=false", f"--platform={IMAGE_PLATFORM.for_engine}"),
            *(f"--builder={self.own_builder}", f"--output=type=image,name={copy},{how}", "-"),
            stdin=f"FROM {name}\n",
        )


def _containerd_root(info: dict[str, Any], rootless: bool) -> Path | None:
    """Docker uses the system's containerd if that runs, and its data root then holds no layers."""
    address = (info.get("Containerd") or {}).get("Address")  # given since Docker 27
    uses_systems = (
        address == str(SYSTEM_CONTAINERD) if address else not rootless and SYSTEM_CONTAINERD.exists()
    )
    if uses_systems:
        try:
            root = tomllib.loads(CONTAINERD_SETTINGS.read_text(encoding="utf-8")).get("root")
        except FileNotFoundError:
            root = None
        except OSError, ValueError:
            return None
        return Path(root or "/var/lib/containerd")
    is_dockers_own = not address or address.endswith("/docker/containerd/containerd.sock")
    return Path(info["DockerRootDir"]) if is_dockers_own else None


def own_records(records: Sequence[Mapping[str, Any]]) -> set[str]:
    """Tells our records in BuildKit's cache from everyone else's. Records carry no labels."""
    own = {record["ID"] for record in records if OWN_STEP.search(record["Description"].strip())}
    undescribed = {
        record["ID"]: {parent for key in PARENTS for parent in record.get(key) or ()}
        for record in records
        if not record["Description"]
    }
    # Recompressing an image for `publish` lays undescribed records over ours, which would keep them all.
    # Those that someone else has built on stay anyway: BuildKit removes no record that has a child.
    while above := {name for name, parents in undescribed.items() if parents & own} - own:
        own |= above
    return own
