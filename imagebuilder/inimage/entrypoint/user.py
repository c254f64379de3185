"""Gives any uid a name, a passwd entry, a home that it can write to, and files that only it can read."""

import grp
import os
import pwd
import stat
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from imagebuilder.inimage.entrypoint.process import CannotStart

NAME_OF_UNKNOWN_UID = "ml"
NSS_WRAPPER = "libnss_wrapper.so"
TEMPORARY = Path("/tmp")  # which may be the only writable place


def known_name() -> str | None:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return None


def user_name() -> str:
    return known_name() or NAME_OF_UNKNOWN_UID


def user_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What to add to an environment so that its programs find a user, a home and what pip puts there."""
    home = writable_home(environment.get("HOME", ""))
    added = {"HOME": home} | {name: user_name() for name in ("USER", "LOGNAME") if not environment.get(name)}
    if "HABANA_LOGS" in environment and not _can_write_in(environment["HABANA_LOGS"]):
        added["HABANA_LOGS"] = f"{home}/.habana_logs"
    # Last, and only with the packages that they start: the home may be the host's, with a Python of its own.
    scripts, path = f"{environment.get('PYTHONUSERBASE') or f'{home}/.local'}/bin", environment.get("PATH")
    if path and scripts not in path.split(":") and not environment.get("PYTHONNOUSERSITE"):
        added["PATH"] = f"{path}:{scripts}"
    if not known_name():
        added |= passwd_variables(home, environment.get("LD_PRELOAD", ""))
    return added


def passwd_variables(home: str, preloaded: str = "") -> dict[str, str]:
    """Has nss_wrapper answer for this uid, with bash as its shell."""
    name, uid, gid = user_name(), os.getuid(), os.getgid()
    users = [(name, "x", uid, gid, "", home, "/bin/bash")]
    users += [tuple(user) for user in pwd.getpwall() if user.pw_name != name]  # type: ignore[misc]
    groups = {own: (f"group{own}", "x", own, "") for own in (gid, *os.getgroups())}
    groups |= {g.gr_gid: (g.gr_name, "x", g.gr_gid, ",".join(g.gr_mem)) for g in grp.getgrall()}
    variables = {
        "LD_PRELOAD": f"{preloaded}:{NSS_WRAPPER}".lstrip(":"),
        # Deep binding would make libc bypass a preloaded allocator, such as Gaudi's tcmalloc.
        "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
    }
    for table, rows in (("passwd", users), ("group", groups.values())):
        text = "".join(":".join(map(str, row)) + "\n" for row in rows)
        variables[f"NSS_WRAPPER_{table.upper()}"] = str(private_file(table, os.fsencode(text)))
    return variables


def writable_home(given: str) -> str:
    """The given home, or a new one that links to what is mounted in it."""
    # Engines give "/" to a uid that they cannot look up.
    is_real = given not in ("", "/")
    if is_real and _can_write_in(given):
        return given
    home = private_folder() / "home"
    (home / ".cache").mkdir(parents=True, exist_ok=True)
    for part in (".cache", ".") if is_real else ():
        with suppress(OSError):
            for entry in Path(given, part).iterdir():
                with suppress(FileExistsError):
                    (home / part / entry.name).symlink_to(entry)
    return str(home)


def _can_write_in(folder: str) -> bool:
    with suppress(OSError):
        Path(folder).mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK)


def private_folder() -> Path:
    folder = TEMPORARY / f"imagebuilder-{os.getuid()}"
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise CannotStart(
            f"cannot make {folder}: {error.strerror}. Mount a writable /tmp (docker: --tmpfs /tmp:exec)."
        ) from None
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
        raise CannotStart(f"{folder} is not a folder that only this user can open. Remove it.")
    return folder


def private_file(name: str, content: bytes) -> Path:
    """Named by content, so that parallel processes, and containers that share /tmp, never clash."""
    file = private_folder() / f"{name}-{sha256(content).hexdigest()[:16]}"
    if not file.exists():
        draft = file.with_suffix(f".{os.urandom(8).hex()}")
        draft.touch(mode=0o600)
        draft.write_bytes(content)
        draft.replace(file)
    return file
