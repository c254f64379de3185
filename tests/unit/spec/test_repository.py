"""Which of a repository's files `init --from` takes, and the stack that it makes of them."""

from pathlib import Path

import pytest

from imagebuilder.spec.packaging_files import imports_torch, named_python, would_be_taken_for_a_package
from imagebuilder.spec.repository import read_repository
from imagebuilder.spec.repository_stack import RepositoryStack

PROJECT = '[project]\nname = "x"\nversion = "1"\ndependencies = ["a"]\n'
BUILT = PROJECT + '[build-system]\nrequires = ["setuptools"]\n'
DYNAMIC = BUILT.replace('dependencies = ["a"]', 'dynamic = ["dependencies"]')
EXTRAS = PROJECT + '[project.optional-dependencies]\nGPU = ["g"]\ndocs = ["d"]\n'
LISTED = {"requirements.txt": "b", "environment.yml": "dependencies: [pip]"}


def repository(write, files, *sources):
    for name, text in files.items():
        write(name, text)
    return read_repository(list(map(Path, sources or ["."])))


def names(paths):
    return [str(path.relative_to(Path.cwd())) for path in paths]


@pytest.mark.parametrize(
    ("files", "taken", "is_package"),
    [
        ({"uv.lock": "", "pyproject.toml": BUILT, **LISTED}, ["uv.lock"], True),
        ({"pyproject.toml": PROJECT, **LISTED}, ["pyproject.toml"], False),
        ({"pyproject.toml": BUILT + "[tool.uv]\npackage = false"}, ["pyproject.toml"], False),
        ({"pyproject.toml": BUILT.replace('"a"', ""), **LISTED}, ["requirements.txt"], True),
        ({"pyproject.toml": "[tool.ruff]", **LISTED}, ["requirements.txt"], False),
        ({"pyproject.toml": DYNAMIC, "setup.py": "setup(install_requires=[])", **LISTED}, [], True),
        (
            {"setup.py": "setup(install_requires=of('requirements.txt'))", **LISTED},
            ["requirements.txt"],
            True,
        ),
        ({"setup.py": "setup()", **LISTED}, ["requirements.txt"], True),
        ({"requirements/base.txt": "", "requirements/docs.txt": ""}, ["requirements/base.txt"], False),
        ({"environment.yaml": ""}, ["environment.yaml"], False),
    ],
)
def test_the_precedence_of_files(write, files, taken, is_package):
    found = repository(write, files)
    assert (names(found.files), found.is_package) == (taken, is_package)


def test_a_named_file_passes_over_the_lock_or_adds_or_stands_alone(write):
    files = {"uv.lock": "", "pyproject.toml": PROJECT, **LISTED}
    assert names(repository(write, files, "pyproject.toml").files) == ["pyproject.toml"]
    assert names(repository(write, files, ".", "requirements.txt").files) == ["uv.lock", "requirements.txt"]
    assert repository(write, files, "requirements.txt").root is None


def test_training_extras_are_the_default_whether_listed_or_in_files(write, refusal):
    found = repository(write, {"pyproject.toml": EXTRAS, "requirements/deepspeed.txt": "deepspeed"})
    Path("stacks").mkdir()

    def pip(extras):
        return set(RepositoryStack(found.with_parts(extras, ()), Path("stacks/x.yaml")).read().pip)

    assert (pip(None), pip(["docs"]), pip([])) == ({"a", "g", "deepspeed"}, {"a", "d"}, {"a"})
    assert "docs" in refusal(found.with_parts, ["doc"], ())


@pytest.mark.parametrize("folder", ["my repo", "a: b", "#1", "é'\""])
def test_any_folders_name_stays_a_path(write, folder):
    found = repository(write, {f"{folder}/requirements.txt": "b"}, folder)
    Path("stacks").mkdir()
    stack = RepositoryStack(found, Path("stacks/x.yaml")).read()
    assert (stack.pip, stack.files[0].source) == (("b",), Path(folder).resolve())
    assert stack.workdir == stack.files[0].destination


def test_a_folder_with_nothing_to_read_is_refused(write, refusal):
    assert "has no dependency file" in refusal(repository, write, {"train.py": ""})
    assert "cannot find" in refusal(repository, write, {}, "missing")


@pytest.mark.parametrize(
    ("files", "folder", "taken"),
    [
        ({"pyproject.toml": BUILT}, "stacks", True),
        ({"pyproject.toml": BUILT}, "training-image/stacks", False),
        ({"pyproject.toml": BUILT, "src/x.py": ""}, "stacks", False),
        ({"pyproject.toml": BUILT + '[tool.setuptools]\npackages = ["x"]'}, "stacks", False),
        ({"setup.py": "setup(packages=find_packages())"}, "stacks", False),
    ],
)
def test_a_new_folder_can_break_automatic_discovery(write, files, folder, taken):
    root = repository(write, files).root
    assert would_be_taken_for_a_package(root / folder, root) == taken


def test_only_the_repositorys_own_code_asks_for_torch(write):
    write("venv/pyvenv.cfg", "")
    write("venv/lib/a.py", "import torch")
    write("a.py", "import torchmetrics")
    write(".python-version", "3.11.9\r\n".encode("utf-16"))
    assert (imports_torch(Path()), named_python(Path())) == (False, "3.11")
    write("models/b.py", "from torch import nn")
    assert imports_torch(Path())
