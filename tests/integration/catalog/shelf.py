"""Fills a registry with made-up images of built-in cells. Versions come from the locks, and so do the sizes
that the manifests claim; the blobs themselves are a few bytes."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from imagebuilder.release.inventory import Inventory, Package
from imagebuilder.release.sbom import sbom_text
from imagebuilder.render.layers import plan_wheel_layers
from tests import made_up
from tests.cells import built_in_cells, lock_of

MONDAY = datetime(2027, 1, 4, 3, 10, tzinfo=UTC)
NIGHT = timedelta(days=1)
MB = 10**6


class Inflating:
    """A repository in which the blob b"1200 name" claims 1200 bytes."""

    def __init__(self, repository):
        self.repository = repository

    def __getattr__(self, name):
        return getattr(self.repository, name)

    def put_blob(self, data, media_type):
        stored = self.repository.put_blob(data, media_type)
        size, space, _ = data.partition(b" ")
        return replace(stored, size=int(size)) if space and size.isdigit() else stored


def cell_named(start, base="nvidia"):
    return next(cell for cell in built_in_cells(base) if cell.id.startswith(start))


def publish(repository, cell, at, *, wheels=None, openssl="3.0.13-0ubuntu3.5", labels=None, **fields):
    """`wheels` maps a name to another version, or to None to leave it out."""
    locked, wheels = lock_of(cell).packages, wheels or {}
    pins = [replace(pin, version=wheels.get(pin.name, pin.version)) for pin in locked.wheels]
    pins = [pin for pin in pins if pin.version]
    planned = [] if cell.versions.gaudi else plan_wheel_layers(pins)
    stages = {
        **{layer.stage: _blob(layer.pins) for layer in planned if layer.heavy},
        "conda": _blob(locked.conda),
        **({"toolkit": _blob(locked.toolkit)} if cell.base == "slim" else {}),
        "python": _blob(locked.python),
        **({"built-deepspeed": f"{14 * MB} {cell.id}"} if cell.versions.deepspeed else {}),
        **{layer.stage: _blob(layer.pins) for layer in planned if not layer.heavy},
        "os": f"{61 * MB} {openssl}",
        "configuration": "9000 configuration",
    }
    base = f"{(29 if cell.base == 'slim' else 4300) * MB} {cell.derived.vendor_image}"
    packages = (
        *(Package("pip", pin.name, pin.version, "/opt/env/lib/python3/site-packages") for pin in pins),
        *(Package("conda", pin.name, pin.version, "/opt/env", pin.conda_build) for pin in locked.python),
        Package("apt", "openssl", openssl, "", "amd64"),
    )
    labels_for = made_up.labels_for
    with patch.object(made_up, "labels_for", lambda *given: labels_for(*given) | (labels or {})):
        return made_up.publish(
            Inflating(repository),
            cell,
            at=at,
            layers={stage: text.encode() for stage, text in ({"base": base} | stages).items()},
            sbom=sbom_text(Inventory("ubuntu", "24.04", packages), cell.id),
            default=cell is cell_named(cell.stack.name, cell.base),
            **fields,
        )


def fill(repository):
    """llm-train's default cell has a stable image with a waiver, and a later nightly that failed on H100."""
    train = cell_named("llm-train")
    publish(repository, train, MONDAY - 3 * NIGHT, openssl="3.0.13-0ubuntu3.4")
    stable = publish(repository, train, MONDAY - 2 * NIGHT)
    for gpu in ("8.0", "9.0"):
        made_up.record(repository, stable, gpu, cards=8, at=MONDAY - 1.9 * NIGHT)
    images = {"stable": made_up.promote(repository, stable, waived=("10.0",), at=MONDAY - 1.8 * NIGHT)}
    nightly = publish(repository, train, MONDAY, wheels={"transformers": "9.9.9", "peft": None})
    images["nightly"] = made_up.record(repository, nightly, "9.0", statuses={"nccl-allreduce": "failed"})
    images["v100"] = publish(repository, cell_named("llm-train-cuda12.8.1"), MONDAY)
    images["slim"] = publish(repository, cell_named("pytorch-cuda12.1.1", "slim"), MONDAY)
    gaudi = publish(repository, cell_named("gaudi-train"), MONDAY)
    images["gaudi"] = made_up.promote(repository, gaudi, waived=("gaudi",))
    return images


def relabelled(image, labels):
    return replace(image, release=image.release.model_copy(update={"labels": labels}))


def _blob(pins):
    return f"{sum(pin.size for pin in pins)} {' '.join(f'{pin.name}={pin.version}' for pin in pins)}"
