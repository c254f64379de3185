"""`uv sync` on the image's environment. It removes nothing, and keeps torch and what is bound to it."""

import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from imagebuilder.inimage.packages import canonical, same_version
from imagebuilder.inimage.uv.target import writable_environment

PROTECTED = Path("/opt/imagebuilder/protected.txt")
# Those of another torch have other names, and would write over the files of the image's.
CUDA_LIBRARY = re.compile(
    r"(pytorch-)?triton|nvidia-(cu(?!tlass|dnn-frontend)|nccl|nvjitlink|nvshmem|nvtx).*"
)
EXACTLY = re.compile(r"([\w.-]+)(?:\[.*\])? ?\(?==")


def guarded_sync(command: list[str], *, terse: bool = False) -> int:
    kept = _kept()
    with writable_environment(sees_the_image=True) as variables:
        environment = os.environ | variables
        wanted = _would_install(command, environment) if kept or terse else {}
        skipped = {*kept, *(filter(CUDA_LIBRARY.fullmatch, wanted) if "torch" in kept else ())}
        for name, version in wanted.items():
            if name in kept and not name.startswith("nvidia-") and not same_version(kept[name], version):
                print(f"uv: keeping the image's {name} {kept[name]}; uv.lock has {version}", file=sys.stderr)
        flags = ["--inexact", *(f"--no-install-package={name}" for name in sorted(skipped))]
        flags += ["--quiet"] * (terse and wanted.keys() <= skipped)
        return subprocess.call([*command, *flags], env=environment, stdin=subprocess.DEVNULL)


def _kept() -> dict[str, str]:
    """With their versions: what pip may not replace, what needs this very torch, and what that pins."""
    kept = dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", PROTECTED.read_text(encoding="utf-8")))
    if "torch" not in kept:
        return kept
    installed = {canonical(each.metadata["Name"] or ""): each for each in metadata.distributions()}
    pins = {
        name: {canonical(found[1]) for text in each.requires or () if (found := EXACTLY.match(text))}
        for name, each in installed.items()
    }
    bound = {name for name in pins if "torch" in pins[name]} | pins.get("torch", set())
    return {name: installed[name].version for name in bound & installed.keys()} | kept


def _would_install(command: list[str], environment: dict[str, str]) -> dict[str, str]:
    """If this fails, so does the command, which then says why."""
    loud = [word for word in command if not re.fullmatch(r"-q+|--quiet|--dry-run", word)]
    trial = subprocess.run(
        [*loud, "--inexact", "--dry-run"], env=environment, capture_output=True, errors="replace"
    )
    plain = re.sub(r"\x1b\[[\d;]*m", "", trial.stderr)
    return dict(re.findall(r"(?m)^ [+~] ([\w.-]+)(?:==| @ )(\S+)", plain))
