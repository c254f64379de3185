"""ml-entrypoint. Never writes to stdout, which belongs to the command."""

import signal
import sys

from imagebuilder.inimage.entrypoint.process import CannotStart, become, failures_reported, read_environment
from imagebuilder.inimage.entrypoint.settings import KEYS
from imagebuilder.inimage.entrypoint.user import user_variables


def main(argv: list[str]) -> None:
    # Process 1 ignores a signal that it has no handler for.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    with failures_reported("ml-entrypoint"):
        environment = read_environment()
        try:
            environment |= user_variables(environment)
        except CannotStart as failure:
            if KEYS.exists():
                raise
            print(f"ml-entrypoint: warning: no writable home: {failure}", file=sys.stderr)
        if KEYS.exists():
            from imagebuilder.inimage.entrypoint.server import start_sshd

            start_sshd(environment)
        # -s: reap orphans even under another init, or in a pod that shares its processes.
        become(["/usr/bin/tini", "-s", "--", *(argv[1:] or ["bash"])], environment)
