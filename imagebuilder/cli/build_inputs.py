"""The commands that write what a build starts from."""

import sys
from pathlib import Path
from typing import Any
lazy import shlex
lazy from dataclasses import asdict

import click

from imagebuilder.cli.options import FOLDER, json_option, site_options
from imagebuilder.cli.output import print_json, say
from imagebuilder.cli.selection import selection_options
from imagebuilder.errors import Refused
lazy from imagebuilder.cli.lock_progress import LockProgress
lazy from imagebuilder.lock.changes import changes
lazy from imagebuilder.lock.shared import sharing
lazy from imagebuilder.lock.verdict import require_compilable
lazy from imagebuilder.pipeline.cells import Selection, cells_to_lock, require_possible, select_cells
lazy from imagebuilder.pipeline.locking import Locked, ensure_lock, packages_to_upgrade
lazy from imagebuilder.pipeline.rendering import render_cells
lazy from imagebuilder.pipeline.resolving_entry import require_resolvable
lazy from imagebuilder.site.mirrors import Site
lazy from imagebuilder.site.settings import load_settings


@click.command
@selection_options
@site_options
@click.option("--upgrade", is_flag=True, help="Raise the pins to the newest releases over three days old.")
@click.option(
    "--upgrade-package", "packages", metavar="NAME", multiple=True, help="Raise only this pin. Repeatable."
)
@click.option("--locked", is_flag=True, help="Write nothing; fail if a lock is missing or stale.")
@click.option("--out", type=FOLDER, help="Keep the locks in this folder.")
@json_option
def lock_command(
    selection: Selection,
    site_flags: dict[str, Any],
    upgrade: bool,
    packages: tuple[str, ...],
    locked: bool,
    out: Path | None,
    as_json: bool,
) -> None:
    """Pin every wheel and conda package of each cell, with its hash. Existing pins are kept.

    Example: imagebuilder lock --stack my-team --upgrade
    """
    if locked and (upgrade or packages):
        raise click.UsageError(
            f"--upgrade{'' if upgrade else '-package'} and --locked contradict each other."
        )
    site = Site(load_settings(site_flags))
    cells = cells_to_lock(selection)
    names = packages_to_upgrade(packages, cells, out)
    locks: list[dict[str, Any]] = []
    with sharing():
        for number, cell in enumerate(cells, 1):
            try:
                with LockProgress(number, len(cells)) as progress:
                    if cell.problems and not locked:
                        require_resolvable(cell, site, progress.step)
                    require_possible([cell])
                    result = ensure_lock(
                        cell,
                        site,
                        progress.say,
                        step=progress.step,
                        locked=locked,
                        upgrade=upgrade,
                        upgrade_packages=names,
                        folder=out,
                    )
                require_compilable(cell, result.lock)
            except Refused as failure:
                is_clear = len(cells) == 1 or failure.message.startswith(cell.id)
                say(f"error: {failure}" if is_clear else f"error: {cell.id}: {failure}")
                locks.append({"id": cell.id, "path": None, "written": False, "error": failure.message})
                continue
            locks.append({"id": cell.id, **_reported(result, as_json)})
    if as_json:
        print_json({"locks": locks})
    if any("error" in lock for lock in locks):
        sys.exit(Refused.exit_status)


def _reported(result: Locked, as_json: bool) -> dict[str, Any]:
    changed = changes(result.previous, result.lock) if result.previous else []
    for change in changed:
        say(f"  {change}")
    if not as_json:
        click.echo(f"{'written' if result.written else 'current'}  {result.path}")
    return {"path": str(result.path), "written": result.written, "changes": list(map(asdict, changed))}


@click.command
@selection_options
@site_options
@click.option("--out", required=True, type=FOLDER, help="The folder to write.")
@click.option("--locked", is_flag=True, help="Fail if the lock is missing or stale.")
@click.option("--force", is_flag=True, help="Replace what earlier renders wrote there. Other files stay.")
def render_command(
    selection: Selection, site_flags: dict[str, Any], out: Path, locked: bool, force: bool
) -> None:
    """Write a Dockerfile and its context, and print the `docker build` command for them.

    Example: imagebuilder render --stack llm-train --out llm-train
    """
    settings = load_settings(site_flags)
    cells = select_cells(selection, every=False, base=settings.base, real_os=settings.real_os)
    for command in render_cells(cells, Site(settings), out, say, locked=locked, force=force):
        click.echo(shlex.join(command))
    require_possible(cells)
