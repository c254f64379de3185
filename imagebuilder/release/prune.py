"""Removes old nightlies and abandoned candidates, with their signatures and notes."""

import json
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta

from imagebuilder.engine.caches import CACHE_TAG_PREFIX
from imagebuilder.inimage.manifest import LABEL_PREFIX
from imagebuilder.registry.content import DOCKER_LIST, OCI_INDEX
from imagebuilder.registry.deletion import deleter
from imagebuilder.registry.refusals import Undeletable
from imagebuilder.registry.repository import Repository
from imagebuilder.release.notes import now
from imagebuilder.release.published import PublishedImage
from imagebuilder.release.reading import PARALLEL_REQUESTS, read_images
from imagebuilder.release.signing import signature_tag, signed_digest
from imagebuilder.release.tags import CHANNELS, NOTE_TAG, candidate_day, note_tags, short


@dataclass(frozen=True)
class Policy:
    days: int
    last: int

    def keeps_candidate(self, day: datetime, today: datetime) -> bool:
        """Its tag gives only the day, and one of yesterday's may still be under test."""
        return (today - day).days <= max(self.days, 1)

    def why_kept(self, image: PublishedImage, times: Sequence[datetime], today: datetime) -> str:
        """Empty if it may go. `times` are those of its line's images, oldest first."""
        newer = len(times) - bisect_right(times, image.at)
        if image.promotions:
            return "promoted"
        if today - image.at <= timedelta(days=self.days):
            return f"within {self.days} days"
        return f"among its cell's last {self.last}" if newer < self.last else ""


@dataclass(frozen=True)
class Decision:
    name: str  # its immutable tag, or an abandoned candidate's
    digest: str
    at: datetime
    kept: str  # why; empty if it goes
    tags: tuple[str, ...] = ()  # on the image itself
    attached: tuple[str, ...] = ()  # the tags of its signature and notes, in the order of their deletion


def plan(repository: Repository, policy: Policy, tags: Sequence[str] | None = None) -> list[Decision]:
    """Oldest first. Only reads, and raises if anything cannot be read."""
    tags = _tags(repository) if tags is None else tags
    today, listed = now(), set(tags)
    images = read_images(repository, tags)
    holders = _holders(repository, tags, images)
    fixed = {image.digest: image.tags for image in images}
    times = defaultdict(list)
    for image in images:
        if image.tags:  # one without cannot be found, so it displaces no other
            times[image.line].append(image.at)

    def decision(name: str, digest: str, at: datetime, kept: str, notes: Sequence[str]) -> Decision:
        attached = tuple(tag for tag in (signature_tag(digest), *notes) if tag in listed)
        if not kept:
            # Deleting a manifest takes every tag along, and breaks every index that lists it.
            manifests = [digest, *filter(None, map(repository.head_manifest, attached))]
            holding = (
                tag
                for manifest in manifests
                for tag in holders.get(manifest, ())
                if not (day := candidate_day(tag)) or (day > at and policy.keeps_candidate(day, today))
            )
            kept = next((f"in use by {tag}" for tag in holding), "")
        return Decision(name, digest, at, kept, (*holders.get(digest, ()), *fixed.get(digest, ())), attached)

    decisions = [
        decision(
            each.release.tag,
            each.digest,
            each.at,
            policy.why_kept(each, times[each.line], today),
            each.note_tags,
        )
        for each in images
    ]
    noted = {tag.image for tag in note_tags(tags)}
    for digest, own in holders.items():
        days = {day: tag for tag in own if (day := candidate_day(tag))}
        if days and short(digest) not in noted and _was_built_here(repository, digest):
            kept = "recent candidate" if policy.keeps_candidate(max(days), today) else ""
            decisions.append(decision(days[max(days)], digest, max(days), kept, ()))
    return sorted(decisions, key=lambda each: each.at)


def prune(repository: Repository, policy: Policy, removed: Callable[[Decision], None]) -> list[Decision]:
    """An image goes before its notes, so a run that is stopped is finished by the next."""
    delete = deleter(repository)
    known: set[str] | None = None
    done: dict[str, Decision] = {}
    refusals = []
    while True:
        # A promotion or a tag may have arrived since the plan was made.
        tags = _tags(repository)
        if known is None or not known.issuperset(tags):
            known, decisions = set(tags), plan(repository, policy, tags)
            if not known.issuperset(_tags(repository)):
                continue
        going = next((each for each in decisions if not each.kept and each.digest not in done), None)
        if going is None:
            break
        done[going.digest] = going
        try:
            delete(going.digest, going.tags)
            for tag in going.attached:
                if digest := repository.head_manifest(tag):
                    delete(digest, [tag])
            removed(going)
        except Undeletable as refusal:
            refusals.append(refusal)
    if refusals:
        raise Undeletable("\n".join(dict.fromkeys(each.message for each in refusals)), refusals[0].fix)
    return sorted(({each.digest: each for each in decisions} | done).values(), key=lambda each: each.at)


def _tags(repository: Repository) -> list[str]:
    """Less those of compiled modules, which hold no image, and come and go while shards run."""
    return [tag for tag in repository.tags() if not tag.startswith(f"{CACHE_TAG_PREFIX}modules-")]


def _holders(
    repository: Repository, tags: Sequence[str], images: Sequence[PublishedImage]
) -> dict[str, list[str]]:
    """Digest -> the tags that lead to it, but for immutable tags, notes and signatures, which go with it."""
    moving = {tag for image in images for channel in CHANNELS for tag in image.tags_on(channel)}
    fixed = {tag for image in images for tag in image.tags} - moving
    others = [tag for tag in tags if not (tag in fixed or NOTE_TAG.fullmatch(tag) or signed_digest(tag))]

    def reached_by(tag: str) -> list[str]:
        digest = repository.head_manifest(tag)
        if digest and not (tag in moving or candidate_day(tag) or tag.startswith(CACHE_TAG_PREFIX)):
            return [digest, *_listed_in(repository, digest)]
        return [digest] if digest else []

    holders = defaultdict(list)
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        for tag, digests in zip(others, pool.map(reached_by, others), strict=True):
            for digest in digests:
                holders[digest].append(tag)
    return dict(holders)


def _listed_in(repository: Repository, digest: str) -> Iterator[str]:
    for child in repository.get_manifest(digest).children:
        yield child.digest
        if child.media_type in (OCI_INDEX, DOCKER_LIST):
            yield from _listed_in(repository, child.digest)


def _was_built_here(repository: Repository, digest: str) -> bool:
    """A tag's name alone does not show whose image it is."""
    config = repository.get_manifest(digest).config
    try:
        labels = json.loads(repository.get_blob(config.digest))["config"]["Labels"] if config else {}
        return f"{LABEL_PREFIX}inputs" in labels
    except ValueError, KeyError, TypeError:
        return False
