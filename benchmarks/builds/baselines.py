"""The two Dockerfiles that imagebuilder is compared with. They get its pins, ops, GPUs and mirrors."""

import json
import re
import shutil
from pathlib import Path

import jinja2
lazy import hpccm
lazy from hpccm.building_blocks import apt_get
lazy from hpccm.primitives import baseimage, copy, environment, shell

from imagebuilder.render.base import Base
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import render
from imagebuilder.render.layers import heavy_group
from imagebuilder.render.os_packages import APT_PACKAGES
from imagebuilder.render.secrets import may_hold_a_login, site_secret
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import load_settings
from imagebuilder.spec.accelerators import NVIDIA_BASE

SITE_SCRIPTS = "--mount=type=bind,source=build/site,target=/run/site"
SITE_AS_SECRETS = "--mount=type=secret,id=site --mount=type=secret,id=ca"
# An older BuildKit hashes the whole image before a step with a secret, so imagebuilder avoids them too.
SITE_AS_FILES = "--mount=type=bind,source=site,target=/run/secrets"
SITE_SHELL = 'SHELL ["/run/site/with-site", "/bin/bash", "-euo", "pipefail", "-c"]'
CONDA_PREFIXES = {"conda": "/opt/conda", "python": "/opt/env", "cutlass": "/opt/cutlass"}
# DeepSpeed's op_builder: the variable that turns an op on, where it is not the op's own name.
OP_VARIABLES = {"async_io": "AIO", "dc": "DEEP_COMPILE"}


def conventional(base, cell, online):
    """What HPCCM's users write: pip, every op on all cores as DeepSpeed's install guide says, one stage."""
    hpccm.config.set_container_format("docker")
    stage = hpccm.Stage()
    stage += baseimage(image=base, _distro="ubuntu24", _docker_env=False)
    stage += apt_get(ospackages=[*APT_PACKAGES, "bzip2"])
    stage += copy(src="lists", dest="/tmp/lists")
    stage += shell(commands=["bash /tmp/lists/conda.sh", "rm -rf /tmp/mamba"], chdir=False)
    stage += environment(variables={"PATH": "/opt/env/bin:$PATH"})
    pip = "python -m pip install --no-cache-dir"
    stage += shell(
        commands=["python -m ensurepip", f"{pip} -r /tmp/lists/torch.txt -r /tmp/lists/rest.txt"], chdir=False
    )
    if cell.versions.deepspeed:
        build = '--no-build-isolation --config-settings=--build-option="build_ext -j$(nproc)"'
        stage += shell(
            commands=[". /tmp/lists/ops.sh", f"{pip} {build} $(cat /tmp/lists/deepspeed.txt)"], chdir=False
        )
    return re.sub(r"(?m)^RUN ", f"RUN {online} ", str(stage))


def tuned(base, cell, online):
    text = Path(__file__).with_name("tuned.Dockerfile").read_text()
    return jinja2.Template(text, trim_blocks=True, undefined=jinja2.StrictUndefined).render(
        base=base,
        online=online,
        list=lambda name: f"--mount=type=bind,source=lists/{name},target=/run/{name}",
        usual_apt=APT_PACKAGES,
        deepspeed=bool(cell.versions.deepspeed),
        stack=cell.stack,
    )


def write_context(folder, dockerfile_on, base, subject):
    """Returns the flags of its secrets. Steps reach the package mirrors the way that imagebuilder's do."""
    site = Site(load_settings())
    own = render(subject.cell, subject.lock, Base("unused", "debian12", NVIDIA_BASE)).context.files
    mounts = SITE_AS_SECRETS if may_hold_a_login(site, subject.lock) else SITE_AS_FILES
    dockerfile = dockerfile_on(base, subject.cell, f"{SITE_SCRIPTS} {mounts}")
    secrets = {"site": site_secret(site, subject.lock)}
    secrets |= {"ca": Path(site.settings.ca_bundle).read_text()} if site.settings.ca_bundle else {}
    files = {
        **{name: text for name, text in own.items() if name.startswith("build/site/")},
        **{f"lists/{name}": text for name, text in _lists(subject.lock.packages, own).items()},
        **{f"site/{name}": text for name, text in secrets.items()},
        "Dockerfile": re.sub(r"(?m)^(FROM .*)$", lambda line: f"{line[1]}\n{SITE_SHELL}", dockerfile),
    }
    shutil.rmtree(folder, ignore_errors=True)
    Context(files).write(folder)
    for file in subject.cell.stack.files:
        shutil.copytree(file.source, folder / "app")
    return [f"--secret=id={name},src={folder}/site/{name}" for name in secrets]


def _lists(packages, own):
    wheels = [pin for pin in packages.wheels if pin.is_wheel]
    return {
        "torch.txt": _requirements(pin for pin in wheels if heavy_group(pin)),
        "rest.txt": _requirements(pin for pin in wheels if not heavy_group(pin)),
        "build.txt": _requirements(pin for pin in packages.build if not heavy_group(pin)),
        "deepspeed.txt": _requirements(pin for pin in packages.wheels if not pin.is_wheel),
        "ops.sh": _ops_script(json.loads(job), packages) if (job := own.get("jobs/deepspeed.json")) else "",
        "conda.sh": _conda_script(packages, CONDA_PREFIXES),
        "uv.sh": _conda_script(packages, {"tools": "/opt/tools"}),
    }


def _ops_script(job, packages):
    variables = job["environment"] | {
        f"DS_BUILD_{OP_VARIABLES.get(op, op.upper())}": "1" for op in job["ops"]
    }
    variables |= {"CUTLASS_PATH": "/opt/cutlass"} if packages.cutlass else {}
    del variables["DS_NVCC_THREADS"]  # DeepSpeed then gives nvcc a thread for each core
    return "".join(f"export {name}='{value}'\n" for name, value in variables.items())


def _requirements(pins):
    return "".join(f"{pin.name}=={pin.version}\n" for pin in pins)


def _conda_script(packages, prefixes):
    micromamba = next(pin for pin in packages.tools if pin.name == "micromamba")
    lines = [
        "set -euo pipefail; mkdir -p /tmp/mamba; cd /tmp/mamba; export MAMBA_SSL_VERIFY=${SSL_CERT_FILE:-}",
        f'curl -fsSL "$CONDA_CHANNEL/{micromamba.conda_path}" | tar -xj bin/micromamba',
    ]
    for section, prefix in prefixes.items():
        if pins := [pin for pin in getattr(packages, section) if pin != micromamba]:
            urls = " ".join(f'"$CONDA_CHANNEL/{pin.conda_path}"' for pin in pins)
            lines += [
                f"printf '%s\\n' @EXPLICIT {urls} >list.txt",
                f"bin/micromamba create -y -q --no-rc -r /tmp/mamba/root -p {prefix} -f list.txt",
                f"rm -f {prefix}/compiler_compat/ld {prefix}/share/python_compiler_compat/ld",
            ]
    return "\n".join(lines) + "\n"
