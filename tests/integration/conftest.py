"""A real engine, a real registry on loopback, and one small image built through both."""

import os
import secrets
import socket
import time

import pytest
import requests

from imagebuilder.engine.docker import Engine
from imagebuilder.engine.local_os import LOCAL_OS_IMAGE, make_local_os
from imagebuilder.lock.site import Site
from imagebuilder.pipeline.assemble import build_network
from imagebuilder.registry.repository import Repository
from imagebuilder.spec.settings import load_settings
from tests.integration.registries import serve_registry
from tests.product import SMALL_MATRIX, built
from tests.stand_ins.bases import push_cuda

REGISTRY_IMAGE = "imagebuilder-test/registry"
REGISTRY_CONFIG = "{version: 0.1, storage: {filesystem: {rootdirectory: /var/lib/docker-registry}}}"


@pytest.fixture(scope="session")
def engine():
    engine = Engine()
    assert engine.info
    return engine


@pytest.fixture(scope="session")
def os_image(engine, own_site):
    if not engine.image(LOCAL_OS_IMAGE):
        make_local_os(engine, Site(load_settings()))
    return LOCAL_OS_IMAGE


@pytest.fixture(scope="session")
def registry(engine, os_image):
    """Debian's docker-registry in a container, holding the OS image where Docker Hub has debian:12."""
    os.environ["TESTCONTAINERS_RYUK_DISABLED"] = "true"  # its image is on Docker Hub
    from testcontainers.core.container import DockerContainer

    install = "apt-get update && apt-get install -y --no-install-recommends docker-registry"
    _build(
        engine, REGISTRY_IMAGE, f"FROM {os_image}\nRUN {install} && echo '{REGISTRY_CONFIG}' >/registry.yml"
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    container = DockerContainer(REGISTRY_IMAGE, network_mode="host").with_env("REGISTRY_HTTP_ADDR", address)
    with container.with_command("docker-registry serve /registry.yml"):
        _wait_for(address)
        debian = f"{address}/library/debian:12"
        engine.output("tag", os_image, debian)
        engine.output("push", debian)
        engine.output("rmi", debian)
        yield address
    pulled = engine.output("images", "--format={{.Repository}}:{{.Tag}}").split()
    engine.call("rmi", *(name for name in pulled if name.startswith(f"{address}/")))


@pytest.fixture(scope="session")
def private_registry(tmp_path_factory):
    """A registry that asks for a password. Set DOCKER_CONFIG to its `docker_config` to be logged in."""
    with serve_registry(tmp_path_factory.mktemp("registry")) as served:
        yield served


@pytest.fixture
def repository(private_registry, monkeypatch):
    """A new, empty repository there, with the test and its child processes logged in."""
    monkeypatch.setenv("DOCKER_CONFIG", str(private_registry.docker_config))
    return Repository.open(f"{private_registry.address}/acme/ml-{secrets.token_hex(4)}", load_settings())


@pytest.fixture(scope="session")
def vendor(engine, registry):
    """A mirror that holds a stand-in for nvidia/cuda."""
    push_cuda(engine, registry, libraries=False)
    return registry


@pytest.fixture(scope="session")
def small_build(registry):
    """The JSON of `build`. It has run the smoke tests."""
    return built("--matrix", SMALL_MATRIX, "--stack=small", "--base=slim", f"--registry-mirror={registry}")


@pytest.fixture(scope="session")
def small_image(request):
    return os.environ.get("IMAGEBUILDER_TEST_IMAGE") or request.getfixturevalue("small_build")["image"]


@pytest.fixture(scope="session")
def derive(engine):
    names = []

    def derive(image, lines):
        names.append(f"imagebuilder-test/derived:{secrets.token_hex(4)}")
        _build(engine, names[-1], f"FROM {image}\n{lines}")
        return names[-1]

    yield derive
    engine.call("rmi", "--force", *names)


def _build(engine, name, dockerfile):
    network = build_network(engine, load_settings())
    engine.output(
        "buildx", "build", f"--network={network}", "--provenance=false", "-t", name, "-", stdin=dockerfile
    )


def _wait_for(address):
    for _ in range(100):
        try:
            return requests.get(f"http://{address}/v2/", timeout=2).raise_for_status()
        except requests.ConnectionError:
            time.sleep(0.1)
    pytest.fail(f"the registry at {address} did not start")
