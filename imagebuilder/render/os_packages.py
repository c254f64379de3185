"""The stages that install with apt: what every image has, and what a stack adds."""

import shlex
from collections.abc import Iterable

from imagebuilder.render.installing import ON_A_BARE_OS, ONLINE, Parts, quoted, script
from imagebuilder.render.plan import Run, Setting, Stage
from imagebuilder.spec.cell import Stack

APT_PACKAGES = (
    *("build-essential", "ca-certificates", "curl", "git", "libaio-dev", "ninja-build", "pkg-config"),
    *("openssh-client", "openssh-server", "pdsh", "libnss-wrapper", "tini", "iproute2", "procps"),
    *("ibverbs-providers", "ibverbs-utils", "rdma-core"),
)
OS_STAGES = (OS, OS_WITH_APT, APT) = ("os", "os-with-apt", "apt")


def os_stage(stack: Stack, week: str) -> Stage:
    """It has the stack's packages that name a version, which may hold back one of the others."""
    packages = _lines({*APT_PACKAGES, *stack.apt} - _added(stack))
    install = Run(
        ("/run/site/with-site /run/site/export-changes /run/site/install-apt --secure", *packages),
        (script("site"),),
        ON_A_BARE_OS,
        why="What they change is exported, to become a layer above the big ones.",
    )
    weekly = Setting("ARG", (f"WEEK={quoted(week)}",), why="A new week brings the OS's security updates.")
    return Stage(OS, "base", "OS packages", (weekly, install) if week else (install,))


def os_with_apt(parts: Parts, stack: Stack) -> str:
    """The stage that also has the stack's packages, whose headers and programs a source may need."""
    if not _added(stack):
        return OS
    install = Run(_install(stack), (script("site"),), ONLINE)
    parts.stages.append(Stage(OS_WITH_APT, OS, "The stack's OS packages, to compile with", (install,)))
    return OS_WITH_APT


def apt_stage(stack: Stack, parent: str) -> list[Stage]:
    """None unless the stack adds packages. In a layer of their own, one more leaves the others alone."""
    lines = (*_install(stack), "&& /run/after-apt")
    install = Run(lines, (script("site"), script("finish/after-apt")), ONLINE, layer=APT)
    return [Stage(APT, parent, "The stack's OS packages", (install,))] if _added(stack) else []


def _added(stack: Stack) -> set[str]:
    return {package for package in stack.apt if "=" not in package} - {*APT_PACKAGES}


def _install(stack: Stack) -> tuple[str, ...]:
    return ("/run/site/with-site /run/site/install-apt", *_lines(_added(stack)))


def _lines(packages: Iterable[str]) -> list[str]:
    return [f"  {shlex.quote(name)}" for name in sorted(packages)]
