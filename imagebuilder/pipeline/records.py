"""A build's record: the base and OS packages that it really got, and how its checks ended."""

import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Image
from imagebuilder.errors import require_known_format
from imagebuilder.files import write_atomically
from imagebuilder.inimage.checks.result import CheckResult
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.paths import state_folder

FORMAT = 1


def record_path(image: Image) -> Path:
    return state_folder() / "records" / f"{image.id.partition(':')[2]}.json"


def save_record(
    engine: Engine, name: str, image: Image, manifest: Manifest, checks: list[CheckResult]
) -> None:
    apt = engine.output("run", "--rm", "--network=none", "--entrypoint=dpkg-query", image.id, "--show")
    record = {
        "format": FORMAT,
        "id": manifest.id,
        "image": name,
        "image_id": image.id,
        "tested": datetime.now(UTC).isoformat(timespec="seconds"),
        "base": {"image": manifest.base_image, "digest": manifest.base_digest, "os": manifest.os},
        "checks": [asdict(check) for check in checks],
        "apt": dict(line.split("\t") for line in apt.splitlines() if "\t" in line),
    }
    write_atomically(record_path(image), json.dumps(record, indent=1) + "\n")


def passed_before(image: Image) -> list[CheckResult]:
    """This very image's last results, unless one failed. The checks' code is among an image's inputs."""
    path = record_path(image)
    if not path.exists():
        return []
    record = json.loads(path.read_bytes())
    require_known_format(path, record["format"], FORMAT)
    checks = [CheckResult(**check) for check in record["checks"]]
    return [] if any(check.status == "failed" for check in checks) else checks
