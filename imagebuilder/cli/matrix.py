"""The commands that answer questions about a matrix, all offline."""

import sys
from pathlib import Path
lazy import json

import click

from imagebuilder.cli.output import print_json, say
from imagebuilder.cli.selection import (
    base_option,
    driver_option,
    gpu_option,
    matrix_option,
    selection_options,
)
from imagebuilder.errors import BadInput, Refused
from imagebuilder.spec.accelerators import ACCELERATORS
lazy from imagebuilder.compat import report
lazy from imagebuilder.compat.checked import CheckedCell
lazy from imagebuilder.compat.machines import host_problems
lazy from imagebuilder.compat.pick import pick, runs_on_machines
lazy from imagebuilder.lock.verdict import with_packages_judged
lazy from imagebuilder.pipeline.actions import matrix_entries
lazy from imagebuilder.pipeline.cells import Selection, cells_to_check, select_cells
lazy from imagebuilder.site.settings import load_settings
lazy from imagebuilder.spec.gpus import gpu_types
lazy from imagebuilder.spec.packages import pip_requirement

_RELEASES = [each.release_field for each in ACCELERATORS]
_COLUMNS = ("stack", *_RELEASES, "os", "python", "torch", "torch_build", "deepspeed", "gpus", "id")


@click.command
@selection_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--actions", is_flag=True, help="Print cells=[...] for $GITHUB_OUTPUT: an Actions matrix.")
@click.option("--runners", default="", metavar="GPUS", help='With --actions: GPU runners, as "a100 gaudi".')
@click.option("--waive", default="", metavar="GPUS", help="With --actions: types to promote without.")
def list_command(selection: Selection, as_json: bool, actions: bool, runners: str, waive: str) -> None:
    """List the cells of the matrix. A stack's first cell is its default.

    Example: imagebuilder list --stack llm-train --gpu v100
    """
    if actions and as_json:
        raise click.UsageError("Give --actions or --json, not both.")
    if (runners or waive) and not actions:
        raise click.UsageError("--runners and --waive need --actions.")
    chosen = select_cells(selection, every=True, base="nvidia")
    if actions:
        click.echo(f"cells={json.dumps(matrix_entries(chosen, _words(runners), _words(waive)))}")
        return
    cells = list(map(report.as_json, chosen))
    if as_json:
        print_json({"cells": cells})
        return
    names = [name for name in _COLUMNS if any(cell[name] for cell in cells)]
    rows = [[name.upper() for name in names]]
    rows += [[(",".join(cell[n]) if n == "gpus" else cell[n]) or "-" for n in names] for cell in cells]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())
    if refused := sum(not cell["ok"] for cell in cells):
        say(f"{refused} of these cannot work on the nvidia base; `imagebuilder check` says why.")


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


@click.command
@selection_options
@click.option("--pip", multiple=True, metavar="REQUIREMENT", help="A package to add. Repeat for more.")
@driver_option
@base_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def check_command(
    selection: Selection, pip: tuple[str, ...], driver: str | None, base: str | None, as_json: bool
) -> None:
    """Say whether the matrix, or one combination, can work. Needs no network and no engine.

    Version options without --stack or --all are judged on their own, with none of the matrix's defaults.

    Example: imagebuilder check --cuda 12.4.1 --torch 2.5.1 --gpu h100 --driver 535.104
    """
    settings = load_settings({"base": base})
    if host_problems(selection.gpus):  # no cell serves them, and that is an answer, not a slip
        selection = Selection(versions=selection.versions, gpus=selection.gpus)
    added = list(map(pip_requirement, pip))
    cells = [
        with_packages_judged(cell, added)
        for cell in cells_to_check(selection, settings.base, settings.real_os, driver, added)
    ]
    if as_json:
        print_json(report.verdict(cells))
    else:
        for cell in cells:
            _print_verdict(cell, in_full=len(cells) == 1)
    if any(cell.problems for cell in cells):
        sys.exit(Refused.exit_status)


def _print_verdict(cell: CheckedCell, in_full: bool) -> None:
    word = "refused" if cell.problems else "unknown" if cell.unknown else "ok"
    lines = [
        f"{word:8}{report.title(cell)}",
        *report.reasons(cell),
        *(f"  ? {text}" for text in cell.unknown),
    ]
    if in_full and not cell.problems:
        lines += [f"  {name}: {value}" for name, value in report.details(cell).items()]
        lines += [f"  note: {note}" for note in cell.notes]
    click.echo("\n".join(lines))


@click.command
@gpu_option
@driver_option
@base_option
@matrix_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def pick_command(
    gpus: tuple[str, ...], driver: str | None, base: str | None, matrix: Path | None, as_json: bool
) -> None:
    """Print the newest matrix entry that these machines can run, and the matrix's cells that they can.

    Example: imagebuilder pick --gpu v100 --gpu h100 --driver 535.104
    """
    if not gpus and not driver:
        raise BadInput(
            "pick needs to know the machines", "Give --gpu, --driver or both: --gpu h100 --driver 535.104."
        )
    gpus, site = gpu_types(gpus), load_settings({"base": base})
    picked = pick(gpus, driver, site.base, site.real_os)
    cells = select_cells(Selection(matrix), every=True, base=site.base, real_os=site.real_os, driver=driver)
    ready = [cell.id for cell in cells if runs_on_machines(cell, gpus)]
    entry = report.as_entry(picked.versions)
    if as_json:
        described = report.as_json(picked)
        del described["id"], described["stack"]
        print_json({**described, "entry": entry, "unknown": picked.unknown, "cells": ready})
        return
    click.echo(entry)
    remarks = [*(f"unknown: {text}" for text in picked.unknown), *(f"note: {text}" for text in picked.notes)]
    if ready:
        remarks += ["Cells of the matrix that run there too:", *(f"  {cell}" for cell in ready)]
    for remark in remarks:
        say(remark)
