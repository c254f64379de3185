"""Renews dockerfiles/build/toolbox/pins. Every package stage runs again afterwards, so do it seldom."""

from imagebuilder.lock.conda import CondaSolver
from imagebuilder.paths import BUILT_IN
from imagebuilder.render.installing import pin_list
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.site.settings import load_settings
from imagebuilder.spec.platforms import IMAGE_PLATFORM

# What build/fetch's scripts call, and what the post-link scripts of conda packages take for granted.
PROGRAMS = (
    "bash",
    "coreutils",
    "curl",
    "findutils",
    "gawk",
    "grep",
    "gzip",
    "jq",
    "libarchive",
    "sed",
    "tar",
)
GLIBC = f"sysroot_{IMAGE_PLATFORM.conda_subdir}>=2.28"
UNUSED = (f"kernel-headers_{IMAGE_PLATFORM.conda_subdir}", "tzdata")

if __name__ == "__main__":
    site = Site(load_settings())
    with site_network(site):
        pins = CondaSolver(site, "").solve([*PROGRAMS, GLIBC])
    text = pin_list((pin for pin in pins if pin.name not in UNUSED), conda=True)
    (BUILT_IN / "dockerfiles/build/toolbox/pins").write_text(text)
