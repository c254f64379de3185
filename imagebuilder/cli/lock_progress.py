"""A lock's progress on stderr: on a terminal one line that changes, and otherwise a line for each step."""

from functools import cached_property

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from imagebuilder.cli.output import say


class LockProgress:
    def __init__(self, number: int, cells: int) -> None:
        self._prefix = f"[{number}/{cells}] " if cells > 1 else ""
        self._display: Progress | None = None

    def __enter__(self) -> LockProgress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.stop()

    def say(self, text: str) -> None:
        if self._display:
            self._console.print(text)
        else:
            say(text)

    def step(self, text: str) -> None:
        if not self._console.is_terminal:
            say(f"  {self._prefix}{text}")
            return
        if not self._display:
            columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
            self._display = Progress(*columns, console=self._console, transient=True, redirect_stdout=False)
            self._display.add_task("", total=None)
            self._display.start()
        self._display.update(self._display.task_ids[0], description=self._prefix + text)

    @cached_property
    def _console(self) -> Console:
        """Made late, since most locks are current and rich is slow to load."""
        return Console(stderr=True, highlight=False, markup=False, soft_wrap=True)
