"""A stack's `env` as a Dockerfile's ENV, which fills in the image's own variables and nothing of the host."""

import re

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.errors import BadInput
from imagebuilder.render.base import Base
from imagebuilder.render.describe import environment_for
from imagebuilder.render.plan import Setting
from imagebuilder.spec.environment import refers_to, required_names

ESCAPED = {"$$": r"\$", "$": r"\$", '"': r"\"", "\\": r"\\"}


def stack_variables(cell: CheckedCell) -> list[Setting]:
    """A stack's own library path may replace the image's, and must not hide the driver."""
    values, drivers = dict(cell.stack.env), cell.versions.accelerator.driver_folders
    libraries = values.get("LD_LIBRARY_PATH")
    if libraries is not None and not refers_to("LD_LIBRARY_PATH", libraries):
        missing = (folder for folder in drivers if folder not in libraries.split(":"))
        values["LD_LIBRARY_PATH"] = ":".join(filter(None, (libraries, *missing)))
    # Within one instruction, every value sees the variables as they were before it.
    words = tuple(f'{name}="{_escaped(value)}"' for name, value in values.items())
    return [Setting("ENV", words)] if words else []


def require_known_variables(cell: CheckedCell, base: Base) -> None:
    """A name that nothing sets was most likely meant as text. On an unknown base the engine decides."""
    if not cell.stack.env or (base.variables is None and (base.is_custom or base.kind.is_vendors)):
        return
    known = {"PATH", *environment_for(cell, base), *(base.variables or ())}
    known |= {"LD_LIBRARY_PATH"} if cell.versions.accelerator.driver_folders else set()
    for name, value in cell.stack.env.items():
        if unknown := min(required_names(value) - known, default=None):
            raise BadInput(
                f"{cell.stack.origins.get(f'env {name}', cell.stack.name)}: {name} uses ${unknown}, "
                "which neither the image nor an earlier entry of env sets",
                f"For the text ${unknown} itself, write $${unknown}. This machine's variables are not read; "
                f"pass one with `imagebuilder run --env {name}=...`.",
            )


def _escaped(value: str) -> str:
    return re.sub(r'\$\$|\$(?!\{)|["\\]', lambda found: ESCAPED[found[0]], value)
