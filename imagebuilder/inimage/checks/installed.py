"""Checks that the installed packages are the locked ones, and fit together."""

import json
import platform
import re
import sys
from pathlib import Path

from imagebuilder.inimage.checks.outcome import Failed, capture, fail_on, key_lines, output_of
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.inimage.packages import canonical, drift, installed_wheels, same_version, wheel_versions

PIP_COMPLAINT = re.compile(r"(\S+) \S+ (?:requires |has requirement |is not supported)(?:.*you have (\S+))?")
WRONG_VERSION = re.compile(r"\S+ \S+ has requirement .*, but you have (\S+) (\S+)\.$")
MISSING = re.compile(r"\S+ \S+ requires (\S+), which is not installed\.$")


def versions_match(manifest: Manifest) -> str:
    system = platform.freedesktop_os_release()
    found = wheel_versions()
    found |= {"python": platform.python_version(), "os": system["ID"] + system.get("VERSION_ID", "")}
    stated = {name: getattr(manifest, name) for name in ("os", "python", "torch", "deepspeed")}
    if manifest.gaudi and "deepspeed" in found:
        del stated["deepspeed"]  # the fork is chosen by Gaudi release, and numbers itself
    fail_on(
        drift(manifest)
        + [
            f"{name} is {found.get(name, 'not installed')}; the image says {version}"
            for name, version in stated.items()
            if version and not re.match(re.escape(version) + r"(?!\d)", found.get(name, ""))
        ]
    )
    conda_packages = sum(len(packages) for packages in manifest.conda.values())
    return f"{len(manifest.wheels)} wheels and {conda_packages} conda packages equal the lock"


def pip_check_passes(manifest: Manifest) -> str:
    done = capture(sys.executable, "-m", "pip", "check", "--disable-pip-version-check")
    if not done.returncode:
        return "no broken requirements"
    complaints = [match for line in done.stdout.splitlines() if (match := PIP_COMPLAINT.match(line))]
    if not complaints:
        raise Failed(f"pip check did not run\n{key_lines(done.stdout)}")
    unexplained = [match for match in complaints if not _is_overridden(match.string, manifest)]
    fail_on([match.string for match in unexplained if any(_is_ours(n, manifest) for n in match.groups(""))])
    counts = {
        "that the stack's overrides explain": len(complaints) - len(unexplained),
        "among the vendor's own packages": len(unexplained),
    }
    exceptions = " and ".join(f"{count} {why}" for why, count in counts.items() if count)
    return f"no broken requirements, apart from {exceptions}"


def nothing_is_installed_twice(manifest: Manifest) -> str:
    wheels = {name: copies for name, copies in installed_wheels().items() if _is_ours(name, manifest)}
    problems = []
    for name, copies in wheels.items():
        # The vendor's system Python is meant to shadow apt's packages with pip's.
        rivals = [copy for copy in copies if not manifest.gaudi or copy.folder == copies[0].folder]
        if len(rivals) > 1:
            places = " and ".join(f"{copy.version} in {copy.folder}" for copy in rivals)
            problems.append(f"{name} is installed more than once: {places}")
    fail_on(problems)
    return f"each of {len(wheels)} packages is installed once"


def conda_works(manifest: Manifest) -> str:
    prefix = Path("environment").absolute()
    created = output_of("conda", "create", "--offline", "--yes", "--quiet", "--prefix", prefix)
    if not (prefix / "conda-meta").is_dir():
        raise Failed(f"conda create made no environment\n{key_lines(created)}")
    activated = capture("bash", "-c", 'conda activate "$1" && echo "active:$CONDA_PREFIX"', "bash", prefix)
    if f"active:{prefix}" not in activated.stdout.splitlines():
        raise Failed(f"conda activate does not work in bash\n{key_lines(activated.stdout)}")
    channels = json.loads(output_of("conda", "config", "--show", "channels", "--json"))["channels"]
    return f"conda created and activated an environment; its channels are {', '.join(channels) or 'unset'}"


def _is_overridden(complaint: str, manifest: Manifest) -> bool:
    """An override explains only what the lock has: that version, or the package's absence."""
    if missing := MISSING.match(complaint):
        name = canonical(missing[1])
        return name in manifest.overridden and name not in manifest.wheels
    if wrong := WRONG_VERSION.match(complaint):
        name = canonical(wrong[1])
        return name in manifest.overridden and same_version(wrong[2], manifest.wheels.get(name, wrong[2]))
    return False


def _is_ours(package: str, manifest: Manifest) -> bool:
    """A Gaudi image keeps the vendor's packages as they come, flaws included."""
    return not manifest.gaudi or canonical(package) in {*manifest.wheels, "deepspeed"}
