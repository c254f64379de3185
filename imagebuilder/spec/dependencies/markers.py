"""Environment markers. An image's system is known, so all that a marker leaves open is the cell's Python."""

from functools import cache
from itertools import groupby

from packaging.markers import InvalidMarker, Marker, UndefinedComparison, UndefinedEnvironmentName

from imagebuilder.errors import BadInput
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.spec.wording import quoted

type Pythons = frozenset[int]  # minor releases of Python 3

EVERY_PYTHON: Pythons = frozenset(range(7, 21))
_IMAGE = frozendict(
    implementation_name="cpython",
    os_name="posix",
    platform_machine=IMAGE_PLATFORM.machine,
    platform_python_implementation="CPython",
    platform_release="5.4",
    platform_system="Linux",
    platform_version="",
    sys_platform="linux",
)


@cache
def pythons_of(
    marker: Marker | str | None, extras: frozenset[str] = frozenset(), groups: frozenset[str] = frozenset()
) -> Pythons:
    """Those on which it holds, each at its newest patch. Only a lock's markers name extras and groups."""
    if not marker:
        return EVERY_PYTHON

    def holds(parsed: Marker, minor: int) -> bool:
        python = dict.fromkeys(("python_full_version", "implementation_version"), f"3.{minor}.99")
        chosen = {"extras": extras, "dependency_groups": groups}
        return parsed.evaluate({**_IMAGE, **python, **chosen, "extra": "", "python_version": f"3.{minor}"})

    try:
        parsed = Marker(str(marker))
        return frozenset(minor for minor in EVERY_PYTHON if holds(parsed, minor))
    except InvalidMarker, UndefinedComparison, UndefinedEnvironmentName, RecursionError:
        fix = "Write one such as python_version < '3.13'."
        raise BadInput(f"{quoted(str(marker))} is not a valid marker", fix) from None


def marker_for(pythons: Pythons) -> str:
    """Empty for every Python. There must be at least one."""
    ranges = []
    for included, run in groupby(sorted(EVERY_PYTHON), pythons.__contains__):
        minors = list(run)
        bounds = ((">=", minors[0], minors[0] - 1), ("<", minors[-1] + 1, minors[-1] + 1))
        if included:
            ranges.append(
                " and ".join(
                    f'python_version {sign} "3.{minor}"'
                    for sign, minor, outside in bounds
                    if outside in EVERY_PYTHON
                )
            )
    return " or ".join(ranges)


def only_on(requirement: object, pythons: Pythons) -> str:
    """The requirement with its marker replaced."""
    return "; ".join(filter(None, [str(requirement).partition(";")[0], marker_for(pythons)]))
