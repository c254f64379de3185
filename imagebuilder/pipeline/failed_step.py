"""Traces the step at which an engine stopped back to the plan, and to the line of the stack behind it."""

import re
import textwrap

from imagebuilder.engine.buildlog import SHOWN_LINES, SHOWN_WIDTH, Step
from imagebuilder.render.os_packages import OS_STAGES
from imagebuilder.render.own_steps import FILES_LAYER, STEP_LAYER
from imagebuilder.render.plan import BuildPlan, Run
from imagebuilder.spec.cell import Stack
from imagebuilder.spec.packages import name_of, pip_name_of
from imagebuilder.spec.wording import shown


def failed_run(plan: BuildPlan, step: Step) -> Run | None:
    """Both engines title a step with its instruction, in which they keep or join the spaces."""
    stage, title = plan.stages.get(step.stage), " ".join(step.title.split())
    command = re.sub(r".*?\bRUN (--\S+ )*", "", title, count=1)
    for run in stage.instructions if stage else ():
        if isinstance(run, Run) and " ".join(run.lines).split() == command.split():
            sources = (f"source={mount.source}," for mount in run.mounts if mount.source)
            if all(source in title for source in sources):
                return run
    return None


def what_failed(stack: Stack, plan: BuildPlan, step: Step) -> str:
    """Empty unless the stack is behind it."""
    if not (run := failed_run(plan, step)):
        return ""
    failed = f"failed with status {step.status}" if step.status else "failed"
    if run.layer.startswith(STEP_LAYER):
        number = int(run.layer.removeprefix(STEP_LAYER))
        script = stack.run[number - 1]
        place, command = _command_at(script.rstrip().split("\n"), step.stopped_at)
        return f"{_origin(stack, f'run {number}', script)}This step {failed}{place}:\n{command}"
    if run.layer == FILES_LAYER and 0 < step.stopped_at <= len(stack.files):
        file = stack.files[step.stopped_at - 1]
        origin = _origin(stack, f"files {file.destination}")
        return f"{origin}Copying {shown(file.source)} to {file.destination} {failed}."
    if step.stage.startswith("compile-"):
        name = step.stage.removeprefix("compile-")
        asked = (text for text in (*stack.extensions, *stack.pip) if pip_name_of(text) == name)
        origin = next((f"{each.origin}: " for each in stack.direct if each.name == name), "")
        return f"{origin or _origin(stack, *asked)}Compiling {name} {failed}."
    if step.stage in OS_STAGES:
        blamed = (text for text in stack.apt if _is_blamed(name_of(text), step))
        return "\n".join(f"{_origin(stack, text)}Installing {text} with apt {failed}." for text in blamed)
    return ""


def _origin(stack: Stack, *keys: str) -> str:
    return next((f"{stack.origins[key]}: " for key in keys if key in stack.origins), "")


def _command_at(lines: list[str], number: int) -> tuple[str, str]:
    """The line with those that continue it. After an `exit`, bash names none, so that gives the script."""
    place = ""
    if len(lines) > 1 and 0 < number <= len(lines):
        first = last = number - 1
        while first and lines[first - 1].endswith(("\\", "&&", "|")):
            first -= 1
        while lines[last].endswith(("\\", "&&", "|")) and last + 1 < len(lines):
            last += 1
        place, lines = f", at its line {first + 1}", lines[first : last + 1]
    kept = [line[:SHOWN_WIDTH] for line in lines[:SHOWN_LINES]] + ["..."] * (len(lines) > SHOWN_LINES)
    return place, textwrap.indent(textwrap.dedent("\n".join(kept)), "  ")


def _is_blamed(package: str, step: Step) -> bool:
    name = rf"{re.escape(package)}(?::\w+)?"
    complaint = rf"(E: |dpkg: error processing package ).*(?<![\w.+/-]){name}(?![\w.+-])| +{name} : "
    return any(re.match(complaint, line) for line in (*step.first_errors, *step.latest))
