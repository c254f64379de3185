import pytest

from imagebuilder.engine.caches import CacheKey, FolderCache, open_cache
from imagebuilder.engine.machine import GB
from imagebuilder.errors import BadInput
from imagebuilder.pipeline.batch import cells_at_once
from imagebuilder.site.settings import Settings


@pytest.mark.parametrize("place", ["cache", "ci/cache", "", "ghcr.io/acme/ml:tag", './a"b'])
def test_a_cache_that_could_be_misread_is_refused(place):
    with pytest.raises(BadInput):
        open_cache(place, Settings())


def test_a_path_is_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert open_cache("./a, b", Settings()) == FolderCache(tmp_path / "a, b")


def test_layers_are_looked_for_under_this_image_first_and_only_in_its_group():
    own, sibling, stranger = CacheKey("group", "b"), CacheKey("group", "a"), CacheKey("other", "b")
    tags = [sibling.layers, stranger.layers, own.modules, own.layers, "nightly"]
    assert own.related(tags) == [own.layers, sibling.layers]


@pytest.mark.parametrize(
    ("memory", "free", "for_all", "expected"),
    [
        (4, 500, 90, 1),
        (24, 500, 90, 3),
        (512, None, 90, 4),
        (512, 70, 90, 2),
        (512, 40, 35, 4),
        (512, 10, 90, 1),
    ],
)
def test_cells_at_once_fit_the_memory_and_the_disk(memory, free, for_all, expected):
    assert cells_at_once(memory * GB, free and free * GB, 30 * GB, for_all * GB) == expected
