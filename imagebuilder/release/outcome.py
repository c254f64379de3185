"""How publishing one cell ended, as JSON and as a job summary for GitHub Actions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from imagebuilder.errors import Failure
from imagebuilder.inimage.checks.result import CheckResult, as_document, summary


@dataclass(frozen=True)
class Outcome:
    id: str
    action: Literal["published", "unchanged", "failed"]
    digest: str | None = None
    tags: tuple[str, ...] = ()  # full references, the immutable one first
    signed: bool = False
    checks: Sequence[CheckResult] = ()
    failure: Failure | None = None

    def as_document(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("id", "digest", "tags", "action", "signed")}
        return plain | as_document(self.checks) | ({"error": self.failure.message} if self.failure else {})


def job_summary(outcomes: Sequence[Outcome]) -> str:
    lines = ["### Publishing", "", "| Cell | Result | Checks | Image |", "|---|---|---|---|"]
    for outcome in outcomes:
        result = outcome.action + ("" if outcome.signed or outcome.failure else ", unsigned")
        checks = summary(outcome.checks) if outcome.checks else ""
        image = f"`{outcome.tags[0]}`" if outcome.tags else ""
        lines.append(f"| `{outcome.id}` | {result} | {checks} | {image} |")
    for outcome in outcomes:
        if outcome.failure:
            text = str(outcome.failure)
            # Longer than any run of backticks in a build's output, which therefore stays text.
            fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 3)
            lines += ["", f"`{outcome.id}` failed:", "", fence, text, fence]
    return "\n".join(lines) + "\n\n"
