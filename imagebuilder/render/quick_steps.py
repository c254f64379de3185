"""Spares the steps above the foundation a fault of BuildKit before 0.15.2.

It takes a secret's mount for one of the step's root, and so hashes the whole image before each such step.
Where the site has nothing secret to tell, its settings can come as ordinary files instead.
"""

from dataclasses import replace

from imagebuilder.lock.lockfile import Lock
from imagebuilder.render.context import Content, Context
from imagebuilder.render.dockerfile import Rendered, dockerfile
from imagebuilder.render.plan import Run, Stage
from imagebuilder.render.secrets import may_hold_a_login, site_secret
from imagebuilder.render.stages import FOUNDATION
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.folder import Entry

FOLDER = "site"


def without_secret_mounts(rendered: Rendered, site: Site, lock: Lock) -> Rendered:
    """The image is the same, and so is the hash of its inputs."""
    if may_hold_a_login(site, lock):
        return rendered
    stages = list(rendered.plan.stages.values())
    above = stages[stages.index(rendered.plan.stages[FOUNDATION]) + 1 :]
    files: dict[str, Content] = {f"{FOLDER}/site": site_secret(site, lock)}
    if bundle := site.settings.ca_bundle:
        files[f"{FOLDER}/ca"] = Entry("file", bundle, 0o644)
    plan = replace(
        rendered.plan.with_stages(*map(_from_folder, above)), files={**rendered.plan.files, **files}
    )
    return replace(rendered, plan=plan, context=Context({**plan.files, "Dockerfile": dockerfile(plan)}))


def _from_folder(stage: Stage) -> Stage:
    instructions = (
        replace(each, secrets_folder=FOLDER) if isinstance(each, Run) and each.secrets else each
        for each in stage.instructions
    )
    return replace(stage, instructions=tuple(instructions))
