"""The hash by which a repository knows that it has a cell's image. No base is pulled to compute it."""

import hashlib
import json
from dataclasses import replace

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.bases import LOCAL_OS_IMAGE
from imagebuilder.engine.client import Engine
from imagebuilder.errors import BadInput, Failure
from imagebuilder.lock.lockfile import Lock
from imagebuilder.pipeline.base import local_name, local_os_is_gone, planned_base, unreachable_base
from imagebuilder.registry.reference import Reference, is_local_name
from imagebuilder.registry.repository import Repository
from imagebuilder.render.dockerfile import render
from imagebuilder.site.settings import Settings


def publish_key(
    cell: CheckedCell, lock: Lock, settings: Settings, *, base_digest: str, week: str, default: bool
) -> str:
    """The context holds the checks. What the base really is follows from its digest, so the plan will do."""
    context = render(cell, lock, replace(planned_base(cell, settings), digest=base_digest)).manifest.inputs
    # The request counts even where it leaves the pins alone, or the published lock would be stale.
    parts = [context, lock.request.asked, week, settings.compression, default]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def current_base(
    engine: Engine, cell: CheckedCell, settings: Settings, *, pull: bool
) -> tuple[str, str | None]:
    """The digest that a build should start from, and the name to pull it by unless it is the engine's own."""
    base = planned_base(cell, settings)
    made_here = is_local_name(base.reference)
    if (made_here or (cell.stack.base_image and not pull)) and (image := engine.image(base.reference)):
        return image.digest, None
    if base.reference == LOCAL_OS_IMAGE:
        raise local_os_is_gone()
    if made_here:  # on Docker Hub it would be a stranger's
        raise BadInput(f"The engine has no base image {base.reference}.", "Build it first.")
    name = local_name(base, settings)
    reference = Reference.parse(name)
    try:
        digest = Repository(reference, settings).head_manifest(reference.target)
    except Failure as failure:
        raise unreachable_base(name, failure.message) from None
    if digest is None:
        raise unreachable_base(name, "there is no such tag.")
    return digest, name
