"""What the stages that install packages have in common."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from imagebuilder.lock.lockfile import Pin
from imagebuilder.render.context import Content
from imagebuilder.render.plan import Copy, Instruction, Mount, Run, Stage
from imagebuilder.spec.platforms import IMAGE_PLATFORM

ONLINE = ("site", "ca")  # the secrets that build/site/with-site reads
ON_A_BARE_OS = (*ONLINE, "public-ca")
LINK_CUDA = f"link-cuda {IMAGE_PLATFORM.cuda_target}"


@dataclass
class Parts:
    """Stages and files as they are gathered, with what the image takes from them."""

    stages: list[Stage] = field(default_factory=list)
    files: dict[str, Content] = field(default_factory=dict)
    foundation: list[Instruction] = field(default_factory=list)  # rarely changed, so below the set-up step
    large: list[Copy] = field(default_factory=list)  # above that step, like the next two
    small: list[Copy] = field(default_factory=list)
    local: list[Copy] = field(default_factory=list)  # the user's own code, which changes most often
    protected: list[str] = field(default_factory=list)  # for build/finish/protect-packages

    def pins(self, name: str, pins: Iterable[Pin], *, conda: bool = False) -> Mount:
        self.files[f"pins/{name}.txt"] = pin_list(pins, conda=conda)
        return Mount("/pins", f"pins/{name}.txt")

    def add_conda(self, name: str, about: str, prefix: str, pins: tuple[Pin, ...]) -> list[Copy]:
        """Returns the link to the new stage, or none if there is nothing to install."""
        if not pins:
            return []
        install = Run(
            (f"with-site conda-layer /pins {prefix}",), (self.pins(name, pins, conda=True),), ONLINE
        )
        self.stages.append(Stage(name, "tools", about, (install,), listed(pins)))
        return [link(name)]

    def add_wheels(self, name: str, about: str, command: str, pins: tuple[Pin, ...]) -> Copy:
        install = Run((f"with-site {command}",), (self.pins(name, pins),), ONLINE)
        self.stages.append(Stage(name, "installer", about, (install,), listed(pins)))
        return link(name)


def pin_list(pins: Iterable[Pin], *, conda: bool) -> str:
    """As build/fetch's scripts read it."""
    return "".join(
        f"{pin.sha256} {pin.conda_path}\n"
        if conda
        else f"{pin.source} {pin.name}=={pin.version} {pin.sha256}\n"
        for pin in pins
    )


def link(stage: str) -> Copy:
    """A stage fills /out, and that becomes a layer that does not depend on those below it."""
    return Copy(("/out",), "/", stage, link=True, layer=stage)


def script(source: str) -> Mount:
    """A file or folder of dockerfiles/build, under /run."""
    return Mount(f"/run/{source.rpartition('/')[2]}", f"build/{source}")


def listed(pins: Iterable[Pin]) -> tuple[str, ...]:
    return tuple(f"{pin.name}=={pin.version}" for pin in pins)


def assignments(values: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(f"{name}={quoted(text)}" for name, text in values.items())


def quoted(text: str) -> str:
    """One Dockerfile word in which nothing is expanded."""
    return '"' + re.sub(r'(["\\$])', r"\\\1", text) + '"'
