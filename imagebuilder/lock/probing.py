"""Runs a package's build backend on a copy of its source, to learn what only its code can tell."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uv import find_uv_bin

from imagebuilder.errors import Refused
from imagebuilder.lock import uv
from imagebuilder.paths import BUILT_IN
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import conda_program, site_network
from imagebuilder.spec.direct import Direct
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import PYPI

PROBE = BUILT_IN / "dockerfiles/probe/read_metadata.py"
TOO_LARGE = re.compile(r"torch(vision|audio)?|triton|jax.*|flax|nvidia-(?!ml-py).*")  # to fetch for this
USUAL_IMPORTS = ("setuptools", "wheel", "packaging")  # that a setup.py takes for granted
MOST_SECONDS = 600


@dataclass(frozen=True)
class Target:
    """What a setup.py can see of a cell."""

    python: str
    torch: str = ""
    cuda: str = ""  # of torch's build


@dataclass(frozen=True)
class Probe:
    direct: Direct
    site: Site
    target: Target
    work: Path  # a scratch folder

    def install(self, requirements: Sequence[str]) -> None:
        """Into an environment with the cell's Python, since a setup.py may ask which it has."""
        python = self.work / "env/bin/python"
        if not python.exists():
            is_ours = self.target.python == "{}.{}".format(*sys.version_info)
            base = (
                sys.executable if is_ours else conda_program("python", self.site, f"{self.target.python}.*")
            )
            self._uv("venv", f"--python={base}", str(self.work / "env"))
        wanted = [text for text in requirements if not TOO_LARGE.fullmatch(pip_name_of(text))]
        self._uv("pip", "install", f"--python={python}", "--", *wanted, *USUAL_IMPORTS)

    def ask(self, folder: Path, job: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
        try:
            return self._ask(folder, job, environment)
        except Refused:
            # DeepSpeed asks more of torch than the stand-in has, and can do without it.
            with suppress(Refused):
                without = replace(self, target=replace(self.target, torch=""))
                return without._ask(folder, job, environment) | {"imports_torch": True}
            raise

    def _ask(self, folder: Path, job: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
        """The user's own variables are kept from it: they may hold logins, and must not change a lock."""
        cuda_home, job_file = self.work / "cuda", self.work / "job.json"
        nvcc, cuda = cuda_home / "bin/nvcc", self.target.cuda
        nvcc.parent.mkdir(parents=True, exist_ok=True)
        nvcc.write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {cuda}, V{cuda}.0'\n")
        nvcc.chmod(0o755)
        job_file.write_text(json.dumps({**job, **vars(self.target), "cuda_home": str(cuda_home)}))
        variables = {
            "PATH": f"{self.work}/env/bin:{nvcc.parent}:{os.environ.get('PATH', os.defpath)}",
            **{"HOME": str(self.work), "CUDA_HOME": str(cuda_home), "PYTHONUTF8": "1", "PYTHONHASHSEED": "0"},
            **{"TORCH_CUDA_ARCH_LIST": "8.0", "FORCE_CUDA": "1", **self.site.proxies, **environment},
        }
        command = [str(self.work / "env/bin/python"), "-B", str(PROBE), str(job_file)]
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=variables,
                input="",
                capture_output=True,
                errors="replace",
                timeout=MOST_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise self._failure(f"It did not finish in {MOST_SECONDS} seconds.") from None
        if done.returncode or not (self.work / "answer.json").exists():
            raise self._failure(done.stderr or done.stdout)
        return dict(json.loads((self.work / "answer.json").read_bytes()))

    def _uv(self, *words: str) -> None:
        with site_network(self.site, self.site.settings.pip_index):
            variables = {
                name: text for name, text in os.environ.items() if not re.match("UV_(?!.*CACHE)", name)
            }
            if index := self.site.index(PYPI):
                variables["UV_DEFAULT_INDEX"] = index
            command = [find_uv_bin(), "--no-config", "--quiet", "--color=never", *words]
            done = subprocess.run(
                command, cwd=self.work, env=variables, capture_output=True, errors="replace"
            )
        if done.returncode:
            if uv.NETWORK_TROUBLE.search(done.stderr):
                raise uv.failure(done.stderr, self.site)
            raise self._failure(done.stderr)

    def _failure(self, said: str) -> Refused:
        last = self.site.redact(said.replace(f"{self.work}/", "")).strip().splitlines()[-8:]
        return Refused(
            f"{self.direct.title}: its build does not say what it requires:\n"
            + "\n".join(f"  {line}" for line in last),
            f"Give it a recipe with what its build lacks, as in `recipes: {{{self.direct.name or 'NAME'}: "
            "{build_requires: [cython]}}`. With `version` and `requires` there, it is not asked.",
        )
