"""Which published images are kept."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from imagebuilder.release.published import PublishedImage


@dataclass(frozen=True)
class Policy:
    days: int
    last: int

    def keeps_candidate(self, day: datetime, today: datetime) -> bool:
        """Its tag gives only the day, and one of yesterday's may still be under test."""
        return (today - day).days <= max(self.days, 1)


def why_kept(image: PublishedImage, images: Sequence[PublishedImage], policy: Policy, today: datetime) -> str:
    """Empty if it may go. An image without tags cannot be found, so it displaces no other."""
    newer = sum(other.line == image.line and other.at > image.at and bool(other.tags) for other in images)
    if image.promotions:
        return "promoted"
    if today - image.at <= timedelta(days=policy.days):
        return f"within {policy.days} days"
    return f"among its cell's last {policy.last}" if newer < policy.last else ""
