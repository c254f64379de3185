"""Rules for a stack's conda packages: none may replace or contradict what the cell fixes."""

import re

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from imagebuilder.compat.checked import CheckedCell, Findings, Problem
from imagebuilder.spec.packages import name_of, pip_name_of

BRING_TORCH = ("pytorch", "pytorch-cpu", "pytorch-gpu", "torchaudio", "torchvision")
BRING_PYTHON = ("numpy", "pip", "python", *BRING_TORCH)


def conda_rules(cell: CheckedCell) -> Findings:
    v = cell.versions
    for spec in cell.stack.conda:
        name = name_of(spec)
        if v.accelerator.vendor_supplies_torch and name in BRING_PYTHON:
            yield Problem(
                f"The conda package {spec} brings its own Python, "
                f"and a {v.accelerator.release_title} image keeps the vendor's.",
                "List Python packages under `pip`.",
            )
        elif v.torch and name in BRING_TORCH:
            yield Problem(
                f"The conda package {spec} would replace the cell's torch=={v.torch} with conda's pytorch.",
                "List packages that need torch under `pip`.",
            )
        elif name in ("python", "numpy"):
            for held in (f"python=={v.python}.*", *cell.derived.pins):
                if pip_name_of(held) == name and _excludes(spec.removeprefix(name), held.removeprefix(name)):
                    message = f"The conda package {spec} conflicts with the cell's {held}."
                    yield Problem(message, "Drop or loosen it, or change the cell's versions.")


def _excludes(conda_range: str, pip_range: str) -> bool:
    """False for what only conda can read, such as a build or an alternative: its solver decides."""
    as_pip = re.sub(r"^[ =]([\d.]*\d)(\.?\*)?$", r"==\1.*", conda_range)
    try:
        return (SpecifierSet(as_pip) & pip_range).is_unsatisfiable()
    except InvalidSpecifier:
        return False
