import pytest

from imagebuilder.errors import BadInput
from imagebuilder.lock.lockfile import read_lock, write_lock
from imagebuilder.lock.request import request_for
from imagebuilder.lock.store import BUILT_IN_LOCKS, lock_name
from tests.cells import built_in_cells, default_cell, lock_of

TEXT = (BUILT_IN_LOCKS / lock_name(default_cell("llm-train"))).read_text()


@pytest.mark.parametrize("cell", built_in_cells(), ids=lambda cell: cell.id)
def test_every_built_in_cell_has_a_current_lock_with_no_url(cell):
    assert lock_of(cell).request == request_for(cell)
    assert "://" not in (BUILT_IN_LOCKS / lock_name(cell)).read_text()


def test_no_built_in_lock_is_left_over():
    assert {path.name for path in BUILT_IN_LOCKS.iterdir()} == set(map(lock_name, built_in_cells()))


@pytest.mark.parametrize(
    "saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")], ids=["as written", "Windows"]
)
def test_a_lock_is_written_back_as_it_was_read(tmp_path, saved):
    (tmp_path / "in").write_bytes(saved.encode())
    write_lock(tmp_path / "out", read_lock(tmp_path / "in"))
    assert (tmp_path / "out").read_text() == TEXT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT[: len(TEXT) // 2], "not a valid lock"),
        ("<<<<<<< HEAD\n" + TEXT, "line 1"),
        (TEXT.replace("format = 1", "format = 99"), "Upgrade imagebuilder"),
        (TEXT.replace(" pypi ", " ", 1), "is not a name, version"),
        (TEXT.replace('"accelerate 1', '"--index-url=x 1', 1), "is not a name, version"),
        ("", "not a valid lock"),
    ],
    ids=["cut short", "merge conflict", "newer", "word missing", "option", "empty"],
)
def test_a_damaged_lock_is_named(tmp_path, text, message):
    (tmp_path / "lock.toml").write_text(text)
    with pytest.raises(BadInput, match=message) as error:
        read_lock(tmp_path / "lock.toml")
    assert "lock.toml" in str(error.value)
