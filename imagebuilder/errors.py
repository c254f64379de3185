"""The failures a user can meet. Each says what happened and what to do next, and fixes the exit status."""

import errno

FREE_SOME_DISK = "Free some disk, for example with `imagebuilder clean`, and run this again."


class Failure(Exception):
    exit_status = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(f"{message}\n{fix}".rstrip())
        self.message = message
        self.fix = fix


class Refused(Failure):
    """The answer is no: a combination cannot work, or a build or check failed."""


class BadInput(Failure):
    exit_status = 2


class NotReady(Failure):
    """The machine lacks an engine, the network or disk."""

    exit_status = 3


def machine_failure(error: OSError) -> NotReady:
    place = f"{error.filename}: " if error.filename else ""
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = FREE_SOME_DISK if is_full else "Correct that, and run this again."
    return NotReady(f"{place}{error.strerror or error}.", fix)
