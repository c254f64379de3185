import pytest

from imagebuilder.spec.dependencies.pyproject import offered
from imagebuilder.spec.direct import Direct

PROJECT = """
    [project]
    name = "Demo_App"
    requires-python = ">=3.10"
    dependencies = [
        # "rich" is for the log
        "rich",
        "colorama; sys_platform == 'win32'",
        "tomli; python_version < '3.11'",
    ]
    [project.optional-dependencies]
    Train = ["wandb", "demo-app[eval]; python_version >= '3.12'"]
    eval = ["lm-eval", "demo_app[train]"]
    docs = ["sphinx"]
    [dependency-groups]
    dev = ["ruff", {include-group = "Test"}]
    test = ["pytest", {include-group = "test"}]
"""


@pytest.fixture
def project(write, stack):
    def project(text, choices=""):
        write("pyproject.toml", text)
        return stack(f"requirements: {{file: ../pyproject.toml, {choices}}}")

    return project


def test_dependencies_come_with_their_lines(project):
    stack = project(PROJECT)
    assert stack.pip == ("rich", 'tomli; python_version < "3.11"')
    assert stack.origins["rich"] == "pyproject.toml:6"
    assert [(wish.key, wish.value, wish.origin) for wish in stack.wishes] == [
        ("python", ">=3.10", "pyproject.toml:3")
    ]


def test_extras_may_name_each_other(project):
    pip = project(PROJECT, "extras: train").pip
    assert {"wandb", 'lm-eval; python_version >= "3.12"'} <= set(pip)
    assert not [text for text in pip if text.startswith(("demo", "sphinx"))]


@pytest.mark.parametrize(
    ("setting", "choices", "added"),
    [
        ("", "groups: dev", ["ruff", "pytest"]),
        ("default-groups = ['test']", "", ["pytest"]),
        ("default-groups = 'all'", "", ["ruff", "pytest"]),
        ("default-groups = ['test']", "groups: []", []),
        ("dev-dependencies = ['mypy']", "groups: dev", ["mypy", "ruff", "pytest"]),
    ],
)
def test_groups(project, setting, choices, added):
    assert list(project(f"{PROJECT}    [tool.uv]\n    {setting}", choices).pip[2:]) == added


def test_what_a_project_offers(write):
    conflicts = "conflicts = [[{extra = 'docs'}, {group = 'test'}]]"
    offer = offered(write("pyproject.toml", f"{PROJECT}    [tool.uv]\n    {conflicts}"))
    assert (offer.name, offer.is_static, list(offer.extras)) == ("demo-app", True, ["train", "eval", "docs"])
    assert offer.groups == {"dev": ("ruff", "pytest"), "test": ("pytest",)}
    assert offer.conflicts == ({("extra", "docs"), ("group", "test")},)


def test_setuptools_takes_dependencies_from_files(write, project):
    write("base.txt", "# tools\nrich")
    write("train.txt", "wandb")
    text = """
        [project]
        name = "a"
        dynamic = ["dependencies", "optional-dependencies"]
        [tool.setuptools.dynamic]
        dependencies = {file = "base.txt"}
        optional-dependencies.train = {file = ["train.txt"]}
    """
    stack = project(text, "extras: train")
    assert (stack.pip, stack.origins["rich"]) == (("rich", "wandb"), "base.txt:2")


SOURCES = """
    [project]
    name = "a"
    dependencies = ["torch==2.9.1", "kernels[fast]>=1", "ours", "old"]
    optional-dependencies = {gpu = ["torch"], amd = ["torch"]}
    [tool.uv]
    conflicts = [[{extra = "gpu"}, {extra = "amd"}]]
    index = [
        {name = "cuda", url = "http://localhost/whl/cu128", explicit = true},
        {name = "rocm", url = "http://localhost/whl/rocm6.4", explicit = true},
        {name = "Corp", url = "http://localhost/simple/", explicit = true},
    ]
    [tool.uv.sources]
    torch = [{index = "cuda", extra = "gpu"}, {index = "rocm", extra = "amd"}]
    kernels = {git = "http://localhost/k.git", tag = "v1", subdirectory = "py"}
    ours = {index = "Corp"}
    unused = {path = "gone"}
    old = [
        {url = "http://localhost/old-1.tar.gz", marker = "python_version < '3.12' and os_name == 'posix'"},
        {path = "gone", marker = "sys_platform == 'darwin'"},
    ]
"""


def test_uvs_sources(project):
    stack = project(SOURCES, "extras: gpu")
    assert stack.pip == ("torch==2.9.1", "ours", 'old; python_version >= "3.12"', "torch")
    assert stack.direct == (
        Direct("git", "http://localhost/k.git", "kernels", ("fast",), ref="v1", subdirectory="py"),
        Direct("url", "http://localhost/old-1.tar.gz", "old", marker='python_version < "3.12"'),
    )
    assert (stack.pip_sources, stack.indexes) == ({"ours": "corp"}, {"corp": "http://localhost/simple"})
    assert [(wish.value, wish.needed) for wish in stack.wishes] == [("cu128", True)]
    assert project(SOURCES).wishes == ()


def test_a_workspace_keeps_its_members_off_the_index(write, stack, tmp_path):
    root = """
        [tool.uv.workspace]
        members = ["libs/*"]
        [tool.uv.sources]
        core = {workspace = true}
        base = {workspace = true, editable = false}
        shared = {workspace = true}
    """
    write("pyproject.toml", root)
    for name, needs in {
        "app": "'core'",
        "core": "'base', 'shared'",
        "base": "'core'",
        "shared": "'six'",
    }.items():
        more = "[tool.uv]\npackage = false" * (name == "shared")
        write(f"libs/{name}/pyproject.toml", f"[project]\nname = '{name}'\ndependencies = [{needs}]\n{more}")
    merged = stack("requirements: ../libs/app/pyproject.toml")
    assert merged.pip == ("six",)
    assert merged.direct == (
        Direct("path", str(tmp_path / "libs/core"), "core", editable=True),
        Direct("path", str(tmp_path / "libs/base"), "base"),
    )


def test_uvs_constraints_overrides_and_exclusions(project):
    text = """
        [project]
        name = "a"
        dependencies = ["numpy<2", "opencv-python", "torch"]
        [tool.uv]
        constraint-dependencies = ["grpcio[x]<1.65"]
        override-dependencies = ["numpy>=2", "torch; sys_platform == 'never'"]
        exclude-dependencies = ["OpenCV_Python", "torchvision"]
    """
    stack = project(text)
    assert (stack.pip, stack.constraints) == (("numpy>=2", "torch"), ("grpcio<1.65",))
    assert set(stack.overrides) == {"numpy>=2", 'opencv-python; sys_platform == "never"'}


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        (PROJECT, "extras: trian", "no extra 'trian'\nDid you mean train?"),
        (PROJECT, "groups: x", "no group 'x'"),
        (SOURCES, "extras: [gpu, amd]", "the extra amd and the extra gpu conflict"),
        (SOURCES, "extras: amd", "pyproject.toml:9: torch's 'rocm6.4' build"),
        ("[dependency-groups]\na = [{include-group = 'b'}]", "groups: a", "2: pyproject.toml lists no"),
        ("[project]\ndynamic = ['dependencies']", "", "pip: ['-e ..']"),
        ("[tool.ruff]", "", "does not list"),
        ("[tool.poetry.dependencies]\nrich = '^13'", "", "poetry export"),
        ("[project]\n[tool.poetry.dependencies]\nours = {source = 'corp'}", "", "poetry export"),
        ("[project]\ndependencies = 'rich'", "", "pyproject.toml:2: 'project.dependencies' has a wrong"),
        ("[project]\ndependencies = [", "", "pyproject.toml:2: not valid TOML"),
        ("[project]\nrequires-python = '3.10'", "", "pyproject.toml:2: '3.10' is not a range"),
        ("[project]\ndependencies = ['a']\n[tool.uv.sources]\na = {index = 'b'}", "", "has no URL"),
        ("[project]\ndependencies = ['a']\n[tool.uv.sources]\na = {workspace = true}", "", "no member a"),
        ("[project]\n[tool.uv]\nfind-links = ['wheels']", "", "pyproject.toml:3: a flat list"),
    ],
    ids=lambda text: text[-30:],
)
def test_mistakes(project, refusal, text, choices, expected):
    assert expected in refusal(project, text, choices)
