"""An index that a dependency file names, from the file to the lock."""

from pathlib import Path

import pytest

from imagebuilder.lock.lockfile import read_lock
from tests.stand_ins.index import index, wheel


def locked_with(lock, url, *flags):
    Path("requirements.txt").write_text(f"--extra-index-url {url}\nours\n")
    public = ["ours 99 30", "six 1 30", "pip 1 30"]
    return lock("", public, *flags, cell="{cuda: 13.0.2}", more="requirements: ../requirements.txt")


def test_it_comes_before_a_public_namesake_and_stays_out_of_the_lock(lock):
    with index(wheel("ours", "1", ["six"])) as private:
        status, _, pins = locked_with(lock, private.url)
    assert (status, pins["ours"], pins["six"]) == (0, "1", "1")
    assert "://" not in next(Path("locks").iterdir()).read_text()


@pytest.mark.full
def test_one_with_a_login_needs_the_sites_url(lock):
    with index(wheel("ours", "1"), login="me:s3cret") as private:
        status, said, _ = locked_with(lock, private.url)
        assert status == 2
        assert "s3cret" not in said
        alias = said.partition("setup --index ")[2].partition("=")[0]
        status, _, pins = locked_with(lock, private.url, "--index", f"{alias}={private.url}")
    assert (status, pins["ours"]) == (0, "1")


def test_it_also_gives_what_a_local_package_is_built_with(lock):
    Path("own").mkdir()
    Path("own/pyproject.toml").write_text(
        "project = {name = 'own', version = '1'}\n"
        "build-system = {requires = ['ours'], build-backend = 'setuptools.build_meta'}"
    )
    with index(wheel("ours", "1")) as private:
        Path("requirements.txt").write_text(f"--extra-index-url {private.url}\n./own\n")
        public, more = ["ours 99 30", "pip 1 30"], "requirements: ../requirements.txt"
        status, said, _ = lock("", public, cell="{cuda: 13.0.2}", more=more)
    assert status == 0, said
    built_with = read_lock(next(Path("locks").iterdir())).projects["own"].build
    assert [(pin.name, pin.version) for pin in built_with] == [("ours", "1")]
