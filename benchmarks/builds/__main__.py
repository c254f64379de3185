"""Compares imagebuilder with other ways to do the same. Run it as root on an idle machine: make bench

The exit status is 1 if a chosen row misses its target or could not be measured.
"""

import fnmatch
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
import traceback
from pathlib import Path

import click

from benchmarks.builds.bed import make_bases, own_bed, own_folder
from benchmarks.builds.commands import WITHOUT_ENGINE
from benchmarks.builds.report import draw, is_measured, table, verdict
from benchmarks.builds.rows import rows_for, workers_of
from benchmarks.builds.scenarios import SCENARIOS
from benchmarks.builds.subject import SUITES, Subjects
from benchmarks.builds.ways import WAYS, Trial
from imagebuilder.outputs import write_atomically
from imagebuilder.paths import BUILT_IN


class Run:
    """Its figures are saved after each measurement."""

    def __init__(self, folder, suite, *, resume):
        self.path, self.suite, self.trials = folder / "figures.json", suite, {}
        self.saved = json.loads(self.path.read_bytes()) if self.path.exists() else None
        if not (resume and self.saved):
            if self.saved:
                self.path.rename(folder / f"figures-{self.saved['id']}.json")
            shutil.rmtree(folder / "subjects", ignore_errors=True)
            self.saved = {"id": secrets.token_hex(4), "cores": os.cpu_count(), "commits": {}, "figures": {}}
            self.save()
        self.figures = self.saved["figures"]

    def save(self):
        write_atomically(self.path, json.dumps(self.saved, indent=1))

    def measure(self, bed, needs):
        """One failure does not stop the others."""
        for name in needs:
            print(f"{time.strftime('%T')} {name}", flush=True)
            try:
                self.figures[name] = self._figures_of(bed, name)
            except Exception:
                traceback.print_exc()
                self.trials.clear()  # the engine's state is unknown
            else:
                describe = ["git", "describe", "--always", "--dirty"]
                self.saved["commits"][name] = subprocess.check_output(
                    describe, cwd=BUILT_IN, text=True
                ).strip()
                self.save()

    def _figures_of(self, bed, name):
        if name in WITHOUT_ENGINE:
            return WITHOUT_ENGINE[name](bed, self.suite)
        way, scenario, *arguments = name.split()
        if way not in self.trials:
            make_bases(bed, libraries=self.suite.base_has_libraries)
            design = WAYS[way].design
            subjects = Subjects(bed.folder / "subjects" / design, self.suite.designs[design])
            self.trials = {way: Trial(bed, WAYS[way], subjects, f"bench/{self.saved['id']}/{way}")}
        if scenario == "link":
            arguments = [self.figures[worker] for worker in workers_of(name)]
        self.trials[way].log = name
        return SCENARIOS[scenario](self.trials[way], *arguments)


def in_order(needs):
    """Way by way, so that one cold build serves all the scenarios after it."""
    order = [*WITHOUT_ENGINE, *WAYS, *SCENARIOS]
    return sorted(set(needs), key=lambda name: ([order.index(word) for word in name.split()[:2]], name))


@click.command(help=__doc__)
@click.option("--folder", type=click.Path(path_type=Path), default="/var/tmp/imagebuilder-bench")
@click.option("--subject", type=click.Choice(list(SUITES)), default="llm-train", show_default=True)
@click.option("--row", "patterns", multiple=True, default=["*"], help="A row's name, or as in 'edit-*'.")
@click.option("--resume", is_flag=True, help="Keep the last run's figures, and measure what they lack.")
@click.option("--report", is_flag=True, help="Measure nothing, and print the last run's table.")
def main(folder, subject, patterns, resume, report):
    folder, rows = folder.resolve() / subject, rows_for(SUITES[subject])
    for pattern in patterns:
        if not fnmatch.filter(rows, pattern):
            raise click.UsageError(f"No row is named {pattern}. There are: {', '.join(rows)}.")
    chosen = [rows[name] for pattern in patterns for name in fnmatch.filter(rows, pattern)]
    with own_folder(folder):
        run = Run(folder, SUITES[subject], resume=resume or report)
        missing = in_order(need for row in chosen for need in row.needs if need not in run.figures)
        if missing and not report:
            with own_bed(folder) as bed:
                run.measure(bed, missing)
    commits = ", ".join(dict.fromkeys(run.saved["commits"].values())) or "no commit"
    click.echo(f"\nThe subject {subject}, on {run.saved['cores']} cores, at {commits}:\n")
    click.echo(f"{table(rows, run.figures)}\n\nThe figures, logs and plot are in {folder}")
    draw(run.figures, folder / "performance.svg")
    sys.exit(
        any(not is_measured(row, run.figures) or verdict(row, run.figures)[1] is False for row in chosen)
    )


if __name__ == "__main__":
    main()
