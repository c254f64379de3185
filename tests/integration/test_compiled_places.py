"""Modules and objects in real folders and repositories. Their contents stand in for compiled code."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from imagebuilder.engine.caches import TITLE, CacheKey, FolderCache, open_cache
from imagebuilder.engine.stored import Stored, object_path
from imagebuilder.pipeline.balance import Object
from imagebuilder.pipeline.reuse import Reuse, Supply
from imagebuilder.registry.content import OCI_MANIFEST, RawManifest
from imagebuilder.release.prune import Policy, prune
from imagebuilder.site.settings import load_settings

KEY = CacheKey("group", "image", ("0" * 8,))
A, B = (f"{name}-{'0' * 32}.so" for name in "ab")
X, Y = (f"{name}-{'0' * 32}.o" for name in "xy")
OF_ANOTHER_PACKAGE = f"c-{'1' * 32}.so"


def sealed(text):
    return (text + hashlib.sha256(text.encode()).hexdigest()).encode()


def files(*paths):
    return {path: Stored(lambda path=path: sealed(path.rpartition("/")[2]), lambda: True) for path in paths}


def needed_by(name, *modules):
    return Object(name, "package", modules, 1)


@pytest.fixture(params=["folder", "repository"])
def cache(request, tmp_path):
    place = f"{tmp_path}/place" if request.param == "folder" else request.getfixturevalue("repository").name
    return open_cache(place, load_settings(), push=True)


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "machine"))
    return lambda *sources: Reuse(KEY, {str(each): each for each in sources}, pytest.fail)


def test_modules_of_several_machines_add_up_and_only_this_cells_are_fetched(cache, machine):
    for name in (A, B, OF_ANOTHER_PACKAGE):
        cache.store(KEY, files(name))
    (reuse := machine(cache)).fetch()
    assert {file.name: file.read_bytes() for file in reuse.folder.iterdir()} == {A: sealed(A), B: sealed(B)}
    assert not cache.stored(replace(KEY, group="other"))


def test_shards_that_write_at_once_lose_nothing(cache):
    names = [[f"s{shard}_{each}-{'0' * 32}.o" for each in range(2)] for shard in range(4)]

    def write(own):
        supply = Supply(cache, KEY, [needed_by(name, A) for name in own])
        for name in own:
            supply.take_objects(files(name))

    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(write, names))
    assert set(cache.stored(KEY)) == {object_path(A, name) for own in names for name in own}


def test_no_object_is_fetched_whose_module_any_place_has(cache, machine, tmp_path):
    cache.store(KEY, files(object_path(A, X), object_path(B, Y)))
    (later := FolderCache(tmp_path / "later")).store(KEY, files(A))
    (reuse := machine(cache, later)).fetch()
    assert set(reuse.local.stored(KEY)) == {A, object_path(B, Y)}

    (tmp_path / B).write_bytes(sealed(B))
    reuse.keep_modules(tmp_path)
    reuse.fetch()
    assert set(reuse.local.stored(KEY)) == {A, B}


def test_a_shard_takes_a_module_or_another_modules_object_in_place_of_compiling(cache, tmp_path):
    (source := FolderCache(tmp_path / "source")).store(KEY, files(A))
    cache.store(KEY, files(object_path(f"other-{'0' * 32}.so", Y)))
    supply = Supply(cache, KEY, [needed_by(X, A), needed_by(Y, B), new := needed_by("z" + Y, A, B)])
    supply.take_from(cache)
    supply.take_from(source)
    assert supply.lacking == [new]
    assert {A, object_path(B, Y)} <= set(cache.stored(KEY))


def test_a_damaged_file_is_neither_passed_on_nor_counted_as_stored(tmp_path, machine):
    (cache := FolderCache(tmp_path / "place")).store(KEY, files(A, object_path(A, X), object_path(B, Y)))
    for path in (A, object_path(B, Y)):
        (cache.folder / KEY.modules / path).write_bytes(sealed("other")[1:])
    (reuse := machine(cache)).fetch()
    assert set(reuse.local.stored(KEY)) == {object_path(A, X)}
    (supply := Supply(cache, KEY, [needed_by(X, A), damaged := needed_by(Y, B)])).take_from(cache)
    assert supply.lacking == [damaged]


def test_an_untouched_file_is_not_read_to_know_that_it_is_sound(tmp_path, monkeypatch):
    (cache := FolderCache(tmp_path)).store(KEY, files(A))
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda path: pytest.fail(f"{path} was read"))
    assert cache.stored(KEY)[A].is_intact()


def put_modules_tag(repository, titles):
    """As release 0.1.0 wrote it."""
    blobs = [replace(repository.put_blob(sealed(title)), annotations={TITLE: title}) for title in titles]
    document = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "layers": [blob.to_json() for blob in blobs]}
    document["config"] = repository.put_blob(b"{}", "application/vnd.imagebuilder.modules.v1+json").to_json()
    repository.put_manifest(RawManifest.from_json(document), KEY.modules)


def test_nothing_is_written_outside_the_folder(repository, machine, tmp_path):
    put_modules_tag(repository, [f"../{A}", f"objects/../{X}", f"objects/{A}/../../../{X}", f"/{A}", B])
    machine(open_cache(repository.name, load_settings())).fetch()
    assert [file.name for file in tmp_path.rglob("*.*o")] == [B]


def test_an_earlier_releases_modules_stay_and_prune_leaves_all_alone(repository):
    put_modules_tag(repository, [OF_ANOTHER_PACKAGE])
    (cache := open_cache(repository.name, load_settings())).store(KEY, files(A))
    Supply(cache, KEY, [needed_by(X, B)]).take_objects(files(X))
    assert prune(repository, Policy(days=0, last=0), pytest.fail) == []
    assert set(cache.stored(replace(KEY, packages=("",)))) == {OF_ANOTHER_PACKAGE, A, object_path(B, X)}
