import subprocess

import pytest
from packageurl.contrib.purl2url import get_repo_url
from uv import find_uv_bin

from imagebuilder.spec.direct import Direct

PYPI = get_repo_url("pkg:pypi/pip").partition("/project")[0] + "/simple"
COMMIT, HASH = "1" * 40, "2" * 64


def locked(name, version, source, more=""):
    return f"[[package]]\nname = '{name}'\nversion = '{version}'\nsource = {{ {source} }}\n{more}\n"


def from_index(name, version, index=PYPI, more=""):
    """With no hash, as some indexes leave it."""
    wheel = f"{index}/{name.replace('-', '_')}-{version}-py3-none-any.whl"
    return locked(name, version, f"registry = '{index}'", f"wheels = [{{ url = '{wheel}' }}]\n{more}")


@pytest.fixture
def uv_project(write):
    project = """
        [project]
        name = "app"
        version = "1"
        requires-python = ">=3.10"
        dependencies = ["torch>=2", "numpy", "fork[fast]", "prebuilt"]
        optional-dependencies = {train = ["ours"]}
        [tool.uv]
        required-version = "==0.1"
        [tool.uv.sources]
        fork = {git = "http://localhost/fork.git", branch = "main"}
    """
    write("pyproject.toml", project)
    old, new = (f"python_full_version {sign} '3.11'" for sign in ("<", ">="))
    numpy = f"name = 'numpy', source = {{ registry = '{PYPI}' }}"
    wheel = "http://localhost/prebuilt-1-py3-none-any.whl"
    app = f"""dependencies = [
        {{ name = 'torch' }}, {{ name = 'fork' }}, {{ name = 'prebuilt' }},
        {{ {numpy}, version = '1.26.4', marker = "{old}" }},
        {{ {numpy}, version = '2.3.0', marker = "{new}" }},
    ]\noptional-dependencies = {{ train = [{{ name = 'ours' }}] }}"""
    of_torch = """dependencies = [
        { name = 'nvidia-cublas-cu12' }, { name = 'jinja2' },
        { name = 'colorama', marker = "sys_platform == 'win32'" },
    ]"""
    packages = [
        locked("app", "1", "virtual = '.'", app),
        from_index("colorama", "0.4.6"),
        locked("fork", "1", f"git = 'http://localhost/fork.git?branch=main#{COMMIT}'"),
        from_index("jinja2", "3.1.4", "http://localhost/whl/cu128"),
        from_index("numpy", "1.26.4"),
        from_index("numpy", "2.3.0"),
        from_index("nvidia-cublas-cu12", "12.8.4.1"),
        from_index("ours", "1.0", "http://localhost/simple"),
        locked(
            "prebuilt", "1", f"url = '{wheel}'", f"wheels = [{{ url = '{wheel}', hash = 'sha256:{HASH}' }}]"
        ),
        from_index("torch", "2.9.1+cu128", "http://localhost/whl/cu128", of_torch),
    ]
    return write("uv.lock", "version = 1\nrequires-python = '>=3.10'\n" + "".join(packages))


def test_a_uv_lock_keeps_its_pins(uv_project, stack, tmp_path):
    before = uv_project.read_bytes()
    merged = stack("requirements: ../uv.lock")
    assert merged.pip == ("torch>=2", "numpy", "torch==2.9.1")
    assert merged.constraints == (
        "jinja2==3.1.4",
        'numpy==1.26.4; python_version < "3.11"',
        'numpy==2.3.0; python_version >= "3.11"',
        "torch==2.9.1",
    )
    assert merged.direct == (
        Direct("git", "http://localhost/fork.git", "fork", ("fast",), ref=COMMIT),
        Direct("url", "http://localhost/prebuilt-1-py3-none-any.whl", "prebuilt", sha256=HASH),
    )
    assert [wish.value for wish in merged.wishes] == [">=3.10", "cu128"]
    assert (merged.pip_sources, merged.indexes) == ({}, {})
    line = int(merged.origins[merged.constraints[2]].removeprefix("uv.lock:"))
    assert before.splitlines()[line - 1 : line + 1] == [b"name = 'numpy'", b"version = '2.3.0'"]
    assert uv_project.read_bytes() == before
    assert {path.name for path in tmp_path.iterdir()} == {
        "matrix.yaml",
        "pyproject.toml",
        "stacks",
        "uv.lock",
    }


def test_a_private_package_of_a_lock_stays_on_its_index(uv_project, stack):
    merged = stack("requirements: {file: ../uv.lock, extras: train}")
    assert "ours==1.0" in merged.constraints
    assert merged.indexes == {merged.pip_sources["ours"]: "http://localhost/simple"}
    lifted = stack("requirements: {file: ../uv.lock, extras: train}\noverrides: ours>1")
    assert lifted.pip_sources == merged.pip_sources


def test_an_override_lifts_a_pin(uv_project, stack):
    merged = stack("requirements: ../uv.lock\noverrides: [jinja2>=3.1.6, torch==2.10.0]")
    assert not [text for text in merged.constraints if text.startswith(("jinja2", "torch"))]
    assert merged.pip == ("torch==2.10.0", "numpy")


def test_a_workspace_that_uv_has_locked(write, stack, tmp_path):
    build = "[build-system]\nrequires = []\nbuild-backend = 'absent'\n"
    sources = "sources = {core.workspace = true, app.workspace = true}"
    workspace = f"[tool.uv]\nworkspace.members = ['libs/*']\n{sources}"
    write("libs/app/pyproject.toml", "[project]\nname = 'app'\nversion = '1'\ndependencies = ['core']")
    write("libs/my core/pyproject.toml", f"[project]\nname = 'core'\nversion = '1'\n{build}")
    write("pyproject.toml", f"[project]\nname = 'root'\nversion = '1'\ndependencies = ['app']\n{workspace}")
    subprocess.run([find_uv_bin(), "lock", "-q", "--offline", "--no-cache"], check=True)
    merged = stack("requirements: ../uv.lock")
    assert merged.pip == ()
    assert {each.name: (each.address, each.editable) for each in merged.direct} == {
        "app": (str(tmp_path / "libs/app"), True),
        "core": (str(tmp_path / "libs/my core"), True),
    }


def test_a_broken_uv_lock(uv_project, stack, refusal, tmp_path):
    uv_project.write_text("version = 1\n<<<<<<< HEAD")
    assert "uv cannot read uv.lock" in refusal(stack, "requirements: ../uv.lock")
    (tmp_path / "pyproject.toml").unlink()
    assert "no pyproject.toml beside it" in refusal(stack, "requirements: ../uv.lock")


def in_pylock(name, version, marker="", folder=f"http://localhost/packages/ab/cd/{'e' * 60}"):
    wheel = f"{folder}/{name.replace('-', '_')}-{version}-py3-none-any.whl"
    return (
        f"[[packages]]\nname = '{name}'\nversion = '{version}'\n"
        + f'marker = "{marker}"\n' * bool(marker)
        + f"wheels = [{{ url = '{wheel}', hashes = {{ sha256 = '{HASH}' }} }}]\n"
    )


PYLOCK = "".join(
    [
        "lock-version = '1.0'\ncreated-by = 'test'\nextras = ['train']\n",
        "dependency-groups = ['dev']\ndefault-groups = ['main']\n",
        in_pylock("torch", "2.9.1"),
        in_pylock("nvidia-cuda-runtime-cu12", "12.8.90"),
        in_pylock("rich", "14.0.0", "'main' in dependency_groups"),
        in_pylock("wandb", "0.21.0", "'train' in extras and python_version >= '3.12'"),
        in_pylock("appnope", "0.1.4", "sys_platform == 'darwin'"),
        in_pylock("ours", "1.0", folder="http://localhost/files"),
        "[[packages]]\nname = 'fork'\n",
        f"vcs = {{ type = 'git', url = 'http://localhost/fork.git', commit-id = '{COMMIT}' }}\n",
    ]
)


def test_a_pylock_gives_all_of_its_packages(write, stack):
    write("pylock.toml", PYLOCK)
    merged = stack("requirements: ../pylock.toml")
    assert merged.pip == ("torch", "rich", "ours", "torch==2.9.1")
    assert merged.constraints == ("torch==2.9.1", "rich==14.0.0", "ours==1.0")
    assert merged.direct == (Direct("git", "http://localhost/fork.git", "fork", ref=COMMIT),)
    assert [(wish.value, wish.needed) for wish in merged.wishes] == [("cu128", False)]
    assert list(merged.pip_sources) == ["ours"]  # its file is not one of PyPI's


def test_a_pylocks_extras_and_groups(write, stack):
    write("pylock.gpu.toml", PYLOCK)
    merged = stack("requirements: {file: ../pylock.gpu.toml, extras: train, groups: dev}")
    assert merged.constraints == ("torch==2.9.1", 'wandb==0.21.0; python_version >= "3.12"', "ours==1.0")


@pytest.mark.parametrize(
    ("text", "choices", "expected"),
    [
        (PYLOCK, "extras: trian", "Did you mean train?"),
        ("environments = [\"sys_platform == 'darwin'\"]\n" + PYLOCK, "", "not made for Linux"),
        (PYLOCK.replace("'1.0'", "'2.0'", 1), "", "not a valid lock"),
    ],
    ids=lambda text: text[:20],
)
def test_a_pylock_that_cannot_serve(write, stack, refusal, text, choices, expected):
    write("pylock.toml", text)
    assert expected in refusal(stack, f"requirements: {{file: ../pylock.toml, {choices}}}")
