"""The packages that an image really holds, which include its base's and those of a stack's own steps."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from imagebuilder.engine.client import OWNER_LABEL, Engine

# Python packages under /usr/lib belong to apt. Vendored copies and the conda cache are left out.
PROBE = r"""
set -e
. /etc/os-release
printf 'os\t%s\t%s\n' "$ID" "$VERSION_ID"
dpkg-query --show --showformat='apt\t${db:Status-Status}\t${Package}\t${Version}\t${Architecture}\t'\
'${source:Package}\t${source:Version}\n'
find /opt /usr/local -path '/opt/*/pkgs' -prune -o -path '*/conda-meta/*-*-*.json' -printf 'conda\t%p\n' \
  -o -type f -regextype posix-extended \
  -regex '.*/(site|dist)-packages/[^/]+\.(dist-info/(METADATA|ORIGIN)|egg-info(/PKG-INFO)?)' \
  -exec grep -aHE --max-count=2 '^(Name|Version|Origin):' {} +
"""


@dataclass(frozen=True, order=True)
class Package:
    kind: str  # apt, conda or pip
    name: str
    version: str
    location: str = ""  # a conda prefix or a site-packages folder
    build: str = ""  # conda's build string, or apt's architecture
    source: tuple[str, ...] = ()  # apt's source package and its version, which advisories name
    origin: str = ""  # of a Python package from no index: git:COMMIT, sha256:HASH or folder


@dataclass(frozen=True)
class Inventory:
    os: str  # "ubuntu"
    os_version: str
    packages: tuple[Package, ...]


def read_inventory(engine: Engine, image: str) -> Inventory:
    flags = ["--rm", "--network=none", "--user=0", f"--label={OWNER_LABEL}", "--entrypoint=sh"]
    return parse_inventory(engine.output("run", *flags, "--", image, "-c", PROBE))


def parse_inventory(text: str) -> Inventory:
    os, os_version, packages = "", "", set()
    metadata: dict[str, dict[str, str]] = defaultdict(dict)
    for line in text.splitlines():
        match line.split("\t"):
            case ["os", name, version]:
                os, os_version = name, version
            case ["apt", status, name, version, architecture, *source]:
                if status not in ("config-files", "not-installed"):
                    packages.add(Package("apt", name, version, "", architecture, tuple(source)))
            case ["conda", record]:
                path = PurePosixPath(record)
                name, version, build = path.stem.rsplit("-", 2)
                packages.add(Package("conda", name, version, str(path.parent.parent), build))
            case _ if field := re.fullmatch(r"(/.*-info)[/A-Z-]*:(Name|Version|Origin):\s*(\S+)\s*", line):
                metadata[field[1]][field[2]] = field[3]
    packages |= {
        Package(
            "pip",
            canonicalize_name(fields["Name"]),
            fields["Version"],
            folder.rpartition("/")[0],
            origin=fields.get("Origin", ""),
        )
        for folder, fields in metadata.items()
        if fields.keys() >= {"Name", "Version"}
    }
    return Inventory(os, os_version, tuple(sorted(packages)))
