"""The stages that build packages from source, and install those that come from no index."""

from dataclasses import dataclass

from imagebuilder.compat.checked import CheckedCell, OpPlan
from imagebuilder.lock.lockfile import Lock, Pin
from imagebuilder.render.base import Base
from imagebuilder.render.compiled import (
    COMPILE,
    COMPILE_PROJECT,
    COMPILER_ENVIRONMENT,
    Compiled,
    plan_compiled,
)
from imagebuilder.render.direct import copied_source, installed, preparation
from imagebuilder.render.installing import LINK_CUDA, Parts, link, script
from imagebuilder.render.layers import heavy_group
from imagebuilder.render.os_packages import OS, os_with_apt
from imagebuilder.render.plan import Copy, Instruction, Mount, Run, Setting, Stage

MODULE_STORE = Mount("/compiled", cache="imagebuilder-compiled")
MUTEX = Mount("/run/mutex", cache="imagebuilder-compiling", locked=True)


def job_file(package: str) -> str:
    return f"jobs/{package}.json"


@dataclass(frozen=True)
class SourceBuilds:
    parts: Parts
    cell: CheckedCell
    lock: Lock
    base: Base
    tools: list[Copy]  # Python and the toolkit
    heavy: list[Copy]  # torch and its libraries

    def add(self, ops: OpPlan) -> dict[str, Copy]:
        """Returns each package's layer."""
        parts, lock = self.parts, self.lock
        packages = plan_compiled(self.cell, lock, ops)
        # A package of the stack's own that needs no torch waits for no compiler.
        compiled = [each for each in packages if each.uses_torch or each.pin.name not in lock.projects]
        if compiled:
            self._add_store()
        if indexed := {each.pin.name for each in compiled} - lock.projects.keys():
            self._add_compiler("", lock.packages.build, self.heavy, needs_apt=indexed != {"deepspeed"})
        for package in packages:
            self._add_package(package, compiles=package in compiled)
        for pin in lock.packages.direct:
            if pin.is_wheel:
                parts.stages.append(installed(parts, pin, lock.projects[pin.name]))
                parts.protected += [f"{pin.name}=={pin.version}"] * lock.projects[pin.name].extension
        names = [*(each.pin.name for each in packages), *(pin.name for pin in lock.packages.direct)]
        layers = {name: link(f"built-{name}") for name in names}
        if layers:
            parts.stages.append(Stage("built", "scratch", "All that was compiled", tuple(layers.values())))
        for name, folder in (("modules", "/modules"), ("wheels", "/wheel")) if compiled else ():
            copies = tuple(Copy((folder,), "/", f"compile-{each.pin.name}") for each in compiled)
            about = f"The compiled {name}, for `--target {name} --output DIR`"
            parts.stages.append(Stage(name, "scratch", about, copies))
        return layers

    def _add_store(self) -> None:
        restore = Run(
            ("/run/restore-modules",),
            (MODULE_STORE, Mount("/reusable", stage="reusable"), script("restore-modules")),
            why="They pass through a cache mount, so that having more of them makes no compiled package "
            "stale.",
        )
        again = Setting("ARG", ("RESTORE_AGAIN",))
        self.parts.stages += [
            Stage("reusable", "scratch", "Modules compiled before, from `--build-context reusable=DIR`"),
            Stage("restore", "base", "Those modules, into the builder's store", (again, restore)),
        ]

    def _add_compiler(
        self, suffix: str, wheels: tuple[Pin, ...], heavy: list[Copy], *, needs_apt: bool = True
    ) -> None:
        """DeepSpeed's ops need none of the stack's apt packages, so one more does not disturb them."""
        system = os_with_apt(self.parts, self.cell.stack) if needs_apt else OS
        needed = tuple(pin for pin in wheels if not (heavy and heavy_group(pin)))
        install = "install-wheels /pins --prefix /out/opt/env"
        layers = [*self.tools, *heavy]
        if needed:
            layers.append(
                self.parts.add_wheels(f"build-requirements{suffix}", "Wheels for compiling", install, needed)
            )
        link_cuda = [
            Run((f"/run/{LINK_CUDA}",), (script("finish/link-cuda"),))
        ] * self.base.kind.needs_toolkit
        instructions = (*layers, *link_cuda, Setting("ENV", COMPILER_ENVIRONMENT))
        self.parts.stages.append(
            Stage(f"compiler{suffix}", system, "Everything that compiling needs", instructions)
        )

    def _add_package(self, package: Compiled, *, compiles: bool) -> None:
        parts, pin, name = self.parts, package.pin, package.pin.name
        parts.files[job := job_file(name)] = package.job
        source: list[Instruction] = []
        mounts = [MUTEX] * compiles
        if project := self.lock.projects.get(name):
            with_torch = any(each.name == "torch" for each in project.build)
            self._add_compiler(f"-{name}", project.build, self.heavy * with_torch)
            source.append(copied_source(parts, self.cell, self.lock, pin))
            command = preparation(pin, project)
        else:
            parts.add_wheels(f"source-{name}", f"The source of {name}", "fetch-source /pins", (pin,))
            mounts.append(Mount("/src", "/src", f"source-{name}", writable=True))
            command = COMPILE if package.is_plain else COMPILE_PROJECT.format("")
        mounts += [MODULE_STORE, Mount("/run/restored", "/restored", "restore")] * compiles
        mounts += [
            script("compile"),
            *[script("project")] * (not package.is_plain),
            Mount("/run/job.json", job),
        ]
        why = (
            "The locked cache is a mutex: each package's compilers are sized to the whole machine." * compiles
        )
        run = Run((command,), tuple(mounts), why=why)
        compiler = f"compiler-{name}" if project else "compiler"
        parts.stages.append(
            Stage(f"compile-{name}", compiler, package.about, (*source, run), compiles=compiles)
        )
        why = "Copied, because Podman's cache does not look at what a mounted stage holds."
        wheel = Copy(("/wheel",), "/wheel", f"compile-{name}", why=why)
        plain = Stage(
            f"built-{name}", "installer", f"{name}, installed", (wheel, Run(("wheel-layer /wheel/*.whl",)))
        )
        parts.stages.append(installed(parts, pin, project, wheel) if project else plain)
        # The user's own package is theirs to install again.
        parts.protected += [f"{name}=={pin.version}"] * (package.uses_torch and pin.source != "path")
