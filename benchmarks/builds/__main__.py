"""Builds the same image three ways and compares them. Run it as root on an idle machine: make bench"""

import json
import os
from pathlib import Path

import click

from benchmarks.builds import scenarios
from benchmarks.builds.bed import own_bed
from benchmarks.builds.commands import commands

PARTS = {
    part.__name__: part
    for part in (
        scenarios.conventional,
        scenarios.tuned,
        scenarios.nvidia,
        scenarios.slim,
        scenarios.fresh,
        scenarios.pulls,
        commands,
        scenarios.tuned_full,
        scenarios.together,
    )
}


@click.command(help=__doc__)
@click.option("--folder", type=click.Path(path_type=Path), default="/var/tmp/imagebuilder-bench")
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), help="Keeps the others' last figures.")
def main(folder, only):
    folder = folder.absolute()
    path = folder / "figures.json"
    figures = json.loads(path.read_bytes()) if only and path.exists() else {}
    figures["cores"] = os.cpu_count()
    with own_bed(folder) as bed:
        for name in only or PARTS:
            PARTS[name](bed, figures)
            path.write_text(json.dumps(figures, indent=1))

    from benchmarks.builds.report import draw, table

    draw(figures, folder / "performance.svg")
    click.echo(f"{table(figures)}\n\nThe figures, logs and plot are in {folder}")


if __name__ == "__main__":
    main()
