"""Bind mounts, from what a user types to what the engine reads."""

import csv
import io
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.inimage.entrypoint.settings import KEYS
from imagebuilder.inimage.entrypoint.settings import WORKSPACE as WORKSPACE

# The last ":/" divides, so a source may have colons in its name.
MOUNT = re.compile(r"(?P<source>.+):(?P<target>/[^:]*)(?::(?P<mode>ro|rw))?", re.DOTALL)


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False

    @property
    def flag(self) -> str:
        """Unlike --volume, --mount never creates its source. The engine reads it as a CSV record."""
        fields = ["type=bind", f"source={self.source.absolute()}", f"target={self.target}"]
        record = io.StringIO()
        csv.writer(record).writerow([*fields, "readonly"] if self.read_only else fields)
        return "--mount=" + record.getvalue().removesuffix("\r\n")


def parse_mount(text: str, *, here: bool = True) -> Mount:
    """Unless it is `here`, the source is on other machines and cannot be looked for."""
    parts = MOUNT.fullmatch(text)
    if not parts or not posixpath.normpath(parts["target"]).strip("/"):
        raise BadInput(
            f"--mount {text} is not SRC:DST or SRC:DST:ro.",
            "DST is an absolute path below /, as in --mount ./data:/data.",
        )
    source = Path(os.path.expanduser(parts["source"]))  # noqa: PTH111 (pathlib's raises for ~unknown)
    if here and not os.access(source, os.F_OK):
        raise BadInput(f"--mount {text}: cannot find {source}.", "Create it, or correct the path.")
    return Mount(source, posixpath.normpath(parts["target"]), parts["mode"] == "ro")


def with_workspace_and_keys(
    mounts: Sequence[Mount], keys: Path | None, place: str = WORKSPACE
) -> list[Mount]:
    is_replaced = any(mount.target == place for mount in mounts)
    workspace = [] if is_replaced else [Mount(Path.cwd(), place)]
    return [*workspace, *mounts, *([Mount(keys, str(KEYS), read_only=True)] if keys else [])]


def require_distinct_targets(mounts: Sequence[Mount]) -> None:
    targets = [mount.target for mount in mounts]
    if repeated := [target for target in targets if targets.count(target) > 1]:
        raise BadInput(f"Two mounts end at {repeated[0]}.", "Give each a place of its own.")
