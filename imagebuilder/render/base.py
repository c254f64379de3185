"""The image that a cell starts from."""

import re
from dataclasses import dataclass

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.lock.lockfile import Lock, Pin
from imagebuilder.spec.accelerators import BaseKind


@dataclass(frozen=True)
class Base:
    reference: str  # its public name, never a mirror's
    os: str
    kind: BaseKind
    digest: str = ""  # known only once the engine has the image
    is_custom: bool = False  # the stack's own `base_image`
    variables: frozenset[str] | None = None  # those that it sets; known only once the engine has the image
    labels: tuple[str, ...] = ()  # their names

    def toolkit(self, lock: Lock) -> tuple[Pin, ...]:
        return lock.packages.toolkit if self.kind.needs_toolkit else ()


def nominal_base(cell: CheckedCell) -> Base:
    assert cell.versions.os
    plain_os = re.sub(r"(?=\d)", ":", cell.versions.os, count=1)
    usual = cell.derived.vendor_image if cell.base.is_vendors else plain_os
    own = cell.stack.base_image
    return Base(own or usual, cell.versions.os, cell.base, is_custom=bool(own))
