"""What imagebuilder asks of a container engine. Its command line knows the user's contexts and logins."""

import json
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

lazy from requests import RequestException

from imagebuilder.engine.buildlog import BuildLog
from imagebuilder.engine.values import Build, Facts, Image
from imagebuilder.errors import NotReady
from imagebuilder.temporary import temporary_name, undone_by
lazy from imagebuilder.engine.api import Api
lazy from imagebuilder.inimage.packages import numbers

OWNER_LABEL = "imagebuilder.temporary=true"
ANSWER_SECONDS = 10
REGISTRY_SECONDS = 8
LOOK_AT_ENGINE = "Run `imagebuilder setup` to look at the engine and its disk."


@dataclass(frozen=True)
class Engine(ABC):
    program: str
    gpu_flag: ClassVar[str]
    training_flags: ClassVar[tuple[str, ...]] = ()  # lift this engine's own defaults
    copies_cached_steps: ClassVar[bool] = False
    build_log: ClassVar[type[BuildLog]]
    field_quote: ClassVar[str] = ""  # around a path among a flag's comma-separated fields

    @abstractmethod
    def read_facts(self, info: dict[str, Any]) -> Facts | None:
        """None unless `info` is a running engine's answer."""

    @abstractmethod
    def require_builder(self, name: str | None = None) -> None:
        """Finds out in seconds, not halfway through, if this engine or its named builder cannot build."""

    @abstractmethod
    def has_default_bridge(self) -> bool: ...

    @abstractmethod
    def build_flags(self, build: Build) -> list[str]:
        """The verb, and the flags that only this engine takes."""

    @abstractmethod
    def image_output(self, build: Build, name: str, compression: str) -> list[str]: ...

    @abstractmethod
    def build_cache_bytes(self) -> int: ...

    @abstractmethod
    def prune_own_build_cache(self) -> None: ...

    @abstractmethod
    def why_unreachable(self, reference: str) -> str:
        """Empty if the registry has the image. A pull would wait for minutes on one that does not answer."""

    @property
    def hashes_root_for_secrets(self) -> bool:
        """Whether a step with a secret first reads every file below it, for a cache key."""
        return False

    @contextmanager
    def one_build(self) -> Iterator[tuple[list[str], dict[str, str]]]:
        """Yields more flags and variables for a build, by which whatever it leaves is found and removed."""
        yield [], {}

    @contextmanager
    def hiding_mirror(self, base: str) -> Iterator[str]:
        """Yields the name to build on, such that the base's registry stays out of the image's history."""
        yield base

    def prune_linked_stages(self) -> None:  # noqa: B027
        """For an engine that finds a linked layer again without the stage that made its files."""

    def image_size(self, image: Image) -> int:
        """Compressed in the containerd store, and unpacked in any other."""
        if not self.facts.has_containerd_store or numbers(self.facts.version) < (29, 7):
            return image.size
        # Slow, so only where it is needed; and not through the SDK, since an unchanged build comes here.
        layers = self.output("history", "--human=false", "--format={{.Size}}", image.id)
        unpacked = sum(map(int, layers.split()))
        # After 29.7 that store adds the unpacked layers, which alone outweigh compressed ones.
        return image.size - unpacked if image.size > unpacked else image.size

    def remote(self, reference: str) -> list[str]:
        """How `pull` and `push` are given this name."""
        return ["--", reference]

    def pushed_compression(self, wanted: str) -> str:
        return wanted

    def copy_for_push(self, name: str, copy: str, compression: str) -> None:
        self.output("tag", name, copy)

    def push_flags(self, compression: str) -> list[str]:
        return []

    def call(
        self, *arguments: str, stdin: str = "", timeout: float | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Runs one engine command and leaves its failure, be it by running out of time, to the caller."""
        command = [self.program, *arguments]
        try:
            return subprocess.run(
                command, input=stdin, capture_output=True, errors="replace", timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", f"no answer in {timeout} s")
        except FileNotFoundError:
            raise NotReady(
                f"There is no container engine: `{self.program}` is not on PATH.",
                "Install Docker or Podman. On Linux, `imagebuilder setup` installs Podman for you.",
            ) from None

    def attempt(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        """Like `call`, but a failure is the command's own: an engine that has died is reported here."""
        if (done := self.call(*arguments, stdin=stdin)).returncode:
            self.require_answer()
        return done

    def output(self, *arguments: str, stdin: str = "") -> str:
        """Runs one engine command that has to succeed."""
        if (done := self.attempt(*arguments, stdin=stdin)).returncode:
            raise NotReady(f"`{self.program} {arguments[0]}` failed: {done.stderr.strip()}", LOOK_AT_ENGINE)
        return done.stdout.strip()

    @contextmanager
    def api(self) -> Iterator[Api]:
        """For what the command line would only print as text."""
        self.require_answer()
        with ExitStack() as connections:
            try:
                yield Api(lambda: connections.enter_context(self.api_connection()))
            except RequestException as error:
                self.require_answer()
                reason = getattr(error, "explanation", error)
                raise NotReady(f"A request to the engine failed: {reason}", LOOK_AT_ENGINE) from None

    @contextmanager
    def api_connection(self) -> Iterator[socket.socket]:
        """The command relays until our end closes, as it does even if we are killed."""
        ours, theirs = socket.socketpair()
        with theirs:
            command, end = [self.program, "system", "dial-stdio"], theirs.fileno()
            relay = subprocess.Popen(command, stdin=end, stdout=end, stderr=subprocess.DEVNULL)
        with relay, ours:
            try:
                yield ours
            finally:
                relay.kill()

    @cached_property
    def facts(self) -> Facts:
        return self.require_answer()

    def require_answer(self) -> Facts:
        """Asks afresh."""
        done = self.call("info", "--format", "{{json .}}", timeout=ANSWER_SECONDS)
        info: dict[str, Any] = json.loads(done.stdout) if done.stdout.startswith("{") else {}
        if facts := self.read_facts(info):
            return facts
        raise NotReady(
            f"No container engine answers: {' '.join(info.get('ServerErrors') or [done.stderr.strip()])}",
            "Start it or correct DOCKER_HOST, and run this again; finished work is kept. "
            "`imagebuilder setup --engine podman` needs no daemon.",
        )

    def image(self, reference: str) -> Image | None:
        """The image if the engine holds it. Never pulls."""
        done = self.attempt("image", "inspect", "--", reference)
        return None if done.returncode else Image.from_inspection(json.loads(done.stdout)[0])

    @contextmanager
    def container(
        self, image: str, command: Sequence[str], flags: Sequence[str] = (), *, start: bool = True
    ) -> Iterator[str]:
        """Starts a container in the background, yields its name, and removes it whatever happens."""
        name = temporary_name()
        own = [f"--name={name}", f"--label={OWNER_LABEL}", "--stop-timeout=0"]
        with undone_by(self.program, "rm", "--force", "--volumes", name):
            self.output(*(["run", "--detach"] if start else ["create"]), *own, *flags, "--", image, *command)
            yield name

    @contextmanager
    def private_network(self) -> Iterator[str]:
        name = temporary_name()
        with undone_by(self.program, "network", "rm", name):
            self.output("network", "create", "--internal", f"--label={OWNER_LABEL}", name)
            yield name

    @contextmanager
    def temporary_tag(self, repository: str = "temporary") -> Iterator[str]:
        """A name for an image, which is taken off it again."""
        name = f"imagebuilder/{repository}:{temporary_name()}"
        with undone_by(self.program, "rmi", name):
            yield name
