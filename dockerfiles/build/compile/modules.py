"""Turns recorded compiler commands into extension modules, reusing whatever was compiled before."""

import hashlib
import json
import platform
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ninja_build import run_ninja
from share import take_share
from sources import output_of, own_text
from store import STORE, USED, restore
from ways import OBJECTS, ways_to_compile

# gcc knows the levels by name from 11; Ubuntu 20.04 has 9.
FIRST_CPU_OF_LEVEL = {"x86-64-v2": "nehalem", "x86-64-v3": "haswell", "x86-64-v4": "skylake-avx512"}
# What differs between DeepSpeed's modules that share a source. No header but its own reads these macros.
DEEPSPEED_MACRO = re.compile(r"-D(TORCH_EXTENSION_NAME|__STOCHASTIC_MODE__|BF16_AVAILABLE)(=.*)?")
NO_EFFECT_ON_OBJECT = re.compile(r"-l(?!ineinfo).*|-L.*|-I/usr/local/cuda/include")


@dataclass(frozen=True)
class Module:
    name: str  # under which it is stored
    compiles: list[list[str]]
    link: list[str]


def name_of(stem: str, job: dict[str, Any], deciding: object) -> str:
    """Its hash starts as the package's does, so that a build knows its own among a cache's files."""
    digest = hashlib.sha256(json.dumps(deciding).encode()).hexdigest()
    plain = re.sub(r"[^\w.-]|^[.-]", "_", stem, flags=re.ASCII)[:100]
    return f"{plain}-{job['inputs'][:8]}{digest[:24]}"


def object_name(command: list[str], job: dict[str, Any], tools: list[str]) -> str:
    """Commands that give the same object get the same name, so that it is compiled once."""
    deciding = [word for word in command if word != output_of(command)]
    if job["name"] == "deepspeed":
        text = own_text(command)
        deciding = [
            word
            for word in deciding
            if not NO_EFFECT_ON_OBJECT.fullmatch(word)
            and not ((macro := DEEPSPEED_MACRO.fullmatch(word)) and macro[1] not in text)
        ]
    cutlass = job["cutlass"] if "/opt/cutlass" in str(command) else ""
    return name_of(Path(output_of(command)).stem, job, [job["inputs"], tools, cutlass, deciding]) + ".o"


def module_name(link: list[str], job: dict[str, Any]) -> str:
    """The objects' names cover everything else. An editable package links into a new folder each time."""
    file = Path(output_of(link)).name
    deciding = [file if word == output_of(link) else word for word in link]
    return name_of(file.split(".")[0], job, [job["inputs"], deciding]) + ".so"


def split_into_modules(
    commands: list[list[str]], march: str, job: dict[str, Any], tools: list[str]
) -> list[Module]:
    modules = []
    compiles: dict[str, list[str]] = {}
    for recorded in commands:
        # Debug information costs time and space, and changes no instruction.
        command = [march if word == "-march=native" else word for word in recorded if word != "-g"]
        if "-c" in command:
            original, renamed = output_of(command), str(OBJECTS / object_name(command, job, tools))
            compiles[original] = [renamed if word == original else word for word in command]
        else:
            link = [output_of(compiles[word]) if word in compiles else word for word in command]
            modules.append(Module(module_name(link, job), list(compiles.values()), link))
            compiles = {}
    return modules


def gcc_major() -> int:
    return int(subprocess.check_output(["gcc", "-dumpversion"], text=True).split(".")[0])


def march_for(cpu_baseline: str, gcc: int) -> str:
    return "-march=" + (cpu_baseline if gcc >= 11 else FIRST_CPU_OF_LEVEL.get(cpu_baseline, cpu_baseline))


def toolchain() -> list[str]:
    """What decides the machine code besides source and commands. The base's digest is no part of it."""
    release = platform.freedesktop_os_release()
    return [
        version("torch"),
        sysconfig.get_config_var("SOABI"),
        release["ID"] + release.get("VERSION_ID", ""),
        str(gcc_major()),
        subprocess.check_output(["nvcc", "--version"], text=True),
    ]


def build_modules(commands: list[list[str]], job: dict[str, Any]) -> None:
    modules = split_into_modules(commands, march_for(job["cpu_baseline"], gcc_major()), job, toolchain())
    compiles = list({output_of(each): each for module in modules for each in module.compiles}.values())
    if "only" in job:
        take_share(compiles, {module.name: module.link for module in modules}, job)
    missing = []
    for module in modules:
        if restore(module.name, Path(output_of(module.link))):
            print(f"reused {Path(output_of(module.link)).name}", flush=True)
        else:
            missing.append(module)
    if missing:
        wanted = {output_of(command) for module in missing for command in module.compiles}
        ways = [way for way in ways_to_compile(compiles, job) if way.output in wanted]
        run_ninja(ways, {module.name: module.link for module in missing}, job)
    for module in modules:
        shutil.copy(STORE / module.name, USED)
