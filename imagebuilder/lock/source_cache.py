"""Where fetched sources are kept on this machine, and what of them goes into a build's context."""

from pathlib import Path
lazy import tarfile

from imagebuilder.lock.lockfile import Pin
from imagebuilder.paths import cache_folder
from imagebuilder.temporary import scratch_folder

FIXED_TIME = 315532800
FOLDER = "folder"  # a pin's `build`, for a package that is read from the user's own folder each time


def cached(name: str) -> Path:
    return cache_folder() / "sources" / name


def file_for_builds(pin: Pin) -> Path:
    return cached(pin.sha256 if pin.is_wheel else f"{pin.sha256}.tar")


def pack(tree: Path, pin: Pin) -> None:
    """Every machine makes the same archive of the same files, so that layers can be shared."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.name.endswith("/.git"):
            return None
        mode = 0o755 if member.mode & 0o100 else 0o644
        return member.replace(mtime=FIXED_TIME, mode=mode, uid=0, gid=0, uname="", gname="", deep=False)

    with scratch_folder(cached("")) as folder:
        with tarfile.open(folder / "draft", "w") as archive:
            archive.add(tree, ".", filter=plain)
        (folder / "draft").rename(file_for_builds(pin))
