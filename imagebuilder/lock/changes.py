"""Which pins differ between two locks of a cell."""

from dataclasses import dataclass

from imagebuilder.lock.lockfile import Lock, Pin

SHOWN_OF_A_HASH = 12


@dataclass(frozen=True)
class Change:
    section: str  # of the lock
    name: str
    old: str | None  # None if it was added
    new: str | None  # None if it was removed

    def __str__(self) -> str:
        name = self.name if self.section == "wheels" else f"{self.name} ({self.section})"
        if self.old and self.new:
            return f"changed {name} {self.old} -> {self.new}"
        return f"added   {name} {self.new}" if self.new else f"removed {name} {self.old}"


def changes(old: Lock, new: Lock) -> list[Change]:
    found = []
    for section in sorted(vars(new.packages), key=lambda section: section != "wheels"):
        before, after = ({pin.name: pin for pin in getattr(lock.packages, section)} for lock in (old, new))
        for name in sorted(before | after):
            if (told := _told_apart(before.get(name), after.get(name))) != (None, None):
                found.append(Change(section, name, *told))
    if old.fork_commit != new.fork_commit:
        commits = (lock.fork_commit[:SHOWN_OF_A_HASH] or None for lock in (old, new))
        found.append(Change("fork_commit", "deepspeed", *commits))
    return found


def _told_apart(old: Pin | None, new: Pin | None) -> tuple[str | None, str | None]:
    """The versions, and where those are equal the first other thing that is not."""
    if not (old and new) or old.version != new.version:
        return old.version if old else None, new.version if new else None
    for field, length in (("source", None), ("build", None), ("sha256", SHOWN_OF_A_HASH)):
        if (was := getattr(old, field)) != (now := getattr(new, field)):
            return f"{old.version} {was[:length]}", f"{new.version} {now[:length]}"
    return None, None
