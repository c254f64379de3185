import pytest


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
