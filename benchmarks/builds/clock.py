"""Measures the whole machine, since an engine does the work."""

import os
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path

DISK_SAMPLE_SECONDS = 0.25


@contextmanager
def timed(folder):
    """Fills the figures that it yields: wall and CPU seconds, and the most that the folder's disk grew."""
    os.sync()
    figures, used, finished = {}, [shutil.disk_usage(folder).used], threading.Event()

    def watch_disk():
        while not finished.wait(DISK_SAMPLE_SECONDS):
            used.append(shutil.disk_usage(folder).used)

    threading.Thread(target=watch_disk, daemon=True).start()
    load, started, busy = os.getloadavg()[0], time.monotonic(), _busy_seconds()
    try:
        yield figures
    finally:
        finished.set()
    figures.update(
        seconds=round(time.monotonic() - started, 2),
        cpu=round(_busy_seconds() - busy, 2),
        disk=max(shutil.disk_usage(folder).used, *used) - used[0],
        freed=used[0] - min(used),
        load=round(load, 1),
    )


def _busy_seconds():
    user, nice, system, _, _, interrupts, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + interrupts + soft) / os.sysconf("SC_CLK_TCK")
