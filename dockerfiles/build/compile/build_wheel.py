"""`build_wheel.py JOB.json` builds the source in /src into /wheel with the package's own build backend."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import deepspeed_ops
from modules import build_modules
from share import stop_at_other_build_systems

OLD_STANDARDS = ("-std=c++14", "-std=c++17")


def without_own_targets(flags: list[str]) -> list[str]:
    """Drops hard-coded GPUs and old C++ standards; torch then adds the cell's GPUs and its own standard."""
    kept = []
    remaining = iter(flags)
    for flag in remaining:
        if flag in ("-gencode", "--generate-code", "-arch", "--threads", "-t"):
            next(remaining)
        elif not flag.startswith(("-gencode=", "--generate-code=", "-arch=", "--threads=", *OLD_STANDARDS)):
            kept.append(flag)
    return kept


def take_over_compiling(job: dict[str, Any]) -> None:
    """Lets torch and setuptools work out every command, but runs them from one ninja file."""
    from torch.utils.cpp_extension import BuildExtension

    plan_commands = BuildExtension.build_extensions

    def build_extensions(self: Any) -> None:
        if job["name"] != "deepspeed":  # it follows TORCH_CUDA_ARCH_LIST, less what an op cannot serve
            for extension in self.extensions:
                flags = extension.extra_compile_args
                extension.extra_compile_args = (
                    {tool: without_own_targets(each) for tool, each in flags.items()}
                    if isinstance(flags, dict)
                    else without_own_targets(flags)
                )
        commands: list[list[str]] = []
        self.use_ninja, self.force, self.parallel = False, True, None
        # setuptools renamed spawn to call.
        self.compiler.spawn = self.compiler.call = lambda words, **_: commands.append(list(map(str, words)))
        plan_commands(self)
        build_modules(commands, job)

    BuildExtension.build_extensions = build_extensions


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    os.environ.update(job["environment"])
    os.chdir("/src")
    if job["name"] == "deepspeed":
        deepspeed_ops.prepare(job["ops"], job["cpu_baseline"])
    if "only" in job:
        sys.addaudithook(stop_at_other_build_systems)
    if job["uses_torch"]:
        take_over_compiling(job)
    module, _, attribute = job["backend"].partition(":")
    backend = importlib.import_module(module)
    (getattr(backend, attribute) if attribute else backend).build_wheel("/wheel")
    if job["name"] == "deepspeed":
        deepspeed_ops.require_built(job["ops"])


if __name__ == "__main__":
    main()
