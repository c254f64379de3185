import pytest

from imagebuilder.paths import cache_folder
from tests.integration.engines import eventually
from tests.integration.faults.aftermath import leftovers


@pytest.fixture(autouse=True)
def nothing_is_left(engine, project, monkeypatch):
    (project / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(project / "tmp"))
    in_use = set(leftovers(engine, project, cache_folder()))  # by other fixtures
    yield
    eventually(lambda: in_use.issuperset(leftovers(engine, project, cache_folder())))
    assert set(leftovers(engine, project, cache_folder())) - in_use == set()
    built = engine.output(
        "images", "--filter=label=imagebuilder.stack=mine", "--format={{.Repository}}:{{.Tag}}"
    )
    engine.call("rmi", *(name for name in built.split() if "imagebuilder/mine:" in name))
