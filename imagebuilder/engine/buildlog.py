"""Follows an engine's build output, step by step."""

import re
import time
from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

BUILDKIT_LINE = re.compile(r"#(\d+) (.*)")
BUILDKIT_STAGE = re.compile(r"\[([\w.-]+) +\d+/\d+\] (\w+)")
BUILDAH_STEP = re.compile(r"(\[\d+/\d+\] )?STEP \d+/\d+: (\w+) (.*)")
BUILDAH_ERROR = re.compile(r'Error: .*?building at STEP "(.*)": ')
ERROR_LINE = re.compile(r"(?i)\berror\b|^E: |FAILED|fatal|Killed|No space left|×|╰─▶|cause:|curl: \(")  # noqa: RUF001
STOPPED_AT = re.compile(r"imagebuilder: stopped at line (\d{1,9})$")  # from build/run-script
SHOWN_LINES = 12
SHOWN_WIDTH = 300
KEPT_LINES = 200  # apt names every package that it misses after it has said why
KEPT_WIDTH = 2000
# containerd collected a layer that BuildKit was unpacking onto. The step is sound, and can be repeated.
LAYER_COLLECTED = re.compile(r"parent snapshot \S+ does not exist")


def own_words(error: str) -> str:
    """An engine's error starts by quoting the command or file."""
    return error.rpartition('"')[2]


@dataclass
class Step:
    stage: str  # empty for the engine's own housekeeping
    title: str
    state: Literal["running", "done", "cached", "failed", "cancelled"] = "running"
    seconds: float = 0
    error: str = ""
    latest: deque[str] = field(default_factory=lambda: deque(maxlen=KEPT_LINES))
    first_errors: list[str] = field(default_factory=list)
    stopped_at: int = 0  # the line of its script, if it has one and bash could tell

    @property
    def status(self) -> int | None:
        found = re.search(r"exit (?:code:|status) (\d+)", own_words(self.error))
        return int(found[1]) if found else None

    @property
    def last_line(self) -> str:
        return self.latest[-1][:SHOWN_WIDTH] if self.latest else ""

    @property
    def excerpt(self) -> list[str]:
        """Its first errors and its last words."""
        last = list(self.latest)[-SHOWN_LINES:]
        earlier = [line for line in self.first_errors if line not in last]
        return [line[:SHOWN_WIDTH] for line in (*earlier, *(["..."] if earlier else []), *last)]

    def add_output(self, line: str) -> None:
        if stopped := STOPPED_AT.search(line):
            self.stopped_at, line = int(stopped[1]), line[: stopped.start()]
            if not line:
                return
        self.latest.append(line[:KEPT_WIDTH])
        if len(self.first_errors) < SHOWN_LINES and ERROR_LINE.search(self.last_line):
            self.first_errors.append(self.latest[-1])


class BuildLog(ABC):
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.outside_steps: deque[str] = deque(maxlen=3)

    @abstractmethod
    def read(self, line: str) -> Step | None:
        """Returns the step that this line is about."""

    def failure(self) -> Step:
        """The step that failed, or one that stands for what the engine said outside any."""
        if failed := next((step for step in self.steps.values() if step.state == "failed"), None):
            return failed
        errors = [line for line in self.outside_steps if line.lower().startswith("error")]
        return Step("", "", "failed", error="\n  ".join(errors or self.outside_steps))


class BuildKitLog(BuildLog):
    def read(self, line: str) -> Step | None:
        if not (match := BUILDKIT_LINE.match(line)):
            self.outside_steps.extend([line] if line.strip() else [])
            return None
        number, text = match.groups()
        if number not in self.steps:
            self.steps[number] = Step(_stage_of(text), text)
            return self.steps[number]
        step = self.steps[number]
        if done := re.fullmatch(r"DONE ([\d.]+)s", text):
            step.state, step.seconds = "done", float(done[1])
        elif text in ("CACHED", "CANCELED"):
            step.state = "cached" if text == "CACHED" else "cancelled"
        elif text.startswith("ERROR"):
            reason = own_words(text)
            is_sound = "context canceled" in reason or "Canceled" in reason or LAYER_COLLECTED.search(reason)
            step.state = "cancelled" if is_sound else "failed"
            step.error = text.removeprefix("ERROR: ")
        elif text not in ("...", step.title):
            step.add_output(re.sub(r"^\d+\.\d+( |$)", "", text))
        return step


class BuildahLog(BuildLog):
    """One step runs at a time, but other stages get a turn while it waits, and even after it has failed."""

    def __init__(self) -> None:
        super().__init__()
        self.stages: dict[str, str] = {}  # by number
        self.unfinished: dict[str, tuple[Step, float]] = {}  # by stage, with its start; the latest is last

    def read(self, line: str) -> Step | None:
        if match := BUILDAH_STEP.match(line):
            return self._start(line, *match.groups(""))
        self.outside_steps.extend([line] if line.strip() else [])
        if not self.unfinished:
            return None
        step, started = next(reversed(self.unfinished.values()))
        if line.startswith("--> Using cache"):
            step.state = "cached"
        elif re.fullmatch(r"--> [0-9a-f]{12}", line):
            self.unfinished.popitem()
            if step.state == "running":
                step.state, step.seconds = "done", time.monotonic() - started
        elif error := BUILDAH_ERROR.match(line):
            named = (each for each, _ in self.unfinished.values() if error[1] in " ".join(each.title.split()))
            step = next(named, step)
            step.state, step.error = "failed", line.removeprefix("Error: ")
        elif not line.startswith('time="'):  # Buildah's own remarks
            step.add_output(line)
        return step

    def _start(self, line: str, number: str, instruction: str, rest: str) -> Step:
        if instruction == "FROM":
            self.stages[number] = rest.split()[-1]
        step = Step(self.stages.get(number, "") if instruction == "RUN" else "", line)
        self.steps[str(len(self.steps))] = step
        self.unfinished.pop(number, None)
        self.unfinished[number] = step, time.monotonic()
        return step


def _stage_of(title: str) -> str:
    if title.startswith(("exporting to image", "exporting to docker", "exporting to oci")):
        return "export"
    if title.startswith("exporting cache"):
        return "cache"
    match = BUILDKIT_STAGE.match(title)
    return match[1] if match and match[2] == "RUN" else ""
