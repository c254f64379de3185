"""Stand-ins for the vendor images, which tests cannot pull. Each is pushed where its mirror would hold it."""

import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from imagebuilder.compat.judge import check_cell
from imagebuilder.engine.bases import FORGET_THIS_MACHINE, LOCAL_OS_IMAGE, USUAL_PATH
from imagebuilder.engine.building import build_image
from imagebuilder.engine.transfer import push
from imagebuilder.engine.values import Build
from imagebuilder.lock.conda import CondaSolver
from imagebuilder.lock.store import existing_locks
from imagebuilder.paths import BUILT_IN
from imagebuilder.pipeline.engine_run import build_network
from imagebuilder.render.base import Base
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import render
from imagebuilder.render.secrets import site_secret
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.site.settings import load_settings
from imagebuilder.spec.accelerators import SLIM_BASE
from imagebuilder.spec.matrix import load_cells

HERE = Path(__file__).parent
NEAREST_TO_UBUNTU = {"22.04": ("bookworm", 11), "24.04": ("trixie", 13)}


def push_ubuntu(engine, registry, release):
    """The nearest Debian, with Ubuntu's gcc as the default. Like Ubuntu's image, it has no CAs."""
    suite, gcc = NEAREST_TO_UBUNTU[release]
    compilers = {"cc": "gcc", "gcc": "gcc", "c++": "g++", "g++": "g++"}
    hooks = [f'ln -s /usr/bin/{real}-{gcc} "$1/usr/local/bin/{name}"' for name, real in compilers.items()]
    name = f"{registry}/library/ubuntu:{release}"
    with tempfile.TemporaryDirectory() as folder, engine.temporary_tag() as own_name:
        options = [f"--customize-hook={hook}" for hook in (*hooks, FORGET_THIS_MACHINE)]
        command = ["mmdebstrap", "--quiet", "--variant=minbase", f"--include=g++-{gcc}", *options]
        subprocess.run([*command, suite, f"{folder}/os.tar"], check=True)
        engine.output("import", f"--change={USUAL_PATH}", f"{folder}/os.tar", own_name)
        push(engine, own_name, name)
    return name


def push_cuda(engine, registry, *, libraries, compression="zstd", os_image=LOCAL_OS_IMAGE):
    """For the default cells. Without `libraries` it has nvcc and cudart alone, and takes seconds."""
    cell, lock = _toolkit_cell()
    if not libraries:
        pins = tuple(pin for pin in lock.packages.toolkit if not _is_library(pin.name))
        lock = replace(lock, packages=replace(lock.packages, toolkit=pins))
    name = f"{registry}/{cell.derived.vendor_image}"
    arguments = {"CUDA": cell.versions.cuda, "BASE_IMAGE": os_image}
    _build_and_push(engine, cell, lock, "cuda", name, {}, arguments, compression)
    return name


def push_gaudi(engine, registry, gaudi_cell):
    """The vendor's torch is played by conda-forge's CPU build of the same version."""
    cell, lock = _toolkit_cell()
    versions, site = gaudi_cell.versions, Site(load_settings())
    with site_network(site):
        specs = [f"python={versions.python}", "pip", f"pytorch={versions.torch}=cpu_generic*"]
        pins = CondaSolver(site, "").solve(specs)
    files = {"pins/vendor.txt": "".join(f"{pin.sha256} {pin.conda_path}\n" for pin in pins)}
    name = f"{registry}/{gaudi_cell.derived.vendor_image.partition('/')[2]}"
    _build_and_push(engine, cell, lock, "gaudi", name, files, {})
    return name


def _is_library(name):
    return name.startswith(("libcu", "libnpp", "libnvjpeg", "cudnn", "nccl", "cuda-nvrtc", "libnvjitlink"))


def _toolkit_cell():
    cell = check_cell(next(c for c in load_cells(BUILT_IN / "matrix.yaml") if c.stack.name == "cuda-conda"))
    return cell, next(existing_locks(cell, BUILT_IN / "locks"))[1]


def _build_and_push(engine, cell, lock, kind, name, files, arguments, compression="zstd"):
    settings = load_settings()
    own = render(cell, lock, Base(LOCAL_OS_IMAGE, "debian12", SLIM_BASE)).context.files
    dockerfile = own["Dockerfile"] + (HERE / f"{kind}.Dockerfile").read_text()
    with tempfile.TemporaryDirectory() as folder:
        Context({**own, **files, "Dockerfile": dockerfile}).write(Path(folder, "context"))
        build = Build(
            Path(folder, "context"),
            Path(folder, "log"),
            site_secret(Site(settings), lock),
            settings.ca_bundle,
            build_network(engine, settings),
            arguments,
        )
        with engine.temporary_tag() as own_name:  # it goes again, so that a build has to pull the base
            build_image(engine, build, own_name, compression, lambda _: None)
            push(engine, own_name, name, compression)
