"""The rows of the table. Each names the measurements that its judge takes, as "WAY SCENARIO [ARGUMENT]"."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.builds import judges

PLAIN = "within 1 s of plain `FROM`, `COPY`, `RUN`"


class Row(NamedTuple):
    title: str
    target: str
    judge: Callable
    needs: tuple[str, ...]


def row(title, target, judge, *needs):
    return Row(title, target, judge, needs)


def workers_of(link):
    """The measurements that one such as "full link 4" builds on."""
    way, _, count = link.split()
    return [f"{way} worker {number}/{count}" for number in range(1, int(count) + 1)]


def rows_for(suite):
    """By the names that --row takes."""
    on_each_base = {
        f"{name}-{base}": each._replace(
            title=f"{each.title}, {base} base", needs=tuple(need.format(base) for need in each.needs)
        )
        for name, each in ON_EACH_BASE.items()
        for base in ("slim", "nvidia")
    }

    def spread(way, count):
        return (link := f"{way} link {count}"), *workers_of(link)

    full, extension = (spread(way, suite.workers[way]) for way in ("full", "extension"))
    with_workers = {
        "workers-full": row(
            "Cold deepspeed-full, with workers",
            "3x tuned",
            judges.workers_against_tuned,
            "tuned-full cold",
            *full,
        ),
        "workers-extension": row(
            "flash-attn, with workers",
            "6x one worker",
            judges.workers_against_one,
            *spread("extension", 1),
            *extension,
        ),
    }
    return on_each_base | with_workers | OTHERS


ON_EACH_BASE = {
    "edit-step": row("Own code edited, with a `run` step", PLAIN, judges.edit, "{} edit step"),
    "edit-package": row("Own code edited, as a local package", PLAIN, judges.edit, "{} edit package"),
    "wheel": row(
        "One wheel changed", "2x tuned; under 50 MB to pull", judges.change(2, 50), "{} wheel", "tuned wheel"
    ),
    "wheel-under-step": row(
        "One wheel changed under a `run` step",
        "5x tuned",
        judges.against_tuned(5),
        *("{} wheel_under_step", "tuned wheel_under_step"),
    ),
    "apt": row(
        "One apt package added", "3x tuned; under 10 MB to pull", judges.change(3, 10), "{} apt", "tuned apt"
    ),
    "base": row(
        "Base updated",
        "4x tuned; no package stage runs",
        judges.new_base,
        *("{} new_base", "tuned new_base", "{} stages"),
    ),
    "fresh": row(
        "Fresh machine with last night's cache",
        "2x tuned with its cache; no compiler",
        judges.fresh,
        *("{} fresh", "tuned fresh"),
    ),
    "cold": row(
        "Cold build", "1.5x tuned, 2x conventional", judges.cold, "{} cold", "tuned cold", "conventional cold"
    ),
    "disk": row("Peak disk of a cold build", "17 GB", judges.disk, "{} cold", "tuned cold"),
    "podman-wheel": row(
        "Podman: one wheel changed",
        "2x tuned under Podman",
        judges.against_tuned(2),
        *("podman-{} wheel", "podman-tuned wheel"),
    ),
    "podman-cold": row(
        "Podman: cold build",
        "1.3x tuned under Podman",
        judges.against_tuned(1.3),
        *("podman-{} cold", "podman-tuned cold"),
    ),
    "sqsh": row("`export` of a .sqsh", "2x `enroot import`", judges.export, "{} sqsh"),
    "sif": row("`export` of a .sif", "2x `apptainer build`", judges.export, "{} sif"),
}
OTHERS = {
    "full": row(
        "Cold deepspeed-full (second cell)",
        "2x tuned",
        judges.against_tuned(2),
        "together cold",
        "tuned-full cold",
    ),
    "together": row(
        "Three stacks together (second cell)",
        "nothing twice; 1.15x the largest",
        judges.together,
        *("together cold", "together layers"),
    ),
    "unchanged": row("Nothing changed", "under 2 s", judges.unchanged, "slim unchanged"),
    "size": row(
        "Compressed size, slim base", "none", judges.compressed, "slim layers", "conventional layers"
    ),
    "pull": row(
        "Pull to first import, slim base",
        "2x conventional",
        judges.pull,
        *("slim pull", "conventional pull", "slim layers", "conventional layers"),
    ),
    "tests": row("Smoke tests with no GPU", "under 90 s", judges.smoke_tests, "slim tests"),
    "digests": row(
        "Package layers of two cold builds",
        "equal digests",
        judges.equal_digests,
        "nvidia stages",
        "slim stages",
    ),
    "gpu-code": row(
        "GPU code, against the tuned build's",
        "the same",
        judges.same_gpu_code,
        *("slim gpu_code", "tuned gpu_code", "together gpu_code", "tuned-full gpu_code"),
    ),
    "lock": row("`lock` of a new stack's five cells", "3x release 0.1.0", judges.lock, "lock"),
    "commands": row(
        "`--help`; `list`, `check`, `render` of 500 cells",
        "0.2 s; 2 s each, 200 MB",
        judges.commands,
        "commands",
    ),
}
