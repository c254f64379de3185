"""Writes an image as one file for Apptainer or enroot. Its root is streamed into SquashFS, never unpacked."""

import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from imagebuilder.cluster.start_files import apptainer_files, enroot_files
from imagebuilder.engine.client import Engine
from imagebuilder.engine.transfer import pull_if_missing
from imagebuilder.errors import FREE_SOME_DISK, NotReady
from imagebuilder.outputs import require_new_file, writing_to
from imagebuilder.render.context import as_tar
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import conda_program
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.temporary import scratch_folder

START_FILES = {"sif": apptainer_files, "sqsh": enroot_files}
# A kernel may mount a .sif, and only gzip is in all of them. enroot unpacks a .sqsh with unsquashfs.
USUAL_COMPRESSION = {"sif": "gzip", "sqsh": "zstd"}
# With more memory sqfstar is no quicker, and it would take a quarter of the machine's.
SQUASH = ("-quiet", "-no-progress", "-all-root", "-no-xattrs", "-mem", "512M", "-Xcompression-level", "1")
NEVER_RUN = ("--network=none", "--entrypoint=true")
ENGINES_OWN_FILES = (".dockerenv", "run/.containerenv")
# A partition that is the primary system, in SquashFS.
SIF_PARTITION = ("--datatype=4", "--parttype=2", "--partfs=1", "--groupid=1")


def export_image(
    engine: Engine,
    site: Site,
    reference: str,
    kind: str,
    out: Path,
    say: Callable[[str], None],
    *,
    force: bool,
    compression: str | None,
) -> None:
    require_new_file(out, force=force)
    image = pull_if_missing(engine, reference)
    files = START_FILES[kind](image)
    sqfstar = conda_program("squashfs-tools", site, ">=4.6").with_name("sqfstar")
    apptainer = (shutil.which("apptainer") or conda_program("apptainer", site)) if kind == "sif" else None
    with writing_to(out), scratch_folder(out.parent) as folder:
        result = folder / "root.sqsh"
        say(f"Compressing {reference}")
        with engine.container(image.id, [], NEVER_RUN, start=False) as container:
            _run(engine.program, "cp", "-", f"{container}:/", input=as_tar(files))
            _squash(engine, container, [sqfstar, "-comp", compression or USUAL_COMPRESSION[kind]], result)
        if apptainer:
            architecture = f"--partarch={IMAGE_PLATFORM.sif_architecture}"
            root, result = result, folder / "image.sif"
            _run(apptainer, "sif", "new", result)
            _run(apptainer, "sif", "add", *SIF_PARTITION, architecture, result, root)
        result.replace(out)


def _squash(engine: Engine, container: str, sqfstar: list[str | Path], result: Path) -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen([engine.program, "export", container], stdout=pipe, stderr=pipe) as exporter:
        try:
            _run(*sqfstar, *SQUASH, result, *ENGINES_OWN_FILES, stdin=exporter.stdout)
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
