"""What GitHub Actions reads: the cells as a matrix, so that a workflow decides nothing, and a job summary."""

import re
from collections.abc import Sequence
from typing import Any

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.extensions import known_extensions, recipe_for
from imagebuilder.errors import BadInput
from imagebuilder.release.gate import device_type
lazy from imagebuilder.inimage.checks.result import summary
lazy from imagebuilder.pipeline.publish import Outcome

MOST_JOBS = 256  # GitHub's limit for one matrix


def matrix_entries(
    cells: Sequence[CheckedCell], runners: Sequence[str], waived: Sequence[str]
) -> list[dict[str, Any]]:
    """Each runner's label is the name of its cards."""
    if len(cells) > MOST_JOBS:
        raise BadInput(
            f"An Actions matrix takes {MOST_JOBS} jobs, and {len(cells)} cells are chosen.",
            "Narrow them with --stack, in one workflow for each.",
        )
    type_of = {label: device_type(label) for label in runners}
    excused = set(map(device_type, waived))
    entries = []
    for cell in cells:
        only_type = cell.versions.accelerator.device_type
        types = (only_type,) if only_type else cell.versions.gpus
        labels = [label for label, kind in type_of.items() if kind in types]
        untested = [kind for kind in types if kind not in type_of.values()]
        entries.append(
            {
                "id": cell.id,
                "shards": _shards(cell),
                "runners": labels,
                "promote": bool(labels) and excused.issuperset(untested),
                "waivers": " ".join(f"--waive={kind}" for kind in untested if kind in excused),
            }
        )
    return entries


def _shards(cell: CheckedCell) -> list[str]:
    """For `compile --shard`. Most cells have none: `publish` compiles them sooner than a job would start."""
    stack = cell.stack
    packages = {
        *known_extensions(stack, cell.versions),
        *stack.recipes,
        *(each.name for each in stack.direct),
    }
    for_one_gpu = sum(recipe_for(name, stack).shards_per_gpu for name in packages)
    count = min(for_one_gpu * len(cell.versions.gpus), MOST_JOBS)
    return [f"{number}/{count}" for number in range(1, count + 1)]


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
