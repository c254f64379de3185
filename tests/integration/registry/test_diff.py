import json

import pytest

from imagebuilder.release.inventory import Inventory, Package
from imagebuilder.release.sbom import sbom_text
from tests import made_up
from tests.integration.registries import put_small_image
from tests.product import imagebuilder


def sbom(python, *, torch, openssl, extra):
    site = f"/opt/env/lib/python{python}/site-packages"
    packages = (
        Package("pip", "torch", torch, site),
        Package("pip", "numpy", "2.3.0", site),
        Package("pip", extra, "1.0", site),
        Package("conda", "openssl", "3.5.0", "/opt/env", openssl),
        Package("conda", "openssl", "3.5.0", "/opt/conda", "h1_0"),
        Package("apt", "bash", "5.2-1", "", "amd64"),
    )
    return sbom_text(Inventory("ubuntu", "24.04", packages), "made-up")


def test_diff_shows_packages_and_bytes_and_pulls_no_layer(repository, private_registry):
    old = made_up.publish(repository, sbom=sbom("3.12", torch="2.10.0", openssl="h1_0", extra="gone"))
    new = made_up.publish(
        repository,
        sbom=sbom("3.13", torch="2.11.0", openssl="h1_1", extra="new"),
        layers=made_up.LAYERS | {"torch": b"T" * 2500},
    )
    names = old.reference, f"{repository.name}:{new.line}-nightly"
    result = json.loads(imagebuilder("diff", *names, "--json").stdout)
    assert [tuple(change.values()) for change in result["packages"]] == [
        ("pip", "gone", "/opt/env", "1.0", None),
        ("pip", "new", "/opt/env", None, "1.0"),
        ("pip", "torch", "/opt/env", "2.10.0", "2.11.0"),
        ("conda", "openssl", "/opt/env", "3.5.0=h1_0", "3.5.0=h1_1"),
    ]
    about = new.layers[-1].size
    assert (result["bytes_to_pull"], result["bytes_to_pull_classic"]) == (2500 + about, 3300 + about)
    assert [layer["name"] for layer in result["layers"]] == ["torch", "about"]

    text = imagebuilder("diff", *names).stdout
    assert "changed  pip    torch    2.10.0 -> 2.11.0  in /opt/env" in text
    assert "To pull: 2.5 kB of 6.3 kB (torch 2.5 kB, about" in text

    def fetched(digest):
        return f'"GET /v2/{repository.reference.path}/blobs/{digest}' in private_registry.log

    assert fetched(new.release.sbom.digest)
    assert not any(fetched(layer.digest) for layer in (*old.layers, *new.layers))


@pytest.mark.full
def test_diff_refuses_what_was_not_published(repository):
    put_small_image(repository, "theirs")
    done = imagebuilder("diff", f"{repository.name}:theirs", f"{repository.name}:theirs")
    assert (done.returncode, done.stdout) == (2, "")
    assert "not published by imagebuilder" in done.stderr
