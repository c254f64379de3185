"""Checks that DeepSpeed's prebuilt ops and the stack's extensions are there and load."""

import ctypes
import os
import re
import sys
from contextlib import suppress
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from imagebuilder.inimage.checks.devices import has_device
from imagebuilder.inimage.checks.gpu_code import machine_code_in, missing_code, sm_names
from imagebuilder.inimage.checks.importer import missed_device
from imagebuilder.inimage.checks.outcome import Failed, NoDevice, fail_on, output_of
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.inimage.packages import canonical

COMPILER = re.compile(r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|nvcc|ninja)(-[\d.]+)?")


def deepspeed_imports(manifest: Manifest) -> str:
    import deepspeed

    accelerator = deepspeed.get_accelerator().device_name()
    return f"DeepSpeed {deepspeed.__version__} imports with no GPU and picks its {accelerator} accelerator"


def report_lists_ops(manifest: Manifest) -> str:
    _act_as_on_a_gpu_host()
    installed = re.findall(r"^(\w+) \.* \[YES\]", output_of("ds_report"), re.MULTILINE)
    fail_on([f"ds_report does not list {op} as installed" for op in manifest.ops if op not in installed])
    return f"ds_report lists {len(manifest.ops)} requested ops as installed"


def ops_load(manifest: Manifest) -> str:
    _hide_compilers()
    builders = op_builders()
    load_driver_or_stub()
    problems = []
    for op in manifest.ops:
        try:
            load_prebuilt(op)
        except Failed as failure:
            problems.append(str(failure))
            continue
        if any(source.endswith(".cu") for source in builders[op].sources()):
            library = Path(str(sys.modules[builders[op].absolute_name()].__file__))
            problems += missing_code(op, machine_code_in(library), manifest.gpus)
    fail_on(problems)
    return f"{len(manifest.ops)} ops load with no compiler; their kernels cover {sm_names(manifest.gpus)}"


def extensions_load(manifest: Manifest) -> str:
    if manifest.torch:
        import_module("torch")  # extensions expect its libraries to be loaded
    load_driver_or_stub()
    waiting: list[str] = []
    fail_on([fault for name in manifest.extensions for fault in _extension_problems(name, manifest, waiting)])
    if waiting:
        raise NoDevice("\n".join(waiting))
    return f"{', '.join(manifest.extensions)}: imported; kernels cover {sm_names(manifest.gpus)}"


def op_builders() -> dict[str, Any]:
    _act_as_on_a_gpu_host()
    return dict(import_module("deepspeed.ops.op_builder.all_ops").ALL_OPS)


def load_prebuilt(op: str) -> Any:
    """Loads an op as DeepSpeed does, but never lets it fall back to compiling."""
    builders = op_builders()
    build = import_module("deepspeed.git_version_info")
    if op not in builders or not build.installed_ops.get(op):
        raise Failed(f"{op} is not prebuilt")
    if build.accelerator_name != "cuda":
        raise Failed(f"{op} was built for the {build.accelerator_name} accelerator, so a GPU host ignores it")
    try:
        return builders[op].load(verbose=False)
    except (ImportError, OSError, RuntimeError) as error:
        raise Failed(f"{op} does not load: {error}") from None


def _act_as_on_a_gpu_host() -> None:
    # With no GPU DeepSpeed picks its cpu accelerator, and then ignores ops that were built for cuda.
    os.environ["DS_ACCELERATOR"] = "cuda"


def _hide_compilers() -> None:
    """Leaves everything else on PATH, since importing DeepSpeed runs programs such as df."""
    programs: dict[str, Path] = {}
    for folder in reversed(os.get_exec_path()):
        if os.access(folder, os.R_OK):
            programs |= {path.name: path.absolute() for path in Path(folder).glob("*")}
    links = Path("path-without-compilers").absolute()
    links.mkdir()
    for name, path in programs.items():
        if not COMPILER.fullmatch(name):
            (links / name).symlink_to(path)
    os.environ["PATH"] = str(links)


def load_driver_or_stub() -> None:
    """Some libraries, such as gds, link the driver. The toolkit's stub lets them load without one."""
    stub = Path(os.environ.get("CUDA_HOME", ""), "lib64/stubs/libcuda.so")
    for library in ("libcuda.so.1", str(stub)):
        with suppress(OSError):
            ctypes.CDLL(library)
            return


def _extension_problems(name: str, manifest: Manifest, waiting: list[str]) -> list[str]:
    """Adds to `waiting` what cannot be imported on this machine."""
    try:
        files = metadata.files(name) or []
    except metadata.PackageNotFoundError:
        return [f"{name} is not installed"]
    libraries = [file for file in files if file.suffix == ".so"]
    if not libraries:
        return [f"{name} holds no compiled library"]
    # The package of that name and whatever holds a library, but not strays such as flash-attn's `hopper`.
    modules = {file.parts[0].partition(".")[0] for file in libraries}
    modules |= {file.parts[0] for file in files if canonical(file.parts[0]) == canonical(name)}
    problems = []
    for module in sorted(filter(None, modules)):
        try:
            import_module(module)
        except Exception as error:
            if (missed := missed_device(error)) and not has_device(manifest):
                waiting.append(f"{name} cannot be imported without a GPU: {missed}")
            else:
                problems.append(f"{name}: import {module} fails: {type(error).__name__}: {error}")
    for library in libraries:
        if codes := machine_code_in(Path(library.locate())):
            problems += missing_code(f"{name}'s {library.name}", codes, manifest.gpus)
    return problems
