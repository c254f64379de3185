"""`export`, against the runtimes' own converters with their defaults. Each reads from the engine."""

import os
import shutil
import tempfile
from pathlib import Path

from benchmarks.builds.clock import timed
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import conda_program
from imagebuilder.site.settings import load_settings

# enroot is in no package archive. These are the costly steps of its 4.2's `import dockerd://`.
ENROOT_STAND_IN = """set -euo pipefail
container=$(docker create "$0" true)
trap 'docker rm "$container"; rm -rf root' EXIT
mkdir root
docker export "$container" | tar -xp -C root
mksquashfs root "$1" -all-root -no-progress -comp lzo -noD"""


def sqsh(trial):
    (image,) = trial.warm()
    if shutil.which("enroot"):
        command = ["enroot", "import", "--output", "theirs", f"dockerd://{image}"]
        return _compared(trial, image, "sqsh", "enroot import", command)
    command = ["bash", "-c", ENROOT_STAND_IN, image, "theirs"]
    return _compared(trial, image, "sqsh", "a stand-in for enroot import", command)


def sif(trial):
    (image,) = trial.warm()
    command = ["apptainer", "build", "theirs", f"docker-daemon:{image}"]
    return _compared(trial, image, "sif", "apptainer build", command)


def _compared(trial, image, kind, title, command):
    site, bed = Site(load_settings()), trial.bed
    programs = [conda_program("squashfs-tools", site, ">=4.6")]
    programs += [conda_program("apptainer", site)] if kind == "sif" else []
    with tempfile.TemporaryDirectory(dir=bed.folder) as folder:
        variables = dict.fromkeys(("TMPDIR", "APPTAINER_CACHEDIR", "ENROOT_TEMP_PATH"), folder)
        variables["PATH"] = os.pathsep.join([*(str(each.parent) for each in programs), os.environ["PATH"]])
        options = {"cwd": folder, "env": os.environ | variables}
        with timed(bed.folder) as ours:
            bed.imagebuilder(trial.log, "export", image, f"--format={kind}", "--out=ours", **options)
        ours["size"] = Path(folder, "ours").stat().st_size
        Path(folder, "ours").unlink()
        with timed(bed.folder) as theirs:
            bed.run(f"{trial.log} theirs", *command, **options)
        return ours | {"theirs": theirs | {"title": title, "size": Path(folder, "theirs").stat().st_size}}
