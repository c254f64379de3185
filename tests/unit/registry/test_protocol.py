"""What hosted registries do and docker-registry 2 does not, played by stand-ins on loopback."""

import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from imagebuilder.errors import NotReady, Refused
from imagebuilder.registry import transport
from imagebuilder.registry.content import OCI_MANIFEST, RawManifest, digest_of
from imagebuilder.registry.deletion import GitHubPackage, deleter
from imagebuilder.registry.refusals import ImmutableTag, Undeletable
from imagebuilder.registry.repository import Repository
from imagebuilder.site.settings import Settings
from tests.integration.registries import PASSWORD, log_in
from tests.stand_ins.hosted import error
from tests.stand_ins.http import answering, in_turn

TAGS = [f"t{number:04}" for number in range(2500)]
ONE_TAG = 200, {}, {"tags": ["one"]}
CHALLENGE = 401, {"WWW-Authenticate": 'Basic realm="x"'}, b""
MANIFEST = RawManifest.from_json({"mediaType": OCI_MANIFEST})


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(transport, "time", SimpleNamespace(sleep=pauses.append))
    return pauses


@pytest.fixture
def at(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))

    def at(server, path="ml", **settings):
        log_in(tmp_path, server.address)
        return Repository.open(f"{server.address}/{path}", Settings(**settings))

    return at


@pytest.mark.parametrize("style", ["link", "no link", "ignores last"])
def test_every_page_is_read(at, style):
    def answer(asked):
        last = "" if style == "ignores last" else asked.query.get("last", [""])[0]
        size = 100 if style == "link" else int(asked.query.get("n", [len(TAGS)])[0])
        page = [tag for tag in TAGS if tag > last][:size]
        more = style == "link" and page[-1] != TAGS[-1]
        return 200, {"Link": f'<{asked.path}?last={page[-1]}>; rel="next"'} if more else {}, {"tags": page}

    with answering(answer) as server:
        assert at(server).tags() == TAGS


FIRST_PAGE = 200, {"Link": '</v2/ml/tags/list?last=one>; rel="next"'}, {"tags": ["one"]}


@pytest.mark.parametrize(
    "second",
    [
        error(404, "NAME_UNKNOWN"),
        error(500, "UNKNOWN"),
        (200, {}, b"<html>"),
        (200, {}, {"tags": "two"}),
        (200, {"Content-Length": 99}, {"tags": []}),
        FIRST_PAGE,
    ],
)
def test_a_listing_that_breaks_off_raises(at, second):
    with in_turn(FIRST_PAGE, second) as server, pytest.raises(NotReady):
        at(server).tags()


def test_a_server_that_is_no_registry_is_not_an_empty_repository(at):
    with in_turn((404, {}, b"<html>")) as server, pytest.raises(NotReady, match="container registry"):
        at(server).tags()


def test_retry_after_is_respected_as_seconds_and_as_a_date(at, pauses):
    later = formatdate(time.time() + 100, usegmt=True)
    busy = [
        (429, {"Retry-After": "17"}, b""),
        (503, {"Retry-After": later}, b""),
        (429, {"Retry-After": "?"}, b""),
    ]
    with in_turn(*busy, ONE_TAG) as server:
        assert at(server).tags() == ["one"]
    assert pauses[0] == 17 and 60 < pauses[1] <= 100 and 1 <= pauses[2] < 2


def test_a_limit_of_hours_is_reported_and_not_waited_for(at, pauses):
    with in_turn((429, {"Retry-After": "21600"}, b"")) as server, pytest.raises(NotReady, match="in 21600 s"):
        at(server).tags()
    assert (pauses, len(server.asked)) == ([], 1)


def test_a_download_that_is_cut_off_is_repeated(at):
    with in_turn((200, {"Content-Length": 4}, b"bl"), (200, {}, b"blob")) as server:
        assert at(server).get_blob(digest_of(b"blob")) == b"blob"


def test_an_upload_whose_session_is_lost_starts_again(at):
    started, lost = (202, {"Location": "/upload"}, b""), error(404, "BLOB_UPLOAD_UNKNOWN")
    with in_turn((404, {}, b""), started, (502, {}, b""), lost, started, (201, {}, b"")) as server:
        assert at(server).put_blob(b"blob").size == 4
    assert [asked.method for asked in server.asked] == ["HEAD", "POST", "PUT", "PUT", "POST", "PUT"]


def test_a_dead_registry_is_named():
    with pytest.raises(NotReady, match=r"127\.0\.0\.1:1 cannot be reached: Connection refused"):
        Repository.open("127.0.0.1:1/ml", Settings()).tags()


def test_a_redirect_carries_no_login(at):
    with (
        in_turn((200, {}, b"blob")) as storage,
        in_turn(CHALLENGE, (307, {"Location": f"{storage.url}/b?signature=x"}, b"")) as server,
    ):
        assert at(server).get_blob(digest_of(b"blob")) == b"blob"
    assert server.asked[-1].headers["Authorization"]
    assert [asked.headers["Authorization"] for asked in storage.asked] == [None]


def test_a_challenge_from_behind_a_redirect_gets_no_login(at):
    with (
        answering(
            lambda _: (401, {"WWW-Authenticate": f'Bearer realm="{storage.url}/token"'}, b"")
        ) as storage,
        in_turn((307, {"Location": f"{storage.url}/b"}, b"")) as server,
        pytest.raises(NotReady),
    ):
        at(server).get_blob(digest_of(b"blob"))
    assert [(asked.path, asked.headers["Authorization"]) for asked in storage.asked] == [("/b", None)]


def test_an_upload_to_another_server_carries_no_login(at):
    with (
        in_turn((201, {}, b"")) as storage,
        in_turn((404, {}, b""), CHALLENGE, (202, {"Location": f"{storage.url}/u?state=1"}, b"")) as server,
    ):
        at(server).put_blob(b"blob")
    (put,) = storage.asked
    assert put.query == {"state": ["1"], "digest": [digest_of(b"blob")]}
    assert (put.body, put.headers["Authorization"]) == (b"blob", None)


def test_a_missing_token_server_is_not_a_missing_image(at):
    def answer(asked):
        challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token",service=x'}
        return (404, {}, b"") if asked.path == "/token" else (401, challenge, b"")

    with answering(answer) as server, pytest.raises(NotReady, match="would not grant"):
        at(server).head_manifest("one")


def test_plain_http_and_the_proxy_are_decided_by_loopback(at, monkeypatch):
    with in_turn(ONE_TAG) as server, in_turn((403, {}, b"")) as proxy:
        repository = at(server, https_proxy=proxy.url)
        assert repository.tags() == ["one"] and proxy.asked == []
        monkeypatch.setattr(transport, "is_loopback", lambda _: False)  # as if it were far away
        with pytest.raises(NotReady, match="plain HTTP"):
            repository.tags()
        with pytest.raises(NotReady, match="cannot be reached"):
            at(server, https_proxy=proxy.url).tags()
    assert len(server.asked) == 1
    assert {(asked.method, asked.target) for asked in proxy.asked} == {("CONNECT", server.address)}


def test_an_immutable_tag_may_be_written_again_and_not_moved(at):
    refused = error(400, "TAG_INVALID", "cannot be overwritten because the repository is immutable.")
    with in_turn(refused, (200, {"Docker-Content-Digest": MANIFEST.digest}, b"")) as server:
        assert at(server).put_manifest(MANIFEST, "nightly") == MANIFEST.digest
    with (
        in_turn(refused, (200, {"Docker-Content-Digest": digest_of(b"other")}, b"")) as server,
        pytest.raises(ImmutableTag, match="overwrite tags"),
    ):
        at(server).put_manifest(MANIFEST, "nightly")


def test_a_manifest_waits_for_a_blob_that_another_writer_is_uploading_too(at):
    with in_turn(error(400, "MANIFEST_BLOB_UNKNOWN", "blob unknown"), (201, {}, b"")) as server:
        assert at(server).put_manifest(MANIFEST, "cache") == MANIFEST.digest
    assert [asked.method for asked in server.asked] == ["PUT", "PUT"]


def test_a_deletion_that_is_ignored_is_not_a_success(at):
    with (
        in_turn((404, {}, b""), (200, {"Docker-Content-Digest": MANIFEST.digest}, b"")) as server,
        pytest.raises(Refused, match="does not allow deleting"),
    ):
        at(server).delete_manifest(MANIFEST.digest)


def test_quay_is_not_asked_for_a_right_that_it_does_not_know(at):
    def answer(asked):
        if asked.path == "/token":
            unknown = any("delete" in scope for scope in asked.query["scope"])
            return error(400, "INVALID_REQUEST") if unknown else (200, {}, {"token": "t"})
        challenge = {"WWW-Authenticate": f'Bearer realm="{server.url}/token",scope="repository:ml:pull,push"'}
        return (202, {}, b"") if asked.headers["Authorization"] else (401, challenge, b"")

    with answering(answer) as server:
        at(server).delete_manifest(MANIFEST.digest)
    assert (server.asked[-1].method, server.asked[-1].headers["Authorization"]) == ("DELETE", "Bearer t")


def test_a_registry_that_only_serves_images_is_found_out_on_opening(at):
    with in_turn((405, {}, b"")) as server, pytest.raises(NotReady, match="read-only"):
        Repository.open(at(server).name, Settings(), push=True)


def test_the_way_to_delete_follows_the_registry():
    with pytest.raises(Refused, match="Docker Hub"):
        deleter(Repository.open("acme/ml", Settings()))
    assert isinstance(deleter(Repository.open("ghcr.io/acme/ml", Settings())).__self__, GitHubPackage)


@pytest.mark.parametrize("owner", ["orgs", "users"])
def test_ghcr_deletes_through_githubs_api(at, owner):
    versions = f"/{owner}/acme/packages/container/team%2Fml/versions"
    old, popular, guarded = map(digest_of, (b"old", b"popular", b"guarded"))

    def answer(asked):
        if asked.method == "DELETE":
            return {f"{versions}/2": 204, f"{versions}/1": 400}.get(asked.path, 404), {}, b""
        if asked.path != versions:
            return 404, {}, {"message": "Not Found"}
        if "page" in asked.query:
            return 200, {}, [{"id": 2, "name": old}, {"id": 3, "name": guarded}]
        return 200, {"Link": f'<{api.url}{versions}?page=2>; rel="next"'}, [{"id": 1, "name": popular}]

    with answering(answer) as api, in_turn((200, {"Docker-Content-Digest": guarded}, b"")) as ghcr:
        package = GitHubPackage(at(ghcr, "acme/team/ml"), api.url)
        package.delete(old)
        assert (api.asked[-1].method, api.asked[-1].path) == ("DELETE", f"{versions}/2")
        with pytest.raises(Undeletable, match="5,000 downloads"):
            package.delete(popular)
        with pytest.raises(NotReady, match="delete:packages"):
            package.delete(guarded)
    assert {asked.headers["Authorization"] for asked in api.asked} == {f"Bearer {PASSWORD}"}
