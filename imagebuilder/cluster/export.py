"""Writes an image as one file for Apptainer or enroot. Its root is streamed into SquashFS, never unpacked."""

import io
import shutil
import subprocess
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path

from imagebuilder.cluster.pull import pull_if_missing
from imagebuilder.cluster.start_files import apptainer_files, enroot_files
from imagebuilder.engine.client import Engine
from imagebuilder.errors import FREE_SOME_DISK, BadInput, NotReady
from imagebuilder.leftovers import scratch_folder
from imagebuilder.lock.programs import conda_program
from imagebuilder.lock.site import Site

START_FILES = {"sif": apptainer_files, "sqsh": enroot_files}
# gzip is the one compression that every cluster's kernel can mount.
SQUASH = ("-quiet", "-no-progress", "-all-root", "-no-xattrs", "-comp", "gzip", "-Xcompression-level", "2")
ENGINES_OWN_FILES = (".dockerenv", "run/.containerenv")
# A partition that is the primary system, in SquashFS, for amd64.
SIF_PARTITION = ("--datatype=4", "--parttype=2", "--partfs=1", "--partarch=2", "--groupid=1")


def export_image(
    engine: Engine,
    site: Site,
    reference: str,
    kind: str,
    out: Path,
    say: Callable[[str], None],
    *,
    force: bool,
) -> None:
    if out.exists() and not (force and out.is_file()):
        raise BadInput(f"{out} exists.", "Give --out another file, or add --force to replace it.")
    image = pull_if_missing(engine, reference)
    files = START_FILES[kind](image)
    sqfstar = conda_program("squashfs-tools", site, ">=4.6").with_name("sqfstar")
    apptainer = (shutil.which("apptainer") or conda_program("apptainer", site)) if kind == "sif" else None
    with scratch_folder(out.parent) as folder:
        result = folder / "root.sqsh"
        say(f"Compressing {reference}")
        with engine.container(
            image.id, [], ["--network=none", "--entrypoint=true"], start=False
        ) as container:
            _run(engine.program, "cp", "-", f"{container}:/", input=_as_tar(files))
            _squash(engine, container, sqfstar, result)
        if apptainer:
            root, result = result, folder / "image.sif"
            _run(apptainer, "sif", "new", result)
            _run(apptainer, "sif", "add", *SIF_PARTITION, result, root)
        result.replace(out)


def _squash(engine: Engine, container: str, sqfstar: Path, result: Path) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen([engine.program, "export", container], stdout=pipe, stderr=pipe) as exporter:
        try:
            _run(sqfstar, *SQUASH, result, *ENGINES_OWN_FILES, stdin=exporter.stdout)
        except BaseException:
            exporter.kill()
            raise
        reason = exporter.communicate()[1].decode(errors="replace").strip()
    if exporter.returncode:
        raise NotReady(f"The engine stopped sending the image: {reason}", "Run this again.")


def _run(*command: str | Path, **streams: object) -> None:
    done = subprocess.run(command, capture_output=True, **streams)  # type: ignore[call-overload]
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        fix = FREE_SOME_DISK if "no space left" in reason.lower() else "Correct that, and run this again."
        raise NotReady(f"{Path(command[0]).name} failed: {reason}", fix)


def _as_tar(files: Mapping[str, str]) -> bytes:
    """A name that ends in a slash is a folder."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.type = tarfile.DIRTYPE if name.endswith("/") else tarfile.REGTYPE
            member.mode = 0o755 if member.isdir() or text.startswith("#!") else 0o644
            member.size = len(text.encode())
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()
