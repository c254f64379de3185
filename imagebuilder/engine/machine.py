"""Whether the engine's disk has room, found out before a build rather than halfway through."""

import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from imagebuilder.engine.client import Engine
from imagebuilder.errors import FREE_SOME_DISK, NotReady

GB = 10**9
WORKING_BYTES = 2 * GB
# A container's root is a layer like any other, so it lies where the engine keeps layers.
PROBE = "stat --file-system --format='%a %S' / && cat /proc/self/mountinfo"
TOP_LAYER = re.compile(r" / / .*upperdir=([^,]+?)/(io\.containerd\.snapshotter|overlay2?/\w{64})")


@dataclass(frozen=True)
class Room:
    free: int
    place: Path | str


def room_for_layers(engine: Engine, image: str | None = None) -> Room | None:
    """None if the layers are out of sight and the engine does not hold `image`, in which to look for them."""
    facts = engine.facts
    is_here = facts.machine == (platform.node(), platform.release())
    seen = _room_in(facts.layers) if is_here and facts.layers else None
    # containerd tells no one its root, and its flags can overrule its settings.
    if image and (not seen or facts.has_containerd_store):
        return _room_in_container(engine, image) or seen
    return seen


def require_disk(
    engine: Engine, needed: int, image: str | None = None, *, partly_cached: bool = False, at_least: int = 0
) -> None:
    room = room_for_layers(engine, image)
    if room and room.free < needed and partly_cached:
        needed = max(WORKING_BYTES, at_least, needed - engine.build_cache_bytes())
    _require(room, needed)
    if spool := engine.facts.spool:
        _require(_room_in(spool), WORKING_BYTES)


def _require(room: Room | None, needed: int) -> None:
    if room and room.free < needed:
        raise NotReady(
            f"This build needs about {needed / GB:.0f} GB in {room.place}, "
            f"and {room.free // GB} GB are free.",
            FREE_SOME_DISK,
        )


def _room_in(folder: Path) -> Room | None:
    return Room(shutil.disk_usage(folder).free, folder) if folder.exists() else None


def _room_in_container(engine: Engine, image: str) -> Room | None:
    done = engine.call("run", "--rm", "--pull=never", "--network=none", "--entrypoint=sh", image, "-c", PROBE)
    top = TOP_LAYER.search(done.stdout)
    place = top[1] if top else "the engine's store"
    if blocks := re.match(r"(\d+) (\d+)", done.stdout):
        return Room(int(blocks[1]) * int(blocks[2]), place)
    return Room(0, place) if "no space left on device" in done.stderr else None
