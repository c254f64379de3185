"""The combinations that given machines can run, newest first."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.judge import check_cell
from imagebuilder.compat.machines import first_branch, require_served_hosts
from imagebuilder.compat.nvidia import TRAINING_GPUS
from imagebuilder.compat.report import refusal
from imagebuilder.compat.versions import cuda_of, is_prefix, major, newest, numbers
from imagebuilder.errors import Refused
from imagebuilder.spec.cell import Cell, Combination, Stack


@dataclass(frozen=True)
class Machines:
    """Those that run an image, and the base that it is built on."""

    base: str
    real_os: str | None = None
    driver: str | None = None

    def known(self, gpus: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(gpu for gpu in gpus if not self.driver or first_branch(gpu) <= major(self.driver))

    def check(self, cell: Cell) -> CheckedCell:
        return check_cell(cell, self.base, self.driver, self.real_os)


def pick(gpus: tuple[str, ...], driver: str | None, base: str, real_os: str | None = None) -> CheckedCell:
    """The newest torch, on its own build's toolkit, with the newest DeepSpeed."""
    require_served_hosts(gpus)
    machines = Machines(base, real_os, driver)
    gpus = gpus or machines.known(TRAINING_GPUS)
    asked = Combination(gpus=gpus, deepspeed=newest(facts.deepspeed_releases()))
    failed = []
    for best in each_build(Cell(Stack("pick"), asked), machines):
        if runs_on_machines(best, gpus):
            return best
        failed.append(best)
    closest = min(failed, key=lambda cell: (not cell.problems, len(cell.problems)))
    raise Refused("No combination runs on these machines. The closest is this one.", refusal(closest))


def each_build(cell: Cell, machines: Machines) -> Iterator[CheckedCell]:
    """The cell at each build of torch, on the best patch of the build's toolkit. What it gives is kept."""
    asked = cell.versions
    for torch, build in _builds_newest_first(asked):
        patches = [cuda for cuda in facts.images() if is_prefix(asked.cuda or cuda_of(build), cuda)]
        candidates = (replace(asked, cuda=cuda, torch=torch, torch_build=build) for cuda in patches[::-1])
        if checked := [machines.check(replace(cell, versions=versions)) for versions in candidates]:
            yield min(checked, key=lambda c: (len(c.problems), len(c.unknown), c.versions.cudnn == "none"))


def _builds_newest_first(asked: Combination) -> Iterator[tuple[str, str]]:
    """Builds that are known to exist and whose GPUs are known, PyPI's first."""
    for torch in sorted(facts.torch_builds(), key=numbers, reverse=True):
        builds = facts.torch_builds()[torch] if is_prefix(asked.torch or torch, torch) else {}
        for name in sorted(builds, key=lambda name: (builds[name].pypi, name), reverse=True):
            if asked.torch_build == name or (
                not asked.torch_build and builds[name].build.sure and builds[name].gpus.sure
            ):
                yield torch, name


def _doubts_driver(cell: CheckedCell) -> bool:
    """A pick may rest on an unverified detail, but not on whether it starts on this driver."""
    without = check_cell(Cell(cell.stack, cell.asked), cell.base.name, None, cell.real_os)
    return cell.unknown != without.unknown


def runs_on_machines(cell: CheckedCell, gpus: tuple[str, ...]) -> bool:
    """For a cell that was checked against the machines' driver."""
    built_for_them = not cell.versions.accelerator.device_type and set(gpus) <= set(cell.versions.gpus)
    return built_for_them and not cell.problems and not _doubts_driver(cell)
