"""For `imagebuilder compile`: lists a package's objects, compiles those that the job names, and stops."""

import json
import os
import sys
from pathlib import Path
from typing import Any, NoReturn

from ninja_build import run_ninja
from sources import TORCH_HEADER, directives, is_nvcc, source_of
from store import USED
from ways import OBJECTS, Way, ways_to_compile

OTHER_BUILD_SYSTEMS = ("cmake", "make", "meson", "ninja")


def take_share(compiles: list[list[str]], links: dict[str, list[str]], job: dict[str, Any]) -> NoReturn:
    ways = ways_to_compile(compiles, job)
    (USED / f"{job['name']}.json").write_text(json.dumps([described(way, links) for way in ways]))
    if job["only"]:
        run_ninja([way for way in ways if Path(way.output).name in job["only"]], {}, job)
    stop()


def described(way: Way, links: dict[str, list[str]]) -> dict[str, Any]:
    """What its cost is estimated from."""
    gpus = {word.partition("arch=")[2].partition(",")[0] for word in way.plain if "arch=compute_" in word}
    return {
        "name": Path(way.output).name,
        "modules": [name for name, link in links.items() if way.output in link],
        "gpus": sorted(gpus or {"default"}) if is_nvcc(way.plain) else [],
        "bytes": source_of(way.plain).stat().st_size,
        "reads_torch": any(include == TORCH_HEADER for include, _ in directives(way.plain, set())),
        "header": way.header.name if way.header else "",
    }


def stop_at_other_build_systems(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. Their objects cannot be listed, and each shard would compile them all for nothing."""
    if event == "subprocess.Popen":
        program, words = Path(os.fsdecode(arguments[0])).name, arguments[1]
        if program in OTHER_BUILD_SYSTEMS and "--version" not in words and str(OBJECTS) not in str(words):
            print(f"this package is built by {program}, and is left to `imagebuilder build`")
            stop()


def stop() -> NoReturn:
    """setuptools would take SystemExit for the end of setup.py, and go on to look for a wheel."""
    sys.stdout.flush()
    os._exit(0)
