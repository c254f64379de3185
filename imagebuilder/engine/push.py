"""Sends an image to a registry with all its layers compressed the same way."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from imagebuilder.engine.buildkit import has_containerd_store
from imagebuilder.engine.docker import Engine
from imagebuilder.errors import NotReady


@contextmanager
def recompressed(engine: Engine, name: str, compression: str) -> Iterator[str]:
    """Yields a passing name for the image as it will be pushed.

    BuildKit keeps a layer as it was first compressed unless forced; layers already in this form are not read.
    """
    require_compression(engine, compression)
    copy = f"imagebuilder/candidate:{secrets.token_hex(6)}"
    try:
        if has_containerd_store(engine):
            how = f"compression={compression},force-compression=true,oci-mediatypes=true,unpack=true"
            engine.output(
                *("buildx", "build", "--quiet", "--provenance=false", "--platform=linux/amd64"),
                f"--builder={engine.info['ClientInfo']['Context']}",
                f"--output=type=image,name={copy},{how}",
                "-",
                stdin=f"FROM {name}\n",
            )
        else:
            engine.output("tag", name, copy)
        yield copy
    finally:
        engine.call("rmi", copy)


def push(engine: Engine, name: str, target: str) -> None:
    engine.output("tag", name, target)
    try:
        done = engine.call("push", "--quiet", target)
    finally:
        engine.call("rmi", target)
    if done.returncode:
        raise NotReady(
            f"Pushing {target} failed: {done.stderr.strip()}",
            f"Look at the registry and at `{engine.program} login`, then run this again.",
        )


def require_compression(engine: Engine, compression: str) -> None:
    if compression != "gzip" and not has_containerd_store(engine):
        raise NotReady(
            f"This engine's classic image store pushes only gzip, and the compression is {compression}.",
            "Turn on Docker's containerd image store, or pass --compression gzip.",
        )
