"""Lines that name a repository, an address or a path, as people write them for pip and uv."""

from pathlib import Path

import pytest

from imagebuilder.errors import BadInput
from imagebuilder.spec.direct import Direct, parse_direct

REPOSITORY = "https://127.0.0.1:1/team/kit.git"
WHEEL = "https://127.0.0.1:1/v1/flash_attn-2.8.3%2Bcu12torch2.8-cp312-cp312-linux_x86_64.whl"


@pytest.mark.parametrize(
    "text", ["trl", "trl[peft]>=0.20 ; python_version < '3.13'", "a; os_name == 'x/y@z'", "-r more/x.txt"]
)
def test_other_lines_are_left_alone(text: str) -> None:
    assert parse_direct(text, Path("/")) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"git+{REPOSITORY}", Direct("git", REPOSITORY)),
        (f"Kit_A[b,a]@git+{REPOSITORY}@fix/x", Direct("git", REPOSITORY, "kit-a", ("a", "b"), ref="fix/x")),
        (
            f"-e git+{REPOSITORY}@v1#egg=kit[a]&subdirectory=py/",
            Direct("git", REPOSITORY, "kit", ("a",), ref="v1", subdirectory="py", editable=True),
        ),
        (f"git+{REPOSITORY}#egg=kit[a]", Direct("git", REPOSITORY, "kit", ("a",))),
        (
            f"kit @ git+{REPOSITORY} ; os_name == 'nt'",
            Direct("git", REPOSITORY, "kit", (), 'os_name == "nt"'),
        ),
        ("git+ssh://git@localhost:22/kit@a1b2", Direct("git", "ssh://git@localhost:22/kit", ref="a1b2")),
        ("git@localhost:team/kit.git@v1", Direct("git", "git@localhost:team/kit.git", ref="v1")),
        ("kit @ git+ssh://git@localhost:team/kit.git", Direct("git", "git@localhost:team/kit.git", "kit")),
        ("git+https://oauth2:${TOKEN}@127.0.0.1:1/team/kit.git", Direct("git", REPOSITORY)),
        (f"{WHEEL}#sha256={'A' * 64}", Direct("url", WHEEL, "flash-attn", sha256="a" * 64)),
        ("kit@http://localhost/main.zip", Direct("url", "http://localhost/main.zip", "kit")),
    ],
)
def test_addresses(text: str, expected: Direct) -> None:
    assert parse_direct(text, Path("/")) == expected


@pytest.mark.parametrize("text", ["..[a]", "-e ..[a]", "--editable=../[a]", "-e '..[a]'", "file:..[a]"])
def test_a_path_starts_from_the_file_that_names_it(text: str, tmp_path: Path) -> None:
    (tmp_path / "setup.py").touch()
    (tmp_path / "stacks").mkdir()
    expected = Direct("path", str(tmp_path), extras=("a",), editable=text.startswith("-"))
    assert parse_direct(text, tmp_path / "stacks") == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("git+https://me:hunter22@localhost/kit", "holds a login"),
        ("git+https://me:hun/ter22@localhost/kit", "not the address"),
        ("https://hunter22@localhost/kit.zip", "holds a login"),
        ("https://localhost/kit.zip?token=hunter22", "holds a login"),
        (f"git+{REPOSITORY}@--upload-pack=x", "not a branch"),
        (f"git+{REPOSITORY}@$(id)", "not a branch"),
        (f"git+{REPOSITORY}\nRUN id", "line break"),
        ("git+ssh://-oProxyCommand=id/kit", "not the address"),
        (f"git+{REPOSITORY}#subdirectory=a/../../b", "not inside"),
        ("hg+https://localhost/kit", "not the address"),
        (REPOSITORY, "git+ before"),
        (f"other @ {WHEEL}", "is of flash-attn"),
        (f"-e {WHEEL}", "editable"),
        ("-e .", "no pyproject.toml"),
        ("./missing", "cannot find"),
    ],
)
def test_bad_lines_are_refused_without_their_login(text: str, words: str, tmp_path: Path) -> None:
    with pytest.raises(BadInput) as refusal:
        parse_direct(text, tmp_path)
    assert words in str(refusal.value)
    assert "ter22" not in str(refusal.value)
