"""What of a user's folder may go into an image, and what is left out and why."""

import os
import stat
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from pathlib import Path

from imagebuilder.credentials import is_credential_file, is_credential_name
from imagebuilder.errors import BadInput
from imagebuilder.outputs import RECORD
from imagebuilder.paths import up_to_repository
from imagebuilder.spec.ignore import Rules, read_rules, rule_for
from imagebuilder.spec.wording import shown

VERSION_CONTROL = {".git", ".hg", ".svn", ".bzr", ".jj", ".sl", "_darcs", "CVS"}
AS_CREDENTIALS = "as credentials"
_AS_VERSION_CONTROL = "as version control"
_AS_LOOSE_LINK = "as links to what is left out"


@dataclass(frozen=True, slots=True)
class Entry:
    kind: str  # "file", "folder" or "link"
    source: str  # the absolute path to read, or what a link says
    mode: int = 0o755

    @property
    def is_private(self) -> bool:
        return not self.mode & 0o044


@dataclass(frozen=True)
class Contents:
    """Both go by the path within the folder."""

    entries: dict[str, Entry] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason, such as "by .dockerignore"


def entry_for(path: str, mode: int) -> Entry:
    """Only two things count of a mode: whether it is executable, and whether it is for the owner alone."""
    usual = 0o755 if mode & 0o100 else 0o644
    return Entry("folder" if stat.S_ISDIR(mode) else "file", path, usual if mode & 0o044 else usual & 0o700)


def folder_contents(
    folder: Path, exclude: Iterable[str] = (), ignored_by_git: Set[str] = frozenset()
) -> Contents:
    try:
        return _Walk(folder.resolve(), exclude, ignored_by_git).run()
    except OSError as error:
        fix = "Make it readable, or leave it out with `exclude`."
        path = Path(error.filename or folder)
        raise BadInput(f"cannot read {shown(path)}: {error.strerror}", fix) from None


def _rules_for(folder: Path, exclude: Iterable[str]) -> Rules:
    own, *above = [
        list(read_rules(file)) if (file := each / ".dockerignore").is_file() else []
        for each in up_to_repository(folder)
    ]
    outer = [rule for rules in reversed(above) for rule in rules]
    # The folder was asked for by name, which outranks the patterns that would hide all of it.
    if Rules(outer).hide_all_of(folder):
        outer = [rule for rule in outer if not Rules([rule]).hide_all_of(folder)]
    return Rules([*outer, *own, *(rule_for(text, folder, "exclude") for text in exclude)])


class _Walk:
    def __init__(self, root: Path, exclude: Iterable[str], ignored_by_git: Set[str]) -> None:
        self.root, self.rules, self.ignored_by_git = root, _rules_for(root, exclude), ignored_by_git
        self.contents = Contents()
        self.waiting = [(str(root), "", self.rules.deciding_from_root(root))]
        self.inner_links: dict[str, str] = {}

    def run(self) -> Contents:
        while self.waiting:
            folder, prefix, rule = self.waiting.pop()
            with os.scandir(folder) as items:
                for item in items:
                    name = prefix + item.name
                    if reason := self.take(item, name, self.rules.deciding(item.path, rule)):
                        self.contents.left_out[name] = reason
        for name, target in self.inner_links.items():
            if target == "." or target in self.contents.entries:
                self.keep(name, Entry("link", os.path.relpath(f"/{target}", Path("/", name).parent)))
            else:
                self.contents.left_out[name] = _AS_LOOSE_LINK
        left_out = self.contents.left_out
        outermost = {name: why for name, why in left_out.items() if name.rpartition("/")[0] not in left_out}
        return Contents(dict(sorted(self.contents.entries.items())), dict(sorted(outermost.items())))

    def take(self, item: os.DirEntry[str], name: str, rule: int) -> str | None:
        """Returns the reason not to."""
        is_folder, ignored_by = item.is_dir(follow_symlinks=False), self.rules.ignored_by(rule)
        if item.name in VERSION_CONTROL:
            return _AS_VERSION_CONTROL
        if is_folder and os.path.lexists(f"{item.path}/{RECORD}"):
            return "as imagebuilder's own output"
        if ignored_by:
            if is_folder and self.rules.may_keep_below(item.path, rule) and os.access(item.path, os.R_OK):
                self.waiting.append((item.path, f"{name}/", rule))
            return f"by {ignored_by}"
        if name in self.ignored_by_git:
            return "by .gitignore"
        if item.is_symlink():
            return self.take_link(item.path, name)
        if is_folder:
            self.waiting.append((item.path, f"{name}/", rule))
        return self.take_plain(item.path, name, item.stat())

    def take_plain(self, path: str, name: str, status: os.stat_result) -> str | None:
        if stat.S_ISREG(status.st_mode):
            if is_credential_file(path, status.st_size):
                return AS_CREDENTIALS
        elif not stat.S_ISDIR(status.st_mode):
            return "as sockets, pipes or devices"
        self.keep(name, entry_for(path, status.st_mode))
        return None

    def take_link(self, path: str, name: str) -> str | None:
        link = Path(path)
        if is_credential_name(path) and not link.is_dir():
            return AS_CREDENTIALS
        if not link.exists():
            fix = "Repair or remove it, or leave it out with `exclude`. A `run` step can make links."
            raise BadInput(f"the link {shown(link)} leads nowhere: {link.readlink()}", fix)
        target = link.resolve()
        relative = os.path.relpath(target, self.root)
        if target.is_relative_to(self.root):
            self.inner_links[name] = relative
            return None
        if VERSION_CONTROL & set(relative.split("/")):
            return _AS_VERSION_CONTROL
        if self.rules.ignored_by(self.rules.deciding_from_root(target)):
            return _AS_LOOSE_LINK
        if target.is_dir():  # as likely a data set or a home folder as something meant for the image
            fix = "Leave it out with `exclude`. To copy that folder too, give it its own entry under `files`."
            raise BadInput(
                f"the link {shown(link)} leads out of {shown(self.root)}, to the folder {target}", fix
            )
        return self.take_plain(str(target), name, target.stat())

    def keep(self, name: str, entry: Entry) -> None:
        """With the ignored folders that a ! pattern has reached into."""
        self.contents.entries[name] = entry
        while (name := name.rpartition("/")[0]) and name not in self.contents.entries:
            self.contents.entries[name] = entry_for(str(self.root / name), (self.root / name).stat().st_mode)
            del self.contents.left_out[name]
