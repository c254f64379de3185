"""Python packages that come from a repository, an address or a folder, and not from an index."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Direct:
    kind: Literal["git", "url", "path"]
    address: str  # a URL with no login, or an absolute path
    name: str = ""  # canonical; empty where only the package's own metadata can tell
    extras: tuple[str, ...] = ()
    marker: str = ""
    ref: str = ""  # a branch, tag or commit
    subdirectory: str = ""
    sha256: str = ""  # that the file must have
    editable: bool = False
    extension: bool = False  # named under `extensions`
    origin: str = field(default="", compare=False)  # "requirements.txt:7", for messages
