"""Rules for the machines that will run an image: their NVIDIA driver, and their CPU platform."""

from collections.abc import Iterable
from functools import cache

from imagebuilder.compat import facts
from imagebuilder.compat.checked import CheckedCell, Findings, Note, Problem, Unknown, refused
from imagebuilder.compat.versions import major, newest_patch, numbers
from imagebuilder.spec.gpus import HOST_PLATFORM, capabilities, gpu_name
from imagebuilder.spec.platforms import IMAGE_PLATFORM, X86_64


@cache
def min_driver(cuda: str) -> str | None:
    """The floor is the same for a whole major version."""
    sibling = newest_patch(str(major(cuda)), facts.toolkits())
    return facts.toolkits()[sibling].min_driver if sibling else None


def driver_rules(cell: CheckedCell) -> Findings:
    driver, cuda = cell.driver, cell.versions.cuda or ""
    if not driver:
        return
    yield from _knows_gpus(driver, capabilities(cell.asked.gpus))
    floor, toolkit = cell.derived.min_driver, facts.toolkit_like(cuda)
    # A driver given by its branch alone, such as 525, stands for that branch's newest.
    if floor and numbers(driver) < numbers(floor)[: len(numbers(driver))]:
        yield Problem(
            f"CUDA {major(cuda)} needs driver {floor} or later, and the driver is {driver}.",
            "Use an older CUDA, or upgrade the driver.",
            ("cuda", "driver"),
        )
    elif not toolkit or not toolkit.branch.sure:
        yield Unknown(f"The driver branch that CUDA {cuda} needs is unverified.")
    elif major(driver) < int(toolkit.branch.value):
        yield from _older_branch(cell, driver, toolkit)


def first_branch(gpu: str) -> int:
    """The driver branch that came with the GPU; 0 for one that is older than the tables."""
    toolkit = facts.toolkit_like(facts.first_cuda().get(gpu, ""))
    return int(toolkit.branch.value) if toolkit else 0


def _knows_gpus(driver: str, gpus: tuple[str, ...]) -> Findings:
    for gpu in gpus:
        if major(driver) < first_branch(gpu):
            yield Problem(
                f"Driver {driver} does not know {gpu_name(gpu)}, which needs branch {first_branch(gpu)}.",
                "Check the driver's version with nvidia-smi.",
                ("driver",),
            )


def _older_branch(cell: CheckedCell, driver: str, toolkit: facts.Toolkit) -> Findings:
    """Minor-version compatibility allows it, but NVIDIA_REQUIRE_CUDA in NVIDIA's images may not."""
    cuda, branch = cell.versions.cuda, toolkit.branch.value
    if cell.needs_vendor_image:
        if not toolkit.admits.sure or toolkit.cuda != cuda:
            yield Unknown(f"It is unverified that nvidia/cuda:{cuda} starts on a driver older than {branch}.")
        elif str(major(driver)) not in toolkit.admits.value.split():
            yield Problem(
                f"nvidia/cuda:{cuda} will not start on driver {driver}: NVIDIA_REQUIRE_CUDA admits "
                f"branch {branch} and later, and before it only "
                f"{toolkit.admits.value.replace(' ', ', ')}.",
                "Use --base slim or an older CUDA, or upgrade the driver.",
                ("cuda", "driver"),
            )
            return
    brands = ", and NVIDIA's image allows it only for the GPU brands that it lists" * cell.needs_vendor_image
    yield Note(
        f"Driver {driver} is older than CUDA {cuda}'s own branch, {branch}. Minor-version compatibility "
        f"covers that with fewer features{brands}."
    )


def host_problems(gpus: Iterable[str]) -> list[Problem]:
    """`gpus` are types, as `gpu_type` gives them. No change of versions helps, so none is blamed."""
    served = IMAGE_PLATFORM.name
    return [
        Problem(
            f"{gpu_name(gpu)} has an {host.name} host, where an {served} image cannot run.",
            f"Leave that GPU out: imagebuilder makes {served} images only.",
        )
        for gpu in gpus
        if (host := HOST_PLATFORM.get(gpu, X86_64)) != IMAGE_PLATFORM
    ]


def require_served_hosts(gpus: Iterable[str]) -> None:
    if problems := host_problems(gpus):
        raise refused(problems)
