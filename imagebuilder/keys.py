"""A cluster's SSH key folder: one user key and one host key, shared by all of its nodes."""

import os
import subprocess
import tempfile
from pathlib import Path

from imagebuilder.errors import BadInput, NotReady
from imagebuilder.inimage.entrypoint.settings import (
    AUTHORIZED_KEYS,
    HOST_KEY,
    KEY_FILES,
    KNOWN_HOSTS,
    USER_KEY,
)
from imagebuilder.outputs import writing_to

# A key folder often lies in the project that is being trained.
IGNORE_FILE = ".gitignore"


def make_keys(folder: Path, force: bool = False) -> None:
    with writing_to(folder, "Name a folder that you can write to."):
        present = [name for name in KEY_FILES if os.path.lexists(folder / name)]
        if present and not force:
            raise BadInput(
                f"{folder} already holds {', '.join(present)}.",
                "Name another folder, or replace the keys with --force and restart every node.",
            )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        is_empty = not any(folder.iterdir())
        with tempfile.TemporaryDirectory(dir=folder) as name:
            draft = Path(name)
            (draft / AUTHORIZED_KEYS).write_text(_make_key(draft / USER_KEY))
            (draft / KNOWN_HOSTS).write_text(f"* {_make_key(draft / HOST_KEY)}")
            for file in KEY_FILES:
                (draft / file).replace(folder / file)
        if is_empty:
            (folder / IGNORE_FILE).write_text("*\n")


def require_keys(folder: Path) -> None:
    if missing := [name for name in KEY_FILES if not os.access(folder / name, os.R_OK)]:
        raise BadInput(
            f"{folder} is not a key folder: cannot read {', '.join(missing)} in it.",
            "Make one with `imagebuilder keygen`, and copy it to every node.",
        )


def _make_key(file: Path) -> str:
    """Writes a private key and returns its public line."""
    command = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "imagebuilder", "-f", str(file)]
    try:
        subprocess.run(command, check=True, capture_output=True, text=True)
    except FileNotFoundError:
        raise NotReady("`ssh-keygen` is not on PATH.", "Install OpenSSH's client (openssh-client).") from None
    except subprocess.CalledProcessError as error:
        raise NotReady(f"ssh-keygen failed: {error.stderr.strip()}") from None
    return file.with_suffix(".pub").read_text()
