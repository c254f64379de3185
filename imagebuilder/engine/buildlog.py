"""Follows BuildKit's plain progress output, step by step."""

import re
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

LINE = re.compile(r"#(\d+) (.*)")
STAGE = re.compile(r"\[([\w.-]+) +\d+/\d+\] (\w+)")
TELLING = re.compile(r"\berror\b|^E: |FAILED|fatal|Killed|No space left|×|╰─▶|cause:|curl: \(", re.IGNORECASE)  # noqa: RUF001
SHOWN_LINES = 12
SHOWN_WIDTH = 300


@dataclass
class Step:
    stage: str  # empty for BuildKit's own housekeeping
    title: str
    state: Literal["running", "done", "cached", "failed", "cancelled"] = "running"
    seconds: float = 0
    error: str = ""
    latest: deque[str] = field(default_factory=lambda: deque(maxlen=SHOWN_LINES))
    telling: list[str] = field(default_factory=list)

    @property
    def last_line(self) -> str:
        return self.latest[-1] if self.latest else ""


class BuildLog:
    def __init__(self) -> None:
        self.steps: dict[str, Step] = {}
        self.outside_steps: deque[str] = deque(maxlen=SHOWN_LINES)

    def read(self, line: str) -> Step | None:
        """Returns the step that this line is about."""
        if not (match := LINE.match(line)):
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
            step.state = "cancelled" if "context canceled" in text or "Canceled" in text else "failed"
            step.error = text.removeprefix("ERROR: ")
        elif text not in ("...", step.title):
            output = re.sub(r"^\d+\.\d+ ", "", text)[:SHOWN_WIDTH]
            step.latest.append(output)
            if len(step.telling) < SHOWN_LINES and TELLING.search(output):
                step.telling.append(output)
        return step

    def failure(self) -> tuple[str, list[str]]:
        """The stage that failed and the lines that say why: its first errors, then its last words."""
        step = next((step for step in self.steps.values() if step.state == "failed"), None)
        if step is None:
            return "", list(self.outside_steps)[-3:]
        earlier = [line for line in step.telling if line not in step.latest]
        return step.stage, [*earlier, *(["..."] if earlier else []), *step.latest] or [step.error]


def _stage_of(title: str) -> str:
    if title.startswith(("exporting to image", "exporting to docker", "exporting to oci")):
        return "export"
    if title.startswith("exporting cache"):
        return "cache"
    match = STAGE.match(title)
    return match[1] if match and match[2] == "RUN" else ""
