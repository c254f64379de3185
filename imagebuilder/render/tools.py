"""The system in which packages are installed. It holds nothing of the base, so every base shares them."""

from imagebuilder.lock.lockfile import Lock
from imagebuilder.render.installing import ON_A_BARE_OS, ONLINE, Parts, listed, script
from imagebuilder.render.plan import Copy, Run, Setting, Stage
from imagebuilder.spec.platforms import IMAGE_PLATFORM

ENVIRONMENT = (
    "PATH=/opt/build:/usr/bin",
    "CURL_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt",
    f"WHEEL_PLATFORM={IMAGE_PLATFORM.machine}-manylinux_2_40",  # any: the lock's hash picks the file
)


def add_tools(parts: Parts, lock: Lock) -> None:
    mounts = (script("site"), script("fetch"), script("toolbox"))
    make = Run(("/run/site/with-site /run/toolbox/make-toolbox",), mounts, ON_A_BARE_OS)
    pins = parts.pins("tools", lock.packages.tools, conda=True)
    instructions = (
        Copy(("/out",), "/", "toolbox", why="The same files on any base, so what follows stays cached."),
        Setting("ENV", ENVIRONMENT),
        Copy(("build/site/with-site", "build/site/public-sources", "build/fetch/"), "/opt/build/"),
        Run(("with-site install-conda /pins /opt/tools",), (pins,), ONLINE),
    )
    about = "Installers, of which only uv reaches the image"
    parts.stages += [
        Stage("toolbox", "base", "A shell and tools from conda-forge", (make,)),
        Stage("tools", "scratch", about, instructions, listed(lock.packages.tools)),
        Stage("uv", "tools", "uv", (Run(("/run/uv-layer",), (script("uv-layer"),)),)),
    ]
