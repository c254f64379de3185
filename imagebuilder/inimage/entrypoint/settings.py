"""The folders, variables and port that the entrypoint, its clients and the host agree on."""

import os
from collections.abc import Mapping
from pathlib import Path

from imagebuilder.inimage.entrypoint.process import BAD_INPUT, CannotStart
from imagebuilder.inimage.entrypoint.user import private_file

KEYS = Path("/run/imagebuilder/keys")
USER_KEY = "id_ed25519"
HOST_KEY = "ssh_host_ed25519_key"
AUTHORIZED_KEYS = "authorized_keys"
KNOWN_HOSTS = "known_hosts"
KEY_FILES = (USER_KEY, HOST_KEY, AUTHORIZED_KEYS, KNOWN_HOSTS)

PORT_VARIABLE = "ML_SSH_PORT"
DEFAULT_PORT = 3022

WORKSPACE = "/workspace"
WORKDIR_VARIABLE = "ML_WORKDIR"  # a stack's `workdir`: of an image's settings, Apptainer keeps only variables


def ssh_port(environment: Mapping[str, str]) -> int:
    text = environment.get(PORT_VARIABLE, "").strip() or str(DEFAULT_PORT)
    if not (text.isdecimal() and len(text) <= 5 and 0 < int(text) < 65536):
        raise CannotStart(f"{PORT_VARIABLE} is {text!r}. Give a port from 1 to 65535.", BAD_INPUT)
    return int(text)


def openssh_config(config: Path, port: int) -> bytes:
    """An OpenSSH config file with this port, and with private copies in place of the mounted keys."""
    text = config.read_bytes().replace(b"Port %d\n" % DEFAULT_PORT, b"Port %d\n" % port)
    for name in KEY_FILES if KEYS.exists() else ():
        if bytes(KEYS / name) in text:
            text = text.replace(bytes(KEYS / name), bytes(private_key_file(name)))
    return text


def private_key_file(name: str) -> Path:
    """OpenSSH refuses a key with a Secret's mode 0644, and one that lost its line ends in an editor."""
    try:
        lines = (KEYS / name).read_text(encoding="utf-8-sig", errors="replace").strip()
    except PermissionError:
        raise CannotStart(
            f"uid {os.getuid()} cannot read {KEYS / name}. "
            "Run as the key folder's owner, or give a Secret mode 0440 and the pod an fsGroup.",
            BAD_INPUT,
        ) from None
    except OSError as error:
        raise CannotStart(
            f"{KEYS / name}: {error.strerror}. Mount the folder that `imagebuilder keygen` made at {KEYS}.",
            BAD_INPUT,
        ) from None
    return private_file(name, f"{lines}\n".encode())
