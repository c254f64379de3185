"""The `imagebuilder` command. Each subcommand is imported only when it runs, which keeps start-up short."""

import signal
import sys
from importlib import import_module

import click
lazy from click.shell_completion import CompletionItem

from imagebuilder.cli.output import say
from imagebuilder.credentials import without_secrets
from imagebuilder.errors import Failure, machine_failure
from imagebuilder.pipeline.broken_stacks import going_past_broken_stacks

# With the module of this package that defines NAME_command, and a summary.
COMMANDS = {
    "setup": ("machine", "Look at this machine and save its site settings."),
    "init": ("init", "Start a matrix and a stack, from your repository."),
    "list": ("matrix", "List the cells of the matrix."),
    "check": ("matrix", "Say whether the matrix, or one combination, can work."),
    "pick": ("matrix", "Print the newest cell for given GPUs and driver."),
    "lock": ("build_inputs", "Pin every wheel and conda package."),
    "render": ("build_inputs", "Write a Dockerfile and context for plain `docker build`."),
    "compile": ("building", "Compile a cell's ops and extensions, or a share of them, into a cache."),
    "build": ("building", "Build an image and smoke-test it."),
    "test": ("test", "Smoke-test an image."),
    "publish": ("building", "Build, test, sign and tag images in a registry."),
    "promote": ("published", "Move the stable tags to a proven image, or roll them back."),
    "diff": ("published", "Show what changes between two published images."),
    "prune": ("published", "Remove old nightlies from a registry."),
    "attachments": ("published", "Save a published image's lock, SBOM and test records."),
    "catalog": ("published", "Write a static site and a JSON index of published images."),
    "run": ("run", "Start an image with the right flags for this node."),
    "keygen": ("keygen", "Make a cluster's SSH key folder."),
    "export": ("cluster", "Write an image as a file for Apptainer or enroot."),
    "job": ("cluster", "Write a training job for Slurm or Kubernetes."),
    "doctor": ("diagnosis", "Say whether this node or cluster is ready to train."),
    "explain": ("diagnosis", "Name the first cause of a failure in a training log."),
    "clean": ("machine", "Remove the images, caches and leftovers that imagebuilder made."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = import_module(f"imagebuilder.cli.{COMMANDS[cmd_name][0]}") if cmd_name in COMMANDS else None
        return getattr(module, f"{cmd_name}_command", None)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            with going_past_broken_stacks(say):
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.ClickException as error:
            error.message = without_secrets(error.message)  # type: ignore[misc]
            raise
        except (Failure, OSError) as error:
            failure = machine_failure(error) if isinstance(error, OSError) else error
            say(f"error: {failure}")
            sys.exit(failure.exit_status)
        except KeyboardInterrupt as interrupt:
            say("\nInterrupted. Run the command again to go on; finished work is kept.")
            sys.exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [CompletionItem(name, help=summary) for name, (_, summary) in COMMANDS.items()]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [item for item in names if item.value.startswith(incomplete)] + options


def _interrupt(number: int, _: object) -> None:
    raise KeyboardInterrupt(number)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="imagebuilder")
def main() -> None:
    """Build and test container images for ML training.

    Example: imagebuilder build --stack llm-train
    """
    signal.signal(signal.SIGTERM, _interrupt)
