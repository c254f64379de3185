"""Headless Chromium, and a folder served on loopback."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import sync_playwright

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class _Silent(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def chromium():
    if not shutil.which("chromium"):
        assert os.geteuid() == 0, "Install Chromium, so that `chromium` is on PATH."
        apt = partial(subprocess.run, check=True, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
        apt(["apt-get", "update", "-qq"])
        apt(["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium"])
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET) as browser,
    ):
        yield browser


@contextmanager
def served(folder):
    """Below a path, as on GitHub Pages."""
    handler = partial(_Silent, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{folder.name}/"
        server.shutdown()
