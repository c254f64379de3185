"""The commands that make images."""

import os
import re
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from imagebuilder.cli.options import FILE, cache_options, json_option, site_options
from imagebuilder.cli.output import print_checks, print_json, say
from imagebuilder.cli.selection import selection_options
from imagebuilder.errors import BadInput, Failure
lazy from imagebuilder.cli.progress import BuildProgress
lazy from imagebuilder.inimage.checks.result import CheckResult, as_document, count
lazy from imagebuilder.pipeline.actions import MOST_JOBS, job_summary
lazy from imagebuilder.pipeline.batch import build_cells, compile_cell, require_buildable
lazy from imagebuilder.pipeline.build import Built
lazy from imagebuilder.pipeline.cells import Selection, require_possible, select_cells
lazy from imagebuilder.pipeline.prepare import Options
lazy from imagebuilder.pipeline.publish import open_publisher
lazy from imagebuilder.site.settings import load_settings
lazy from imagebuilder.spec.wording import quoted
lazy from imagebuilder.verify.junit import junit_xml, prepare_junit_file


@click.command
@selection_options
@site_options
@click.option("--locked", is_flag=True, help="Fail if the lock is missing or stale.")
@click.option("--pull", is_flag=True, help="Pull the base even if the engine has it.")
@cache_options
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="How many cells to build at once.")
@click.option("--debug", is_flag=True, help="If a step fails, open a shell just before it.")
@click.option("--no-test", is_flag=True, help="Leave out the smoke tests.")
@click.option("--require", type=click.Choice(["gpu"]), help="Fail the checks that would be skipped.")
@json_option
@click.option("--junit", type=FILE, help="Also write JUnit XML here.")
@click.option("--force", is_flag=True, help="Let --junit replace a file that is not a report.")
def build_command(
    selection: Selection,
    site_flags: dict[str, Any],
    jobs: int | None,
    no_test: bool,
    require: str | None,
    as_json: bool,
    junit: Path | None,
    force: bool,
    **for_build: Any,
) -> None:
    """Check a cell, lock it if needed, build its image and smoke-test it.

    Example: imagebuilder build --stack llm-train
    """
    if no_test and (require or junit):
        raise click.UsageError("--require and --junit need the smoke tests; leave out --no-test.")
    debug = for_build["debug"]
    if debug and not (sys.stdin.isatty() and sys.stderr.isatty()):
        fix = "Run it in one, or leave out --debug: the error names the step and shows its output."
        raise BadInput("--debug opens a shell, which needs a terminal on stdin and stderr.", fix)
    settings = load_settings(site_flags)
    cells = select_cells(selection, every=False, base=settings.base, real_os=settings.real_os)
    if debug and len(cells) > 1:
        raise BadInput(f"--debug takes one cell, not {len(cells)}.", "Choose it with --stack and versions.")
    options = Options(test=not no_test, require_gpu=bool(require), **for_build)
    if len(cells) == 1:
        require_buildable(cells[0], settings, options, say)
    elif all(cell.problems for cell in cells):
        require_possible(cells)
    if junit:
        prepare_junit_file(junit, force)

    images: list[dict[str, Any]] = []
    results, status = {}, 0
    with BuildProgress(redraws=not debug) as progress:
        for cell, built in build_cells(cells, settings, options, progress.for_cells(cells), jobs):
            if isinstance(built, Failure):
                progress.say(f"error: {cell.id}: {built}" if len(cells) > 1 else f"error: {built}")
                images.append({"id": cell.id, "image": None, "error": built.message, "checks": []})
                results[cell.id] = [CheckResult("build", "failed", built.message)]
                status = max(status, built.exit_status)
                continue
            images.append(
                {"id": cell.id, "image": built.name, "size": built.size, **as_document(built.checks)}
            )
            results[built.name] = built.checks
            status = max(status, min(1, count(built.checks, "failed")))
            if not as_json:
                _print_result(built)
    if as_json:
        print_json({"images": images})
    if junit:
        junit.write_text(junit_xml(results), encoding="utf-8")
    sys.exit(status)


def _print_result(built: Built) -> None:
    note = " (not tested)"
    if built.checks:
        print_checks(built.checks)
        note = " (FAILED its smoke tests)" if count(built.checks, "failed") else ""
    click.echo(f"\nImage: {built.name}{note}")
    click.echo(f"Size:  {built.size / 1e9:.1f} GB {'compressed' if built.compressed else 'unpacked'}")
    click.echo(f"Run:   imagebuilder run {built.name}")


def _shard(ctx: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]) <= MOST_JOBS:
        raise BadInput(
            f"--shard {quoted(text)} names no shard.",
            f"Write K/N, with K from 1 to N and N up to {MOST_JOBS}: 2/8 is the second of eight.",
        )
    return int(parts[1]), int(parts[2])


@click.command
@selection_options
@site_options
@click.option(
    "--shard", default="1/1", metavar="K/N", callback=_shard, help="Only the Kth of N equal shares."
)
@click.option("--locked", is_flag=True, help="Fail if the lock is missing or stale.")
@click.option("--pull", is_flag=True, help="Pull the base even if the engine has it.")
@cache_options
@json_option
def compile_command(
    selection: Selection, site_flags: dict[str, Any], shard: tuple[int, int], as_json: bool, **for_build: Any
) -> None:
    """Compile a cell's ops and extensions into a cache, from which `build --cache-from` only links them.

    Each object is stored as it finishes. Run the shards on as many machines, all with the same lock.

    Example: imagebuilder compile --stack deepspeed-full --shard 2/4 --cache-to ghcr.io/acme/ml
    """
    if not for_build["cache_to"]:
        raise click.UsageError("Give --cache-to: the repository or ./folder that is to hold the objects.")
    settings = load_settings(site_flags)
    cells = select_cells(selection, every=False, base=settings.base, real_os=settings.real_os)
    total = {"compiled": 0, "reused": 0}
    with BuildProgress() as progress:
        progress_of = progress.for_cells(cells)
        for cell in cells:
            counts = compile_cell(cell, settings, Options(**for_build), progress_of(cell), shard)
            total = {name: total[name] + each for name, each in asdict(counts).items()}
    if as_json:
        print_json(total)
    else:
        click.echo(f"Objects: {total['compiled']} compiled, {total['reused']} reused")


@click.command
@selection_options
@site_options
@click.option("--to", required=True, metavar="REPO", help="One repository for all stacks: ghcr.io/acme/ml.")
@click.option(
    "--key",
    metavar="FILE",
    help="A cosign key, env://VARIABLE or KMS URI. Default: keyless in GitHub Actions, else unsigned.",
)
@click.option("--locked", is_flag=True, help="Fail a cell whose lock is missing or stale.")
@click.option(
    "--pull", is_flag=True, help="Take a stack's base_image from its registry, not from the engine."
)
@cache_options
@json_option
def publish_command(
    selection: Selection,
    site_flags: dict[str, Any],
    to: str,
    key: str | None,
    as_json: bool,
    **for_build: Any,
) -> None:
    """Lock, build, test, sign and tag each cell that the repository does not have yet.

    A cell that fails does not stop the others, and fails the run at the end.

    Example: imagebuilder publish --all --to ghcr.io/acme/ml --key cosign.key
    """
    settings = load_settings(site_flags)
    cells = select_cells(selection, every=False, base=settings.base, real_os=settings.real_os)
    publisher = open_publisher(to, key, selection, settings, Options(**for_build), say)
    outcomes = []
    for cell in cells:
        with BuildProgress() as progress:
            outcome = publisher.publish(cell, progress)
        outcomes.append(outcome)
        if outcome.failure:
            say(f"error: {cell.id}: {outcome.failure}")
        if not as_json:
            click.echo("\n  ".join([f"{outcome.action:<9} {cell.id}", *outcome.tags]))
    if as_json:
        print_json({"images": [outcome.as_document() for outcome in outcomes]})
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(summary).open("a", encoding="utf-8") as file:
            file.write(job_summary(outcomes))
    sys.exit(max((outcome.failure.exit_status for outcome in outcomes if outcome.failure), default=0))
