"""A cell's plan, turned to listing its objects, compiling some of them, and handing them out meanwhile."""

import json
import secrets
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from imagebuilder.render.installing import script
from imagebuilder.render.plan import BuildPlan, Copy, Mount, Run, Stage
from imagebuilder.render.source_builds import MODULE_STORE, job_file

LISTS = "modules"  # in place of modules, it holds each package's list of objects
COLLECTED = "collected"
WANTED = "jobs/wanted.txt"
PACKAGE_HASH_LENGTH = 8  # as in build/compile/modules.py


def jobs_with_torch(plan: BuildPlan) -> dict[str, dict[str, Any]]:
    """By package. Only these have objects and modules of which imagebuilder knows."""
    names = (stage.name.removeprefix("compile-") for stage in plan.stages.values() if stage.compiles)
    jobs = {name: json.loads(str(plan.files[job_file(name)])) for name in names}
    return {name: job for name, job in jobs.items() if job["uses_torch"]}


def package_hashes(plan: BuildPlan) -> tuple[str, ...]:
    return tuple(job["inputs"][:PACKAGE_HASH_LENGTH] for job in jobs_with_torch(plan).values())


def compiling_only(plan: BuildPlan, objects: dict[str, list[str]]) -> BuildPlan:
    """Each package in `objects` lists all of its objects, compiles those that are named, and stops."""
    jobs, files = jobs_with_torch(plan), {}
    for package, names in objects.items():
        # The engine may remember the step, while its store has lost what the step compiled.
        again = {"run": secrets.token_hex(8)} if names else {}
        files[job_file(package)] = json.dumps(jobs[package] | {"only": names} | again)
    lists = tuple(Copy(("/modules",), "/", f"compile-{package}") for package in objects)
    collect = Run(
        ("/run/collect-objects",), (MODULE_STORE, Mount("/wanted", WANTED), script("collect-objects"))
    )
    return replace(plan, files={**plan.files, **files}).with_stages(
        Stage(LISTS, "scratch", "The lists of objects", lists),
        Stage("collect", "base", "Finished objects, out of the builder's store", (collect,)),
        Stage(COLLECTED, "scratch", "Those objects", (Copy(("/out",), "/", "collect"),)),
    )


def wanted_file(names: Iterable[str]) -> dict[str, str]:
    """The name that no object has makes the engine look again."""
    return {WANTED: "".join(f"{name}\n" for name in (*names, secrets.token_hex(8)))}
