"""Decides from an image's records whether it has been proven on a type of GPU or Gaudi card."""

from dataclasses import dataclass
from typing import Literal

from imagebuilder.inimage.checks.catalog import LABELS_CHECK
from imagebuilder.release.notes import GAUDI, Record
from imagebuilder.release.published import PublishedImage
from imagebuilder.spec.gpus import capability, gpu_name


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "untested"]
    reason: str
    record: Record | None = None


def verdicts(image: PublishedImage) -> dict[str, Verdict]:
    """For each of its device types. The latest run that passed or failed decides."""
    found = dict.fromkeys(image.device_types, Verdict("untested", "no run is recorded"))
    for record in image.records:
        verdict = _judge(image, record)
        for kind in found.keys() & {device.type for device in record.devices}:
            if verdict.status != "untested" or found[kind].status == "untested":
                found[kind] = verdict
    return found


def device_type(name: str) -> str:
    return GAUDI if name.strip().lower() == GAUDI else capability(name)


def device_name(kind: str) -> str:
    return "Gaudi" if kind == GAUDI else gpu_name(kind)


def _judge(image: PublishedImage, record: Record) -> Verdict:
    results = {check.name: check for check in record.checks}
    if failed := [check.name for check in record.checks if check.status == "failed"]:
        return Verdict("failed", f"{', '.join(failed)} failed", record)
    proof, cards = _proof(image)
    # A run inside the image cannot see the labels, which the release's own run compared.
    expected = {check.name for check in image.release.record.checks} - {LABELS_CHECK} | {proof}
    if missing := sorted(expected - results.keys()):
        return Verdict("untested", f"the run left out {', '.join(missing)}", record)
    if results[proof].status != "passed":
        return Verdict("untested", f"{proof} was skipped: {results[proof].detail}", record)
    if len(record.devices) < cards:
        return Verdict("untested", "the run had only one card", record)
    return Verdict("passed", f"{proof} passed", record)


def _proof(image: PublishedImage) -> tuple[str, int]:
    """The check that has to pass, and on how many cards. An image without torch has no ranks to start."""
    if image.label("gaudi"):
        return "hccl-allreduce", 2
    return ("nccl-allreduce", 2) if image.label("torch") else ("gpu-kernel", 1)
