"""From a cell and its lock to a Dockerfile and its context."""

import json
import textwrap
from dataclasses import dataclass, replace
from functools import cache, lru_cache

import jinja2

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.ops import plan_ops
from imagebuilder.inimage.manifest import LABEL_PREFIX, Manifest
from imagebuilder.lock.lockfile import Lock
from imagebuilder.paths import BUILT_IN, PACKAGE
from imagebuilder.render.base import Base
from imagebuilder.render.context import Context, Files, as_tar, own_files
from imagebuilder.render.describe import image_name, labels_for, manifest_for, named_packages
from imagebuilder.render.installing import assignments
from imagebuilder.render.plan import BuildPlan, Setting, Stage
from imagebuilder.render.secrets import public_sources
from imagebuilder.render.stages import plan_stages

TEMPLATES = BUILT_IN / "dockerfiles"
START = (Setting("ENTRYPOINT", ('["/usr/local/bin/ml-entrypoint"]',)), Setting("CMD", ('["bash"]',)))


@dataclass(frozen=True)
class Rendered:
    plan: BuildPlan
    context: Context
    manifest: Manifest
    image: str


def render(cell: CheckedCell, lock: Lock, base: Base, week: str = "") -> Rendered:
    """Another `week`, such as 2027-W01, installs the OS packages again."""
    ops = plan_ops(cell, lock.deepspeed_ops or None)
    plan = plan_stages(cell, lock, base, ops, week)
    manifest, name = manifest_for(cell, lock, base, ops), image_name(cell, lock, base)
    files = {**_fixed_files(), **plan.files, "about/named-packages.json": named_packages(cell, lock)}
    files["about/locked.json"] = json.dumps({"wheels": manifest.wheels, "overridden": manifest.overridden})
    user = [Setting("USER", (cell.stack.user,))] if cell.stack.user else []
    # A base that imagebuilder built has labels of its own, which a Dockerfile can only empty.
    stale = {key: "" for key in base.labels if key.startswith(LABEL_PREFIX)}
    earlier = _before_the_image(plan)

    def described(manifest: Manifest) -> Rendered:
        labels = stale | labels_for(cell, manifest, name, plan.layers(plan.image.name), week)
        instructions = (*plan.image.instructions, Setting("LABEL", assignments(labels)), *user, *START)
        whole = plan.with_stages(replace(plan.image, instructions=instructions))
        whole = replace(whole, files={**files, "about/image.json": manifest.to_json()})
        context = Context({**whole.files, "Dockerfile": earlier + _stage_text(whole.image)})
        return Rendered(whole, context, manifest, name)

    # The labels and the description hold the hash of a context that lacks only that hash.
    return described(replace(manifest, inputs=described(manifest).context.digest()))


def dockerfile(plan: BuildPlan) -> str:
    return _before_the_image(plan) + _stage_text(plan.image)


def _before_the_image(plan: BuildPlan) -> str:
    head = _template("Dockerfile.j2").render(plan=plan, width=max(map(len, plan.stages)))
    return "\n".join([head, *map(_stage_text, list(plan.stages.values())[:-1]), ""])


@lru_cache(1024)
def _stage_text(stage: Stage) -> str:
    """The cells of a matrix have most stages in common."""
    return _template("stage.j2").render(stage=stage)


@cache
def _fixed_files() -> Files:
    in_image = {"imagebuilder/__init__.py": "", **own_files(PACKAGE / "inimage", "imagebuilder/inimage")}
    return {
        **own_files(TEMPLATES / "build", "build"),
        **own_files(TEMPLATES / "rootfs", "rootfs"),
        "about/lib.tar.gz": as_tar(in_image),  # much quicker to write than a hundred files
        "build/site/public-sources": public_sources(),
    }


def _comment(text: str, indent: str = "# ") -> str:
    return textwrap.indent(textwrap.fill(text, 106, break_long_words=False, break_on_hyphens=False), indent)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["comment"] = _comment
    return environment.get_template(name)
