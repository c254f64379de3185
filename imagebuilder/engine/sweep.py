"""Finds what imagebuilder has left in the engine, and removes it."""

import re

from imagebuilder.engine.client import OWNER_LABEL, Engine
from imagebuilder.inimage.manifest import LABEL_PREFIX
from imagebuilder.spec.image_keys import OCI_PREFIX
from imagebuilder.temporary import is_abandoned

OUR_ENDING = re.compile(r'.*CMD \["bash"\].*\n.*ENTRYPOINT \["/usr/local/bin/ml-entrypoint"\]')


def abandoned(engine: Engine) -> list[tuple[str, str]]:
    """What a run that lost its engine or power has left: kinds and names, in the order of removal."""
    own = {"label": OWNER_LABEL}
    with engine.api() as api:
        names = {
            "container": [name for each in api.containers(all=True, filters=own) for name in each["Names"]],
            "network": [network["Name"] for network in api.networks(filters=own)],
            "image": [name for image in api.images() for name in image["RepoTags"] or ()],
        }
    return [(kind, name.removeprefix("/")) for kind in names for name in names[kind] if is_abandoned(name)]


def built_images(engine: Engine) -> list[str]:
    """By the names that `build` gave. Images made from them inherit the label, and are someone's own."""
    with engine.api() as api:
        images = api.images(filters={"label": f"{LABEL_PREFIX}id"})
    names = set()
    for image in images:
        title, version = (image["Labels"].get(OCI_PREFIX + key) for key in ("title", "version"))
        names |= {name for name in image["RepoTags"] or () if name.endswith(f"/{title}:{version}")}
    return sorted(names)


def superseded_images(engine: Engine) -> list[str]:
    """Those that lost their name to a later build, and end in our own last two instructions."""
    with engine.api() as api:
        nameless = api.images(quiet=True, filters={"dangling": True, "label": f"{LABEL_PREFIX}id"})
        return [
            image.removeprefix("sha256:")[:12]
            for image in sorted(set(nameless))
            if not api.inspect_image(image)["RepoDigests"]  # type: ignore[no-untyped-call]
            and OUR_ENDING.match("\n".join(step["CreatedBy"] for step in api.history(image)))  # type: ignore[no-untyped-call]
        ]


def remove(engine: Engine, kind: str, name: str) -> str | None:
    """Returns why not, such as that a container uses the image."""
    done = engine.call(kind, "rm", *(["--force", "--volumes"] if kind == "container" else []), name)
    return done.stderr.strip() if done.returncode else None


def remove_abandoned(engine: Engine) -> None:
    for kind, name in abandoned(engine):
        remove(engine, kind, name)
