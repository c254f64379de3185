"""Takes one cell to its tags in a registry. Every step can be repeated, and the tags move last."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.engine.choice import open_engine
from imagebuilder.errors import BadInput, Failure, machine_failure
from imagebuilder.inimage.checks.result import CheckResult, as_document
from imagebuilder.inimage.manifest import LABEL_PREFIX
from imagebuilder.pipeline.build import build_cell
from imagebuilder.pipeline.cells import Selection, default_cell_ids, require_possible
from imagebuilder.pipeline.locking import ensure_lock
from imagebuilder.pipeline.prepare import Options, Progress
from imagebuilder.pipeline.publish_candidate import ChecksFailed, push_tested, require_engine_access
from imagebuilder.pipeline.publish_key import current_base, publish_key
from imagebuilder.registry.repository import Repository
from imagebuilder.release.notes import Release, now
from imagebuilder.release.reading import open_repository, releases_with_key
from imagebuilder.release.signing import Signer, choose_signer
from imagebuilder.release.tags import moving_tag, names_of, require_free_prefix
from imagebuilder.release.writing import ReleaseDetails, point_tags, put_release
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings


@dataclass(frozen=True)
class Outcome:
    id: str
    action: Literal["published", "unchanged", "failed"]
    digest: str | None = None
    tags: tuple[str, ...] = ()  # full references, the immutable one first
    signed: bool = False
    checks: Sequence[CheckResult] = ()
    failure: Failure | None = None

    def as_document(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("id", "digest", "tags", "action", "signed")}
        return plain | as_document(self.checks) | ({"error": self.failure.message} if self.failure else {})


@dataclass(frozen=True)
class Publisher:
    repository: Repository
    signer: Signer | None
    site: Site
    options: Options
    defaults: frozenset[str]  # the id of each stack's first cell
    week: str
    owners: dict[str, str] = field(default_factory=dict)  # the name of a moving tag -> its cell in this run

    def publish(self, cell: CheckedCell, progress: Progress) -> Outcome:
        """A failure is part of the outcome, so that the other cells go on."""
        try:
            release, is_new = self._release(cell, progress)
            tags = [release.tag, *(moving_tag(name, "nightly") for name in release.names)]
            point_tags(self.repository, release.image, tags)
        except (Failure, OSError) as error:
            failure = machine_failure(error) if isinstance(error, OSError) else error
            checks = failure.checks if isinstance(failure, ChecksFailed) else ()
            return Outcome(cell.id, "failed", checks=checks, failure=failure)
        return Outcome(
            cell.id,
            "published" if is_new else "unchanged",
            release.image,
            tuple(f"{self.repository.name}:{tag}" for tag in tags),
            release.signed,
            release.record.checks,
        )

    def _release(self, cell: CheckedCell, progress: Progress) -> tuple[Release, bool]:
        require_possible([cell])
        require_free_prefix(cell.stack.name)
        settings, default = self.site.settings, cell.id in self.defaults
        engine = open_engine(settings)
        locked = ensure_lock(cell, self.site, progress.say, locked=self.options.locked)
        lock_text = locked.path.read_text(encoding="utf-8")
        base_digest, base_name = current_base(engine, cell, settings, pull=self.options.pull)

        def key_on(digest: str) -> str:
            return publish_key(
                cell, locked.lock, settings, base_digest=digest, week=self.week, default=default
            )

        for release in reversed(releases_with_key(self.repository, key_on(base_digest))):
            # An unsigned image is never signed on the registry's word alone: it is made again.
            if (release.signed or not self.signer) and self.repository.head_manifest(release.image):
                self._claim(cell, release.names)
                return release, False

        require_engine_access(engine, self.repository)
        held = engine.image(base_name) if base_name else None
        pull = bool(base_name) and (not held or base_digest not in held.digests or self.options.pull)
        built = build_cell(
            cell, settings, replace(self.options, pull=pull, test=False, week=self.week), progress
        )
        self._claim(cell, names_of(built.image.labels, default=default))
        # The base's tag may have moved meanwhile. One image can have several digests, though.
        built_on = built.image.labels[LABEL_PREFIX + "base_digest"]
        held = engine.image(base_name) if base_name else None
        is_current = held and {built_on, base_digest} <= set(held.digests)
        compression = engine.pushed_compression(settings.compression)
        candidate = push_tested(engine, built, self.repository, compression, progress)
        if self.signer:
            progress.say("Signing")
            self.signer.sign(f"{self.repository.name}@{candidate.manifest.digest}")
        details = ReleaseDetails(
            key=key_on(base_digest if is_current else built_on),
            week=self.week,
            default=default,
            signed=bool(self.signer),
            compression=compression,
            lock_name=locked.path.name,
            lock=lock_text,
            sbom=candidate.sbom,
            record=candidate.record,
        )
        return put_release(self.repository, candidate.manifest, details), True

    def _claim(self, cell: CheckedCell, names: Sequence[str]) -> None:
        """Tags name the OS that was really used, so cells that differ only in `os` may end up alike."""
        if taken := next((name for name in names if self.owners.get(name, cell.id) != cell.id), None):
            raise BadInput(
                f"{self.owners[taken]} and {cell.id} would both be published as {taken}.",
                "On this base they are the same image. Remove one from the matrix, or publish only one.",
            )
        self.owners.update(dict.fromkeys(names, cell.id))


def open_publisher(
    to: str,
    key: str | None,
    selection: Selection,
    settings: Settings,
    options: Options,
    say: Callable[[str], None],
) -> Publisher:
    """Finds a wrong name, login or key now, not after an hour of building."""
    site = Site(settings)
    repository = open_repository(to, settings, push=True)
    repository.tags()
    signer = choose_signer(key, site)
    if not signer:
        say("note: New images will not be signed. Give --key, or in GitHub Actions `id-token: write`.")
    defaults = default_cell_ids(selection, settings.base, settings.real_os)
    return Publisher(repository, signer, site, options, defaults, f"{now():%G-W%V}")
