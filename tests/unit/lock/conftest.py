from pathlib import Path

import pytest
from click.testing import CliRunner

from imagebuilder.cli.main import main
from imagebuilder.lock.lockfile import read_lock
from imagebuilder.site.mirrors import Site
from tests.stand_ins.index import index
from tests.unit.lock.test_upgrade import upload_wheels, write_channel
from tests.unit.lock.test_workable import CONDA, NVIDIA


@pytest.fixture
def lock(tmp_path, monkeypatch):
    """Locks a stack with these requirements, and gives the exit status, the messages and the pins."""
    monkeypatch.setattr(Site, "conda_channel", write_channel(tmp_path / "channel", CONDA).base_url)
    monkeypatch.setattr("imagebuilder.pipeline.locking.nearest_built_in", lambda _: None)
    monkeypatch.setenv("IMAGEBUILDER_GITHUB_MIRROR", "http://127.0.0.1:1")
    monkeypatch.chdir(tmp_path)
    Path("stacks").mkdir()

    def run(pip, releases=(), *flags, cell=NVIDIA, more=""):
        upload_wheels(server, releases)
        Path("stacks/own.yaml").write_text(f"pip: {pip.split()}\n{more}")
        Path("matrix.yaml").write_text(f"stacks: {{own: {cell}}}")
        result = CliRunner().invoke(main, ["lock", "--pip-index", server.url, *flags], catch_exceptions=False)
        wheels = [pin for path in Path().glob("locks/*") for pin in read_lock(path).packages.wheels]
        return result.exit_code, result.stderr, {pin.name: pin.version for pin in wheels}

    with index() as server:
        run.index = server
        yield run
