"""Times commands on a tiny, a middling and a large input, in CPU seconds with start-up included.

    python -m benchmarks.growth [--against CHECKOUT] [INPUT...]

A command fails if the large input takes longer than its target, or costs more for each item than the
middling one does. Only `published` needs an engine, for its registry.
"""

import ctypes
import os
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.growth.inputs import INPUTS

ROUNDS = 3
STEP = 4  # from the middling input to the large one
LEEWAY, NOISE_SECONDS = 1.3, 0.2
ADOPT_ORPHANS = 36  # PR_SET_CHILD_SUBREAPER
HERE = Path(__file__).parents[2]


def cpu_seconds(command, folder, checkout):
    """The least of some rounds, or None if that checkout cannot do it."""
    rounds = []
    for number in range(ROUNDS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(
            [sys.executable, "-P", *(word.replace("{out}", f"{checkout.name}{number}") for word in command)],
            cwd=Path(folder, "in"),
            env=os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": ""},
            capture_output=True,
            text=True,
        )
        if done.returncode and checkout != HERE:
            return None
        assert not done.returncode, f"{command}:\n{done.stdout[-2000:]}{done.stderr}"
        with suppress(ChildProcessError):
            while True:
                os.wait()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        rounds.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(rounds)


def verdict(tiny, middling, large, target):
    if large - tiny > LEEWAY * STEP * max(middling - tiny, NOISE_SECONDS):
        return "grows faster than its input"
    return "ok" if large <= target else "over"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(INPUTS)))
@click.option("--against", type=click.Path(exists=True, path_type=Path), help="Also times that checkout.")
def main(names, against):
    ctypes.CDLL(None).prctl(ADOPT_ORPHANS, 1)  # so that workers which outlive a command are counted
    verdicts = []
    for name in names or INPUTS:
        make, unit, largest = INPUTS[name]
        sizes, seconds, theirs = (2, largest // STEP, largest), defaultdict(list), defaultdict(list)
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder, make(Path(folder), size) as commands:
                for title, (command, _) in commands.items():
                    seconds[title].append(cpu_seconds(command, folder, HERE))
                    if against:
                        theirs[title].append(cpu_seconds(command, folder, against.absolute()))
        click.echo(f"{name}: {' / '.join(f'{size:,}' for size in sizes)} {unit}")
        for title, (_, target) in commands.items():
            verdicts.append(verdict(*seconds[title], target))
            other = f"  (against: {_shown(theirs[title])})" if against else ""
            click.echo(f"  {title:16}{_shown(seconds[title])}  target {target} s  {verdicts[-1]}{other}")
    sys.exit(set(verdicts) != {"ok"})


def _shown(seconds):
    return " / ".join("cannot" if each is None else f"{each:.2f}" for each in seconds)


if __name__ == "__main__":
    main()
