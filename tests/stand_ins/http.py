"""A loopback HTTP server that answers by a function, for what a real registry cannot be made to do."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

TLS_HANDSHAKE = b"\x16"


@dataclass(frozen=True)
class Asked:
    method: str
    target: str
    headers: Message
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return parse_qs(urlsplit(self.target).query)


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        if self.rfile.peek(1).startswith(TLS_HANDSHAKE):
            return
        super().handle()

    def answer(self):
        asked = Asked(
            self.command, self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
        )
        self.server.asked.append(asked)
        status, headers, body = self.server.answer(asked)
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


@contextmanager
def answering(answer):
    """`answer(asked)` gives a status, headers and a body. Yields the server: `address`, `url` and `asked`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.asked = answer, []
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"http://{server.address}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def in_turn(*answers):
    """The last one repeats."""
    left = list(answers)
    return answering(lambda _: left.pop(0) if len(left) > 1 else left[0])
