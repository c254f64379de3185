import re
from pathlib import Path

import pytest
from packageurl.contrib.purl2url import get_repo_url


@pytest.fixture
def pip(write, stack):
    def pip(text):
        write("requirements.txt", text)
        return stack("requirements: ../requirements.txt").pip

    return pip


def test_a_file_as_tools_and_people_write_it(write, pip):
    write("more/dev.txt", "-r common.txt\npytest")
    write("more/common.txt", "rich")
    lines = [
        "\ufeff# pinned \\",
        "trl == 0.20.0 \\",
        "    --hash=sha256:ab \\",
        "    --hash sha256:cd",
        "    # via -r requirements.in",
        "",
        "--require-hashes",
        "-r more/dev.txt  # tools",
        "--requirement=more/common.txt",
        "numpy<2 ; python_version < '3.11'",
        "numpy ; python_version >= '3.11' \\",
    ]
    assert pip("\r\n".join(lines).encode()) == (
        "trl==0.20.0",
        "rich",
        "pytest",
        'numpy<2; python_version < "3.11"',
        'numpy; python_version >= "3.11"',
    )


def test_it_replaces_the_parents_requirement(write, stack):
    write("stacks/a.txt", "Transformers==4.55.0")
    pip = stack("extends: llm-train\nrequirements: [a.txt]").pip
    assert [text for text in pip if "ransformers" in text] == ["Transformers==4.55.0"]


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("-r https://secret@localhost/a.txt", "Download it"),
        ("-e git+https://secret@localhost/a#egg=a", "holds a login"),
        ("-f https://secret@localhost/wheels.html", "Name each wheel"),
        ("--no-index", "Name each wheel"),
        ("-i /srv/secret", "not the URL of an index"),
        ("-i http://localhost/whl/rocm6.2", "not a release for NVIDIA"),
        ("--extra-index-url http://localhost/whl/nightly/cu128", "not a release for NVIDIA"),
        ("torch==2.5.1+rocm6.2", "not a release for NVIDIA"),
        ("--no-binary mpi4py", "a wheel would be used"),
        ("apex --config-settings=--build-option=--cuda_ext", "`recipes`"),
        ("--pre torch", "takes no value"),
        ("--no-deps", "'--no-deps' is not supported"),
        (".", "no pyproject.toml"),
        ("-r gone.txt", "cannot find 'gone.txt'"),
        ("-r requirements.txt", "includes itself"),
        ("two words", "not a pip requirement"),
    ],
)
def test_what_a_lock_cannot_honour(pip, refusal, line, hint):
    message = refusal(pip, f"rich \\\n  >=13\n{line}\n")
    assert message.startswith("requirements.txt:3: ")
    assert hint in message
    assert "secret" not in message


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-8"])
def test_a_byte_order_mark_gives_the_encoding(pip, encoding):
    assert pip("\ufeffrich  # café\r\ntrl\r\n".encode(encoding)) == ("rich", "trl")


def test_latin_1_comments_and_file_names_are_read(write, pip):
    write("caf\udce9.txt", "trl")
    assert pip(b"# coding: latin-1\nrich  # caf\xe9\n-r caf\xe9.txt") == ("rich", "trl")


def test_a_file_cut_within_a_character_is_named(pip, refusal):
    assert "requirements.txt is not text" in refusal(pip, "rich".encode("utf-16")[:-1])


def test_limit_on_includes(write, pip, refusal):
    for number in range(25):
        write(f"{number}.txt", f"-r {number + 1}.txt")
    assert "limit of 20 files" in refusal(pip, "-r 0.txt")


@pytest.fixture
def read(write, stack):
    def read(text, more=""):
        write("requirements.txt", text)
        return stack(f"requirements: ../requirements.txt\n{more}")

    return read


def test_every_problem_is_reported_at_once(write, read, refusal):
    write("more.txt", "rich\na=1")
    message = refusal(read, "b=1\n-r more.txt\n--no-deps", "pip: [c=1]")
    places = [line.partition(": ")[0] for line in message.splitlines() if re.match(r"\S+:\d+: ", line)]
    assert places == ["stacks/team.yaml:2", "requirements.txt:1", "more.txt:2", "requirements.txt:3"]


def test_a_file_of_another_kind_is_refused_briefly(read, refusal):
    lines = refusal(read, "step,loss\n" * 100_000).splitlines()
    assert (len(lines), lines[-1]) == (102, "There are more. Check that it is the right file.")


def test_constraints_limit_without_asking(write, read):
    write("limits/all.txt", "numpy<2\nray[default]<3\ntorch==2.5.1+cu124\n-c more.txt")
    write("limits/more.txt", "six==1.16.0")
    stack = read("-c limits/all.txt\ntorch")
    assert stack.constraints == ("numpy<2", "ray<3", "torch==2.5.1", "six==1.16.0")
    assert stack.pip == ("torch", "torch==2.5.1")
    assert stack.origins["six==1.16.0"] == "limits/more.txt:1"


def test_options_that_leave_the_packages_as_they_are(read):
    lines = "--pre\n--only-binary=:all:\n--trusted-host a\nflash-attn --no-build-isolation\n"
    stack = read(lines + "--no-binary flash_attn\napex -C x=1", "extensions: flash-attn\nrecipes: {apex: {}}")
    assert (stack.pip, stack.extensions) == (("apex",), ("flash-attn",))
    assert [note.partition(" is ")[0] for note in stack.notes] == [
        "requirements.txt:1: --pre",
        "requirements.txt:2: --only-binary",
    ]


@pytest.mark.parametrize(
    ("text", "wished"),
    [
        ("--index-url http://localhost/whl/cu118\ntorch", [("cu118", True)]),
        ("torch --index-url=http://localhost/pytorch/whl/cu126/", [("cu126", True)]),
        ("--extra-index-url http://localhost/whl/cu118\ntorch", [("cu118", False)]),
        ("--extra-index-url http://localhost/whl/cu118\ntorch==2.5.1+cu118", [("cu118", True)]),
        ("--extra-index-url http://localhost/whl/cu118\neinops", []),
        ("-f http://localhost/whl/torch_stable.html\ntorch==2.1.0+cu121", [("cu121", True)]),
        ("-i http://localhost/whl/cpu\ntorch==2.5.1+cpu", []),
        ("torch==2.5.1+cu118; platform_machine == 'aarch64'", []),
        ("torch==2.5.1\nnvidia-cuda-runtime-cu12==12.4.127", [("cu124", True)]),
        (f"-i {get_repo_url('pkg:pypi/pip').partition('project')[0]}simple\ntorch", []),
    ],
)
def test_pytorchs_index_chooses_a_build(read, text, wished):
    stack = read(text)
    assert [(wish.value, wish.needed) for wish in stack.wishes] == wished
    assert not stack.indexes
    assert not [text for text in stack.pip if "+" in text and ";" not in text]


def test_a_build_that_only_pytorchs_index_has(read):
    stack = read("--extra-index-url http://localhost/whl/cu118\nxformers==0.0.27+cu118")
    assert stack.pip_sources == {"xformers": "pytorch-cu118"}


def test_other_indexes_get_aliases_that_hold_no_login(read):
    urls = [
        "http://localhost/a/simple/",
        "http://localhost/llama/whl/cu121",
        "http://me:secret@localhost/b",
        "http://me:${TOKEN}@localhost/c",
        "${TEAM_INDEX}",
    ]
    stack = read("".join(f"--extra-index-url {url}\n" for url in urls))
    assert list(stack.indexes.values()) == ["http://localhost/a/simple", urls[1], "", "", ""]
    assert [re.sub("-[0-9a-f]{6}$", "", alias) for alias in stack.indexes] == ["localhost"] * 4 + [
        "team-index"
    ]
    assert "secret" not in repr(stack)


def test_paths_start_where_pip_would_be_run(write, stack, tmp_path):
    for name in (
        "repo/setup.py",
        "repo/.git/HEAD",
        "repo/needs/tool/setup.py",
        "repo/needs/deep/own/setup.py",
    ):
        write(name, "")
    write("repo/needs/train.txt", "-e .[train]\n-r deep/more.txt")
    write("repo/needs/deep/more.txt", "./tool\n./own")
    direct = stack("requirements: ../repo/needs/train.txt").direct
    assert [(Path(each.address).relative_to(tmp_path).as_posix(), each.editable) for each in direct] == [
        ("repo", True),
        ("repo/needs/tool", False),
        ("repo/needs/deep/own", False),
    ]
    assert (direct[0].extras, direct[0].origin) == (("train",), "repo/needs/train.txt:1")


@pytest.mark.parametrize(
    ("entry", "hint"),
    [
        ("../setup.py", "pip: ['-e ..']"),
        ("../poetry.lock", "poetry export"),
        ("..", "is a folder"),
        ("{file: ../a.txt, extras: train}", "has no extras"),
    ],
)
def test_files_that_are_not_read(write, stack, refusal, entry, hint):
    for name in ("setup.py", "poetry.lock", "a.txt"):
        write(name, "")
    assert hint in refusal(stack, f"requirements: {entry}")
