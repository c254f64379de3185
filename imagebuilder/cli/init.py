"""The command that starts a matrix and a stack, from an example or from a repository."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
lazy import shlex

import click

from imagebuilder.cli.options import FOLDER, PATH, json_option, site_options
from imagebuilder.cli.output import print_json, say
from imagebuilder.cli.selection import driver_option, gpu_option
lazy from imagebuilder.cli.lock_progress import LockProgress
lazy from imagebuilder.compat import report
lazy from imagebuilder.pipeline.adopting import Adopter, Adoption
lazy from imagebuilder.site.mirrors import Site
lazy from imagebuilder.site.settings import load_settings
lazy from imagebuilder.spec.cell import combination
lazy from imagebuilder.spec.repository import read_repository
lazy from imagebuilder.spec.starter import STACK, write_starter
lazy from imagebuilder.spec.wording import shown

MOST_NAMED = 12


@click.command
@click.argument("folder", metavar="[DIR]", required=False, type=FOLDER)
@click.option(
    "--from",
    "sources",
    multiple=True,
    type=PATH,
    metavar="DIR|FILE",
    help="A repository, or a dependency file. Repeatable.",
)
@gpu_option
@driver_option
@click.option("--name", metavar="NAME", help="Of the stack. Default: the repository's folder.")
@click.option(
    "--extra", "extras", multiple=True, metavar="NAME", help="In place of the training extras. Repeatable."
)
@click.option("--no-extras", is_flag=True, help="Leave out the training extras too.")
@click.option("--group", "groups", multiple=True, metavar="NAME", help="A dependency group. Repeatable.")
@click.option(
    "--override", "overrides", multiple=True, metavar="REQUIREMENT", help="Replace a pin. Repeatable."
)
@click.option("--python", metavar="VALUE", help="Take this Python, and choose the rest.")
@click.option("--torch", metavar="VALUE", help="Take this torch release.")
@click.option("--cuda", metavar="VALUE", help="Take this CUDA toolkit.")
@site_options
@click.option("--force", is_flag=True, help="Overwrite files that are already there.")
@click.option(
    "--workflows",
    metavar="SOURCE",
    help="Add GitHub workflows that install imagebuilder from SOURCE: git+https://HOST/PATH@COMMIT, "
    "an archive's URL, or a wheel within DIR.",
)
@json_option
def init_command(
    folder: Path | None,
    sources: tuple[Path, ...],
    force: bool,
    workflows: str | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Start your own matrix and stack in DIR (default: the current folder).

    With --from, they refer to that repository's files, at the newest versions that lock and that the GPUs
    (default: A100, H100 and B200) and the driver can run. Otherwise the stack is an example that extends
    llm-train. With --workflows, a matrix or stacks that DIR already has are kept.

    Example: imagebuilder init --from . --gpu h100 --driver 570
    """
    if sources and workflows is not None:
        raise click.UsageError("Run init with --from first, and then again with --workflows.")
    if sources:
        _report(_adopt(folder, sources, force, **choices), as_json)
        return
    if any(value for name, value in choices.items() if name != "site_flags"):
        raise click.UsageError("The options that choose versions and packages need --from.")
    folder = folder or Path()
    written = list(map(str, write_starter(folder, force=force, workflows=workflows)))
    if as_json:
        print_json({"written": written})
    else:
        click.echo("\n".join(written))
    if workflows:
        say("Commit these, and set the repository's Pages source to GitHub Actions.")
        return
    enter = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
    say(f"Edit the stack, then: {enter}imagebuilder build --stack {STACK}")


def _adopt(
    folder: Path | None,
    sources: tuple[Path, ...],
    force: bool,
    *,
    driver: str | None,
    name: str | None,
    extras: tuple[str, ...],
    no_extras: bool,
    groups: tuple[str, ...],
    overrides: tuple[str, ...],
    site_flags: dict[str, Any],
    **versions: Any,
) -> Adoption:
    if extras and no_extras:
        raise click.UsageError("--extra and --no-extras contradict each other.")
    repository, site = read_repository(sources), Site(load_settings(site_flags))
    chosen = extras if extras or no_extras else None
    with LockProgress(1, 1) as progress:
        adopter = Adopter(site, combination(**versions), driver, chosen, groups, overrides, progress.step)
        return adopter.adopt(repository, folder, name, force)


def _report(adoption: Adoption, as_json: bool) -> None:
    repository, cell = adoption.repository, adoption.cell
    elsewhere = adoption.matrix.parent.resolve() != Path.cwd()
    command = [
        "imagebuilder",
        "build",
        *[f"--matrix={adoption.matrix}"] * elsewhere,
        "--stack",
        cell.stack.name,
    ]
    written = list(map(str, adoption.written))
    if as_json:
        print_json(
            {
                "written": written,
                "cell": report.as_json(cell),
                "reasons": adoption.reasons,
                "read": list(map(shown, repository.all_files)),
                "extras": repository.extras,
                "extras_left_out": repository.left_out,
                "notes": adoption.notes,
                "next": command,
            }
        )
        return
    for line in _account(adoption):
        say(line)
    click.echo("\n".join(written))
    say(f"Next: {shlex.join(command)}")


def _account(adoption: Adoption) -> Iterator[str]:
    repository = adoption.repository
    if files := repository.all_files:
        yield f"Requirements from: {_some(list(map(shown, files)))}"
    if repository.passed_over:
        yield f"Passed over: {_some(list(map(shown, repository.passed_over)))} (--from FILE adds one)"
    if repository.root:
        yield f"The code is {'installed as an editable package' if repository.is_package else 'copied'}."
    if repository.extras:
        yield f"Extras taken: {_some(repository.extras)}"
    if repository.left_out:
        yield f"Extras left out: {_some(repository.left_out)} (choose with --extra NAME)"
    yield from (f"  {what}: {why}" for what, why in adoption.reasons.items())
    yield from (f"note: {note}" for note in adoption.notes)


def _some(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more} more" * (more > 0)
