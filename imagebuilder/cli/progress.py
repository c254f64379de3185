"""A build's progress on stderr: finished stages as lines, and on a terminal the running ones below them."""

import copy
import re
import textwrap
import time
from collections.abc import Callable, Sequence

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.buildlog import Step
from imagebuilder.inimage.checks.result import CheckResult

COMPILER_PROGRESS = re.compile(r"\[\d+/\d+\] |reused ")


class BuildProgress:
    def __init__(self, *, redraws: bool = True) -> None:
        self.console = Console(stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.redraws = redraws and self.console.is_terminal  # which it must not while a shell is open
        self.running: dict[int, tuple[str, Step, float]] = {}
        self.prefix = ""
        self.last_line = ""
        self.live = Live(
            console=self.console, get_renderable=self._table, transient=True, redirect_stdout=False
        )

    def __enter__(self) -> BuildProgress:
        if self.redraws:
            self.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.live.stop()

    def for_cells(self, cells: Sequence[CheckedCell]) -> Callable[[CheckedCell], BuildProgress]:
        """Several cells share the screen, and each one's lines start with its number."""
        views = {cell.id: copy.copy(self) for cell in cells}
        for number, (name, view) in enumerate(views.items(), 1):
            if len(views) > 1:
                view.prefix = f"[{number}] "
                view.say(name)
        return lambda cell: views[cell.id]

    def say(self, text: str) -> None:
        self.console.print(textwrap.indent(text, self.prefix))

    def step(self, step: Step, about: str) -> None:
        if step.state == "running":
            self.running.setdefault(id(step), (self.prefix, step, time.monotonic()))
            line = step.last_line
            # Without a terminal, this is the only sign of life during a long compilation.
            if not self.redraws and COMPILER_PROGRESS.match(line) and line != self.last_line:
                self.last_line = line
                self.say(f"  ...     {step.stage}: {line}")
        elif self.running.pop(id(step), None) and step.state in ("done", "failed"):
            title = step.stage + (f" ({step.seconds:.0f} s)" if step.seconds else "")
            self.say(f"  {step.state:<7} {title:<30} {about}".rstrip())

    def check(self, result: CheckResult) -> None:
        self.say(f"  {result.status:<7} {result.name}")

    def _table(self) -> Table:
        table = Table.grid(
            Column(no_wrap=True),
            Column(justify="right"),
            Column(no_wrap=True, ratio=1),
            padding=(0, 1),
            expand=True,
        )
        for prefix, step, started in list(self.running.values()):
            seconds = f"{time.monotonic() - started:.0f} s"
            table.add_row(Text(f"{prefix}  {step.stage}", "cyan"), seconds, Text(step.last_line, "dim"))
        return table
