"""A stand-in for a remote builder: an engine's real BuildKit, reached through buildx's `remote` driver."""

import secrets
import socketserver
import subprocess
import tempfile
import threading
from contextlib import contextmanager


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        command = ["docker", "buildx", "dial-stdio", f"--builder={self.server.context}"]
        subprocess.run(command, stdin=self.request, stdout=self.request, stderr=subprocess.DEVNULL)


@contextmanager
def remote_builder(engine):
    name = f"imagebuilder-test-{secrets.token_hex(4)}"
    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/socket", Relay) as server,
    ):
        server.context, server.daemon_threads = engine.own_builder, True
        threading.Thread(target=server.serve_forever).start()
        try:
            engine.output("buildx", "create", "--driver=remote", f"--name={name}", f"unix://{folder}/socket")
            yield name
        finally:
            engine.call("buildx", "rm", name)
            server.shutdown()
