"""Stand-ins for the vendor images, which tests cannot pull. Each is pushed where its mirror would hold it."""

import tempfile
from dataclasses import replace
from pathlib import Path

from imagebuilder.compat.judge import check_cell
from imagebuilder.engine.building import build_image
from imagebuilder.engine.local_os import LOCAL_OS_IMAGE
from imagebuilder.engine.push import push
from imagebuilder.engine.values import Build
from imagebuilder.lock.conda import CondaSolver
from imagebuilder.lock.network import site_network
from imagebuilder.lock.site import Site
from imagebuilder.lock.store import existing_locks
from imagebuilder.paths import BUILT_IN
from imagebuilder.pipeline.assemble import build_network
from imagebuilder.render.base import Base
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import render
from imagebuilder.render.secrets import site_secret
from imagebuilder.spec.matrix import load_cells
from imagebuilder.spec.settings import load_settings

HERE = Path(__file__).parent


def push_cuda(engine, registry, *, libraries, compression="zstd"):
    """For the default cells. Without `libraries` it has nvcc and cudart alone, and takes seconds."""
    cell, lock = _toolkit_cell()
    if not libraries:
        pins = tuple(pin for pin in lock.packages.toolkit if not _is_library(pin.name))
        lock = replace(lock, packages=replace(lock.packages, toolkit=pins))
    name = f"{registry}/{cell.derived.vendor_image}"
    _build_and_push(engine, cell, lock, "cuda", name, {}, {"CUDA": cell.versions.cuda}, compression)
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
    own = render(cell, lock, Base(LOCAL_OS_IMAGE, "debian12", brings_toolkit=False)).context.files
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
        with engine.passing_name() as own_name:  # it goes again, so that a build has to pull the base
            build_image(engine, build, own_name, compression, lambda _: None)
            push(engine, own_name, name, compression)
