"""The options that several commands share, and the flags for site settings."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from imagebuilder.errors import BadInput

type Callback = Callable[..., None]

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
PORT = click.IntRange(1, 65535)
BASE = click.Choice(["nvidia", "slim"])  # spelt out, or `explain` would wait for spec/ to be imported
FLAGS: dict[str, dict[str, Any]] = {
    "engine": {"type": click.Choice(["docker", "podman"]), "help": "Default: the one that is installed."},
    "base": {"type": BASE, "help": "nvidia/cuda devel, or a plain OS plus nvcc."},
    "builder": {
        "metavar": "NAME",
        "multiple": True,
        "help": "Build on this remote or Kubernetes buildx builder. Repeat it to share out the compiling.",
    },
    "build_network": {"type": click.Choice(["default", "host"]), "help": "The network of build steps."},
    "compression": {"type": click.Choice(["zstd", "gzip"]), "help": "How new layers are compressed."},
    "ca_bundle": {"metavar": "FILE", "help": "Every CA that package downloads should trust."},
    "http_proxy": {"metavar": "URL", "help": "Proxy for HTTP downloads."},
    "https_proxy": {"metavar": "URL", "help": "Proxy for HTTPS downloads."},
    "no_proxy": {"metavar": "HOSTS", "help": "Hosts to reach without the proxy."},
    "registry_mirror": {"metavar": "HOST[:PORT][/PATH]", "help": "In place of Docker Hub."},
    "gaudi_mirror": {"metavar": "HOST[:PORT][/PATH]", "help": "In place of Intel's Gaudi registry."},
    "pip_index": {"metavar": "URL", "help": "In place of PyPI."},
    "pytorch_index": {"metavar": "URL", "help": "In place of PyTorch's index, without the /cu126."},
    "conda_mirror": {"metavar": "URL", "help": "In place of the conda-forge channel."},
    "apt_mirror": {"metavar": "URL", "help": "Serves URL/debian, URL/debian-security or URL/ubuntu."},
    "github_mirror": {"metavar": "URL", "help": "Serves github.com's repositories and files."},
}
INDEX = {"multiple": True, "metavar": "ALIAS=URL", "help": "The URL of an alias in a stack's pip_sources."}
MIRROR = {"multiple": True, "metavar": "HOST=URL", "help": "Serves that host's repositories and files."}
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
engine_option = click.option("--engine", "engine_name", **FLAGS["engine"])


def site_options(command: Callback, *, shown: bool = False) -> Callback:
    """Hands the command one `site_flags` argument. Only `setup` lists them all in its help."""

    @functools.wraps(command)
    def with_flags(index: tuple[str, ...], source_mirror: tuple[str, ...], **arguments: Any) -> None:
        flags = {name: arguments.pop(name) for name in FLAGS}
        flags["builder"] = ",".join(flags["builder"]) if flags["builder"] else None
        if flags["ca_bundle"]:
            flags["ca_bundle"] = str(Path(flags["ca_bundle"]).absolute())
        if not all("=" in each.partition("://")[0] or each.endswith("=") for each in index):
            raise BadInput(
                "--index is not written as ALIAS=URL.", "Example: --index corp=https://host/simple"
            )
        flags["indexes"] = dict(each.split("=", 1) for each in index) or None
        flags["source_mirrors"] = dict(each.partition("=")[::2] for each in source_mirror) or None
        command(site_flags=flags, **arguments)

    for name, option in reversed((FLAGS | {"index": INDEX, "source_mirror": MIRROR}).items()):
        hidden = not shown and name not in ("engine", "base", "builder")
        click.option("--" + name.replace("_", "-"), hidden=hidden, **option)(with_flags)
    return with_flags


def cache_options(command: Callback) -> Callback:
    source = click.option(
        "--cache-from",
        multiple=True,
        metavar="PLACE",
        help="Reuse layers and compiled ops from this repository or ./folder. Repeatable.",
    )
    destination = click.option("--cache-to", metavar="PLACE", help="Leave them there for later builds.")
    return source(destination(command))
