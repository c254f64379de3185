"""`read_metadata.py JOB.json` asks the build backend what the package in this folder is and needs.

It runs while locking, on the cell's Python. torch is a stand-in that knows only its versions, and the answer
goes beside the job.
"""

import importlib
import json
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

job_file = Path(sys.argv[1])
job = json.loads(job_file.read_bytes())
answer: dict[str, Any] = {"imports_torch": False, "compiles": False}


def extension(name: str, sources: Any = (), *_: Any, **__: Any) -> Any:
    from setuptools import Extension

    answer["compiles"] = True
    return Extension(name, [])


def stand_in() -> MagicMock:
    from setuptools.command.build_ext import build_ext

    class BuildExtension(build_ext):  # type: ignore[misc]
        @classmethod
        def with_options(cls, **_: Any) -> type:
            return cls

    torch = MagicMock(__version__=job["torch"])
    torch.version.configure_mock(cuda=job["cuda"], hip=None, __version__=job["torch"])
    torch.cuda.configure_mock(**{"is_available.return_value": False, "device_count.return_value": 0})
    torch.backends.cudnn.version.return_value = 90000
    torch.nn.Module = type("Module", (), {})  # a setup.py may import its own package
    torch._C._GLIBCXX_USE_CXX11_ABI = True
    torch.utils.cpp_extension.configure_mock(
        BuildExtension=BuildExtension,
        CUDAExtension=extension,
        CppExtension=extension,
        CUDA_HOME=job["cuda_home"],
        ROCM_HOME=None,
        IS_HIP_EXTENSION=False,
    )
    return torch


class TorchImporter:
    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        if name.partition(".")[0] != "torch":
            return None
        spec = ModuleSpec(name, self, origin=f"{job_file.parent}/torch/__init__.py")  # type: ignore[arg-type]
        spec.submodule_search_locations, spec.has_location = [f"{job_file.parent}/torch"], True
        return spec

    def create_module(self, spec: ModuleSpec) -> Any:
        answer["imports_torch"] = True
        parent, _, name = spec.name.rpartition(".")
        return getattr(sys.modules[parent], name) if parent else stand_in()

    def exec_module(self, module: Any) -> None:
        pass


if job["torch"]:
    sys.meta_path.insert(0, TorchImporter())
sys.path[:0] = [str(Path(folder).resolve()) for folder in job["backend_path"]]
module, _, attribute = job["backend"].partition(":")
backend = importlib.import_module(module)
backend = getattr(backend, attribute) if attribute else backend
more = getattr(backend, f"get_requires_for_build_{job['kind']}", None)
answer["build_requires"] = more() if more else []
if job["wants_metadata"]:
    prepare = getattr(backend, "prepare_metadata_for_build_wheel", backend.build_wheel)
    answer["metadata"] = prepare(str(job_file.parent))
job_file.with_name("answer.json").write_text(json.dumps(answer))
