"""One repository of a registry, by the OCI distribution spec. Threads may share it."""

import time
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlencode, urljoin

import requests

from imagebuilder.errors import BadInput, Failure, NotReady, Refused
from imagebuilder.registry.auth import Authenticator, same_origin
from imagebuilder.registry.content import MANIFEST_TYPES, Descriptor, RawManifest, digest_of
from imagebuilder.registry.reference import DIGEST, DOCKER_HUB, DOCKER_HUB_API, TAG, Reference
from imagebuilder.registry.refusals import NotFound, StillTagged, error_codes, refusal
from imagebuilder.registry.transport import Network, Transport, scheme_of

ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
PAUSES_FOR_A_BLOB = (0.1, 0.5, 2)
PAGE = 1000  # of tags; the most that ECR allows


class Repository:
    """A `target` is a tag or a digest. `get_*` raise NotFound; `head_manifest` and `has_blob` do not."""

    def __init__(self, reference: Reference, network: Network, *, push: bool = False) -> None:
        """With `push`, reads ask for that right too: Docker Hub hides a repository that is yet to be made."""
        self.reference = Reference(reference.host, reference.path)
        self.network = network
        self.transport = Transport(network)
        self._authenticator = Authenticator(reference.host, self.transport)
        self._reading = "pull,push" if push else "pull"

    @classmethod
    def open(cls, name: str, network: Network, *, push: bool = False) -> Repository:
        """From a user's REPO. `network` is the site's Settings. With `push`, that right is tried at once."""
        reference = Reference.parse(name)
        if "/" not in name:  # Docker would read it as one of Docker Hub's official images
            raise BadInput(
                f"{name} names a registry or a path, and a repository needs both.",
                "Write HOST[:PORT]/PATH, such as ghcr.io/acme/ml, or USER/NAME for Docker Hub.",
            )
        if reference.tag or reference.digest:
            raise BadInput(f"{name} names an image, not a repository.", f"Use {reference.repository}.")
        repository = cls(reference, network, push=push)
        if push:
            repository.require_push()
        return repository

    @property
    def name(self) -> str:
        return self.reference.repository

    @cached_property
    def url(self) -> str:
        host = DOCKER_HUB_API if self.reference.host == DOCKER_HUB else self.reference.host
        return f"{scheme_of(host)}://{host}/v2/{self.reference.path}/"

    def require_push(self) -> None:
        """Starts an upload and calls it off. A token proves nothing: servers grant less than is asked."""
        location = self._start_upload(f"let this login push to {self.name}")
        with suppress(Failure):  # an upload that cannot be called off holds nothing, and expires
            self._send("DELETE", location)

    def tags(self) -> list[str]:
        """All of them, sorted, or a failure: never a part. A repository that is yet to be made has none."""
        everything = f"{self.url}tags/list"
        tags: set[str] = set()
        asked: list[str] = []
        url: str | None = f"{everything}?n={PAGE}"
        while url:
            response = self._send("GET", url)
            if response.status_code == 404 and not asked and error_codes(response):
                return []
            if response.status_code == 404 or url in asked:
                raise self._incomplete_list("a page is missing or repeats")
            asked.append(url)
            page = self._tags_in(response)
            if link := response.links.get("next"):
                url = urljoin(response.url, link["url"])
            elif len(page) == PAGE and url != everything:  # the spec makes Link optional
                # A registry that ignores `last` sends the same page again.
                following = f"{everything}?{urlencode({'n': PAGE, 'last': page[-1]})}"
                url = everything if tags.issuperset(page) else following
            else:
                url = None
            tags.update(page)
        return sorted(tags)

    def head_manifest(self, target: str) -> str | None:
        """The digest, or None. Docker Hub does not count this as a pull."""
        response = self._send("HEAD", self._manifest_url(target), ACCEPT)
        if response.status_code == 404:
            return None
        self._require(response, f"show {self.reference.at(target)}")
        return response.headers.get("Docker-Content-Digest") or self.get_manifest(target).digest

    def get_manifest(self, target: str) -> RawManifest:
        what = str(self.reference.at(target))
        response = self._require(self._send("GET", self._manifest_url(target), ACCEPT), f"show {what}")
        promised = target if DIGEST.fullmatch(target) else response.headers.get("Docker-Content-Digest", "")
        if DIGEST.fullmatch(promised):
            _verify(response.content, promised, what)
        manifest = RawManifest(response.headers.get("Content-Type", "").partition(";")[0], response.content)
        try:
            _ = manifest.config, manifest.layers, manifest.children
        except ValueError, KeyError, TypeError, AttributeError:
            raise NotReady(f"What came for {what} is not a manifest.", "Check the registry's name.") from None
        return manifest

    def put_manifest(self, manifest: RawManifest, tag: str | None = None) -> str:
        """Returns its digest. Raises ImmutableTag if the registry will not move the tag."""
        target = tag or manifest.digest
        headers = {"Content-Type": manifest.media_type}
        response = self._send("PUT", self._manifest_url(target), headers, manifest.data)
        # Distribution loses sight of a blob for a moment while another writer uploads the same one.
        for pause in PAUSES_FOR_A_BLOB:
            if "MANIFEST_BLOB_UNKNOWN" not in error_codes(response):
                break
            time.sleep(pause)
            response = self._send("PUT", self._manifest_url(target), headers, manifest.data)
        # Where tags are immutable, a repeated request is refused although the tag is right.
        if response.status_code not in (400, 403, 409, 412) or self.head_manifest(target) != manifest.digest:
            self._require(response, f"write {self.reference.at(target)}")
        return manifest.digest

    def delete_manifest(self, target: str) -> None:
        """A digest takes its tags with it, or raises StillTagged. What is already gone is no error."""
        response = self._send("DELETE", self._manifest_url(target))
        ignored = response.status_code == 404 and self.head_manifest(target)
        if response.status_code == 405 or "UNSUPPORTED" in error_codes(response) or ignored:
            raise (StillTagged if ignored else Refused)(
                f"{self.reference.host} does not allow deleting through the registry API.",
                "Turn deletion on (for Distribution: REGISTRY_STORAGE_DELETE_ENABLED=true).",
            )
        if response.status_code != 404:
            self._require(response, f"delete {self.reference.at(target)}")

    def has_blob(self, digest: str) -> bool:
        response = self._send("HEAD", self._blob_url(digest))
        return response.status_code != 404 and self._require(response, f"show the blob {digest}").ok

    def get_blob(self, digest: str) -> bytes:
        """In memory, so not for an image's layers."""
        what = f"the blob {digest} of {self.name}"
        data = self._require(self._send("GET", self._blob_url(digest)), f"send {what}").content
        _verify(data, digest, what)
        return data

    def put_blob(self, data: bytes, media_type: str = "application/octet-stream") -> Descriptor:
        digest, doing = digest_of(data), f"store a blob in {self.name}"
        if not self.has_blob(digest):
            response = self._upload(data, doing)
            # A retry after a server's fault may find that the upload's session has ended.
            self._require(self._upload(data, doing) if response.status_code == 404 else response, doing)
        return Descriptor(media_type, digest, len(data))

    def _tags_in(self, response: requests.Response) -> list[str]:
        if response.status_code != 200:
            raise refusal(response, self.reference.host, f"list the tags of {self.name}")
        with suppress(ValueError, KeyError, TypeError):
            page = response.json()["tags"] or []
            if isinstance(page, list) and all(isinstance(tag, str) for tag in page):
                return page
        raise self._incomplete_list("a page is not a list of tags")

    def _incomplete_list(self, why: str) -> NotReady:
        return NotReady(
            f"The tags of {self.name} cannot be listed in full: {why}.",
            "Check that this is a container registry, and try again.",
        )

    def _start_upload(self, doing: str) -> str:
        started = self._require(self._send("POST", f"{self.url}blobs/uploads/"), doing)
        return urljoin(started.url, started.headers.get("Location", ""))

    def _upload(self, data: bytes, doing: str) -> requests.Response:
        location = self._start_upload(doing)
        url = f"{location}{'&' if '?' in location else '?'}{urlencode({'digest': digest_of(data)})}"
        return self._send("PUT", url, {"Content-Type": "application/octet-stream"}, data)

    def _send(
        self, method: str, url: str, headers: dict[str, str] | None = None, data: bytes | None = None
    ) -> requests.Response:
        if not same_origin(url, self.url):
            return self.transport.send(method, url, headers=headers, data=data)
        actions = {"GET": self._reading, "HEAD": self._reading, "DELETE": "delete"}.get(method, "pull,push")
        scope = f"repository:{self.reference.path}:{actions}"
        return self._authenticator.send(method, url, scope, headers or {}, data)

    def _require(self, response: requests.Response, doing: str) -> requests.Response:
        if response.status_code >= 300:
            raise refusal(response, self.reference.host, doing)
        return response

    def _manifest_url(self, target: str) -> str:
        if not (TAG.fullmatch(target) or DIGEST.fullmatch(target)):
            raise BadInput(
                f"{target!r} is neither a tag nor a digest.", "A tag has up to 128 of A-Z a-z 0-9 . _ -"
            )
        return f"{self.url}manifests/{target}"

    def _blob_url(self, digest: str) -> str:
        if not DIGEST.fullmatch(digest):
            raise NotFound(f"{digest!r} is not a SHA-256 digest.")
        return f"{self.url}blobs/{digest}"


def _verify(data: bytes, digest: str, what: str) -> None:
    if digest_of(data) != digest:
        raise NotReady(
            f"What came for {what} does not match its digest: it hashes to {digest_of(data)}.",
            "The registry, or a proxy before it, is damaged. Try again, then tell its owner.",
        )
