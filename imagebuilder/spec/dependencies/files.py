"""Reads the files under a stack's `requirements`, each by its kind."""

import re
from pathlib import Path

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies.needs import INSTALL_IT, Needs
from imagebuilder.spec.dependencies.requirements import RequirementsReader
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.models import RequirementsEntry
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY, pytorch_index
from imagebuilder.spec.wording import shown
lazy from imagebuilder.spec.dependencies.conda import read_environment
lazy from imagebuilder.spec.dependencies.project import read_project
lazy from imagebuilder.spec.dependencies.pylock import read_pylock
lazy from imagebuilder.spec.dependencies.uv_lock import read_uv_lock

_NOT_READ = {
    "setup.py": INSTALL_IT,
    "setup.cfg": INSTALL_IT,
    "poetry.lock": "Name the output of `poetry export`.",
    "pdm.lock": "Name the output of `pdm export`.",
    "Pipfile": "Name the output of `pipenv requirements`.",
    "Pipfile.lock": "Name the output of `pipenv requirements`.",
    "pixi.toml": "Name the output of `pixi workspace export conda-environment`.",
    "pixi.lock": "Name the output of `pixi workspace export conda-environment`.",
}


def read_dependency_file(needs: Needs, entry: RequirementsEntry, folder: Path) -> None:
    path, name = existing_path(folder, entry.file), Path(entry.file).name
    if path.is_dir():
        raise BadInput(f"{shown(path)} is a folder", INSTALL_IT)
    if name in _NOT_READ:
        raise BadInput(f"{name} cannot be read", _NOT_READ[name])
    if name == "uv.lock":
        read_uv_lock(needs, path, entry.extras, entry.groups)
    elif name.endswith(".toml"):
        read = read_pylock if name.startswith("pylock.") else read_project
        read(needs, path, entry.extras, entry.groups)
    elif entry.extras or entry.groups:
        fix = "Only pyproject.toml, uv.lock and pylock.toml have them."
        raise BadInput(f"{shown(path)} has no extras or groups", fix)
    elif name.endswith((".yml", ".yaml")):
        read_environment(needs, path)
    else:
        RequirementsReader(needs, path.parent).read(path)


def settle_torch_build(needs: Needs) -> None:
    """What only follows from all the files together."""
    for text in needs.pip:
        with needs.at(needs.origins[text]):
            needs.hint_at_torch_build(text, needed=True)
    builds = [value for key, value in needs.wishes if key == "torch_build"]
    if not {*map(pip_name_of, (*needs.pip, *needs.constraints))}.intersection(TORCH_FAMILY):
        needs.wishes = {key: wish for key, wish in needs.wishes.items() if wish.key != "torch_build"}
    elif not builds and needs.hinted_build:
        needs.wishes["torch_build", needs.hinted_build.value] = needs.hinted_build
    for text in needs.pip if builds and not needs.indexes else ():
        # As with xformers==0.0.28+cu118, which only PyTorch's index has.
        if (local := re.search(r"\+(cu\d+)\b", text)) and local[1] in builds:
            needs.pip_sources.setdefault(pip_name_of(text), pytorch_index(local[1]).alias)
