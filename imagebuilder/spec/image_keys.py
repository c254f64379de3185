"""What a stack's `user`, `workdir` and `labels` must look like."""

import re
from pathlib import PurePosixPath

from imagebuilder.credentials import is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.inimage.manifest import LABEL_PREFIX
from imagebuilder.spec.fields import destination, one_line, public
from imagebuilder.spec.wording import quoted

OCI_PREFIX = "org.opencontainers.image."
# `clean` knows an image by the first two, and the catalog its base by the others.
_OWN_OCI_LABELS = tuple(OCI_PREFIX + name for name in ("title", "version", "base.name", "base.digest"))
_LARGEST_ID = 2**31 - 1  # that Docker and Kubernetes take
_ID = r"(0|[1-9][0-9]{0,9})"
# A workdir is given to the user, and `run` may mount a folder over it.
_SYSTEM_FOLDER = re.compile(
    r"/(home|opt|tmp|usr|usr/local|usr/(local/)?share|var|var/(cache|lib|log|tmp))?"
    r"|/((usr/(local/)?)?(s?bin|lib|lib64|libexec|include)|boot|dev|etc|proc|run|sys|usr/local/(cuda|nvidia)"
    r"|opt/(conda|cuda|env|imagebuilder))(/.*)?"
)


def user(text: str) -> str:
    ids = re.fullmatch(rf"{_ID}(?::{_ID})?", text)
    if ids and max(map(int, ids.groups("0"))) > _LARGEST_ID:
        raise BadInput(f"{quoted(text)} is too large for a user", f"An id is at most {_LARGEST_ID}.")
    if not ids and not re.fullmatch(r"[a-z_][a-z0-9_.-]{0,31}", text):
        fix = "Write a lowercase name such as trainer, a uid such as 1000, or uid:gid such as 1000:100."
        raise BadInput(f"{quoted(text)} is not a user", fix)
    return text


def workdir(text: str) -> str:
    folder = str(PurePosixPath(destination(public(text))))
    if _SYSTEM_FOLDER.fullmatch(folder):
        raise BadInput(
            f"{quoted(text)} belongs to the system, so it cannot be the workdir",
            "Name a folder of your own, such as /app.",
        )
    return folder


def label_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_./-]{0,254}", public(text)):
        fix = "Use letters, digits and . _ - / in the name, then a colon, as in `com.example.team: vision`."
        raise BadInput(f"{quoted(text)} is not the name of a label", fix)
    if text.lower().startswith(LABEL_PREFIX) or text.lower() in _OWN_OCI_LABELS:
        fix = "Give yours another name, such as com.example." + text.rpartition(".")[2] + "."
        raise BadInput(f"imagebuilder sets the label {text} itself, and relies on it", fix)
    return text


def label_text(text: str) -> str:
    if is_secret_variable("", public(one_line(text))):
        raise BadInput("this label holds a login, which anyone with the image could read", "Remove it.")
    return text
