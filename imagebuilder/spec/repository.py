"""Finds what a repository needs: its dependency files, its optional parts, and whether it is a package."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.pyproject import ProjectFile
from imagebuilder.spec.packaging_files import is_package, setup_text
from imagebuilder.spec.wording import quoted, shown, suggestion

FOR_TRAINING = ("deepspeed", "train", "training", "gpu", "cuda", "torch")  # the extras that are taken unasked
_OF_THE_PROJECT = ("uv.lock", "pyproject.toml", "setup.py", "setup.cfg")
_REQUIREMENTS = (
    "requirements.txt",
    *(f"requirements/{name}.txt" for name in ("requirements", "base", "common", "core", "main", "runtime")),
    "requirements.in",
)
_ENVIRONMENTS = ("environment.yml", "environment.yaml", "conda.yml", "conda.yaml", "env.yml", "env.yaml")


@dataclass(frozen=True)
class Repository:
    root: Path | None  # of its code; None where only dependency files were named
    files: tuple[Path, ...]  # for the stack's `requirements`
    is_package: bool = False
    name: str = ""  # of that package; a setup.py has to be run to tell
    project_file: Path | None = None  # the one among them that has extras and groups
    offered: Mapping[str, Path | None] = frozendict()  # its extras, with the file for those that are one
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    passed_over: tuple[Path, ...] = ()

    @property
    def project_extras(self) -> list[str]:
        return [name for name in self.extras if not self.offered.get(name)]

    @property
    def left_out(self) -> list[str]:
        return [name for name in self.offered if name not in self.extras]

    @property
    def all_files(self) -> list[Path]:
        return list(dict.fromkeys([*self.files, *filter(None, map(self.offered.get, self.extras))]))

    def with_parts(self, extras: Sequence[str] | None, groups: Sequence[str]) -> Repository:
        """With no `extras` given, those for training."""
        if extras is None:
            extras = [name for name in FOR_TRAINING if name in self.offered]
        for name in extras:
            if canonicalize_name(name) not in self.offered:
                otherwise = f"It has {', '.join(self.offered) or 'none'}."
                fix = suggestion(name, self.offered, otherwise)
                raise BadInput(f"the repository has no extra {quoted(name)}", fix)
        if groups and not self.project_file:
            raise BadInput("--group needs a pyproject.toml or a lock file that lists the dependencies")
        chosen = tuple(dict.fromkeys(map(canonicalize_name, extras)))
        return replace(self, extras=chosen, groups=tuple(groups))


def read_repository(sources: Sequence[Path]) -> Repository:
    """A folder, or a file that describes its project, gives the code. Any other file adds requirements."""
    for source in sources:
        if not (source.is_dir() or source.is_file()):
            raise BadInput(f"cannot find {shown(source)}", "Give --from a folder or a dependency file.")
    own = [source for source in sources if source.is_dir() or source.name in _OF_THE_PROJECT]
    more = [source.parent.resolve() / source.name for source in sources if source not in own]
    if len(own) > 1:
        fix = "Start from one, and add the others to the stack's `pip` list."
        raise BadInput(f"{shown(own[0])} and {shown(own[1])} are both projects", fix)
    found = _project(own[0], may_be_bare=bool(more)) if own else Repository(None, ())
    project_file = found.project_file or next((path for path in more if path.suffix == ".toml"), None)
    passed_over = tuple(path for path in found.passed_over if path not in more)
    return replace(found, files=(*found.files, *more), project_file=project_file, passed_over=passed_over)


def _project(source: Path, may_be_bare: bool) -> Repository:
    root = (source if source.is_dir() else source.parent).resolve()
    pyproject = root / "pyproject.toml"
    offer = ProjectFile(pyproject) if pyproject.is_file() else None
    locks = _present(root, ["uv.lock"] * bool(offer) + ["pylock.toml"])
    listed = _present(root, _REQUIREMENTS)[:1] + _present(root, _ENVIRONMENTS)[:1]
    package, setup = is_package(root), setup_text(root)
    if locks and source.name not in _OF_THE_PROJECT[1:]:
        files = locks[:1]
    elif offer and offer.is_static and (any(offer.dependencies()) or not listed):
        files = [pyproject]
    elif package and "install_requires" in setup:
        # Naming the file that it reads lets the offline check see the requirements too.
        files = [path for path in listed[:1] if path.name in setup]
    else:
        files = listed[:1]
    if not (files or package or may_be_bare):
        raise BadInput(
            f"{shown(root)} has no dependency file",
            "Looked for uv.lock, pylock.toml, pyproject.toml, setup.py, requirements.txt, "
            "requirements/base.txt and environment.yml. Name another with a second --from.",
        )
    extras = _optional_files(root, files) | dict.fromkeys(offer.extras if offer else ())
    return Repository(
        root,
        tuple(files),
        package,
        offer.name if offer else "",
        project_file=next((path for path in files if path in (*locks, pyproject)), None),
        offered=extras,
        passed_over=tuple(path for path in (*locks, *listed) if path not in files),
    )


def _present(root: Path, names: Sequence[str]) -> list[Path]:
    return [root / name for name in names if (root / name).is_file()]


def _optional_files(root: Path, taken: Sequence[Path]) -> dict[str, Path | None]:
    """requirements/deepspeed.txt and requirements-deepspeed.txt both stand for an extra of that name."""
    paths = sorted([*root.glob("requirements[-_.]*.txt"), *root.glob("requirements/*.txt")])
    return {
        canonicalize_name(re.sub(r"^requirements[-_.]", "", path.stem)): path
        for path in paths
        if path not in taken and path.is_file()
    }
