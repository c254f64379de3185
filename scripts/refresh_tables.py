"""Brings the compatibility tables up to date from PyPI, conda-forge and Docker Hub.

    python scripts/refresh_tables.py [pypi] [packages] [conda-forge] [docker-hub]

It adds rows and settles unverified values. It removes nothing and keeps every verified value; where
upstream disagrees with one, or a new release needs facts that only a person can find, it says so.
Only packages.csv, which holds nothing but what PyPI's files say, is written anew.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import rattler
import requests
from pip._internal.models.index import PyPI
from rattler.exceptions import FetchRepoDataError, GatewayError

from imagebuilder.compat.facts import TABLES
from scripts.refresh.bound_packages import from_wheels
from scripts.refresh.cuda import from_conda_forge, from_docker_hub
from scripts.refresh.table import Table
from scripts.refresh.torch_and_deepspeed import from_pypi

UPSTREAMS: dict[str, tuple[Callable[[Path, str], list[Table]], str]] = {
    "pypi": (from_pypi, PyPI.simple_url),
    "packages": (from_wheels, PyPI.simple_url),
    "conda-forge": (from_conda_forge, str(rattler.Channel("conda-forge").base_url)),
    "docker-hub": (from_docker_hub, "https://registry-1.docker.io"),
}


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("upstreams", nargs="*", metavar="UPSTREAM", help="default: all")
    parser.add_argument("--tables", type=Path, default=TABLES, metavar="FOLDER")
    for name, (_, url) in UPSTREAMS.items():
        parser.add_argument(f"--{name}-url", dest=name, default=url, metavar="URL")
    options = parser.parse_args(arguments)
    if strange := set(options.upstreams) - UPSTREAMS.keys():
        parser.error(f"no upstream is called {strange.pop()}; choose from {', '.join(UPSTREAMS)}")
    status = 0
    for name in options.upstreams or UPSTREAMS:
        try:
            tables = UPSTREAMS[name][0](options.tables, getattr(options, name).rstrip("/"))
        except (requests.RequestException, GatewayError, FetchRepoDataError) as error:
            problem = f"{name} could not be read, so none of its changes were saved: {error}"
            print(f"error: {problem}", file=sys.stderr)
            status = 3
            continue
        for table in tables:
            table.save()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
