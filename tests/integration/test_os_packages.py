"""The scripts that install OS packages, on Debian 12 with a small archive laid out as Ubuntu's is."""

import functools
import hashlib
import re
import ssl
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import certifi
import pytest
import trustme

from imagebuilder.engine.building import build_image
from imagebuilder.engine.values import Build
from imagebuilder.paths import BUILT_IN
from imagebuilder.render.base import Base
from imagebuilder.render.context import Context
from imagebuilder.render.dockerfile import render
from imagebuilder.render.secrets import site_secret
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings
from imagebuilder.spec.accelerators import SLIM_BASE
from tests.cells import default_cell, lock_of

POCKETS = {
    "noble": {"superseded": "1", "fixed": "1", "no-fix": "1", "held": "1", "wanted": "1", "chosen": "1"},
    "noble-security": {"superseded": "2", "fixed": "2", "held": "2", "chosen": "2"},
    "noble-updates": {"superseded": "3", "no-fix": "3"},
}
INSTALL = "/site/install-apt"


def use_archive(url):
    sources = f"printf 'deb [trusted=yes] {url}/ubuntu %s main\\n' {' '.join(POCKETS)}"
    return f"rm -f /etc/apt/sources.list.d/* && {sources} >/etc/apt/sources.list"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for pocket, packages in POCKETS.items():
        entries = [_package(folder / "ubuntu", name, version) for name, version in packages.items()]
        listing = folder / f"ubuntu/dists/{pocket}/main/binary-amd64/Packages"
        listing.parent.mkdir(parents=True)
        listing.write_text("\n".join(entries))
        release = f"Suite: {pocket}\nDate: Thu, 25 Apr 2024 15:10:33 UTC\nComponents: main\nSHA256:\n"
        listed = f" {_sha256(listing)} {listing.stat().st_size} main/binary-amd64/Packages\n"
        (listing.parents[2] / "Release").write_text(release + listed)
    folder.chmod(0o755)
    return folder


def _package(pool, name, version):
    control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    tree = pool / f"{name}_{version}"
    (tree / "DEBIAN").mkdir(parents=True)
    (tree / "DEBIAN/control").write_text(control)
    subprocess.run(["dpkg-deb", "--build", tree], check=True, capture_output=True)
    deb = tree.with_suffix(".deb")
    return f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {_sha256(deb)}\n"


def _sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture
def https_mirror(archive, tmp_path, monkeypatch):
    """Its CA plays one of the public ones."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "public.pem")
    monkeypatch.setattr(certifi, "where", lambda: str(tmp_path / "public.pem"))
    handler = functools.partial(SimpleHTTPRequestHandler, directory=archive)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield f"https://localhost:{server.server_port}"
        server.shutdown()


def test_an_https_mirror_serves_a_base_that_trusts_no_ca(engine, os_image, https_mirror, tmp_path):
    """The rendered step, with one package of the archive in place of the image's."""
    cell = default_cell("cuda-conda")
    files = render(cell, lock_of(cell), Base(os_image, "debian12", SLIM_BASE)).context.files
    step = re.search(r"(?s)AS os\n.*?(RUN .*?--secure)", files["Dockerfile"])[1]
    like_ubuntu = f"RUN rm -r /etc/ssl/certs && {use_archive('http://ubuntu.invalid')} # {tmp_path}"
    dockerfile = f"FROM {os_image} AS image\n{like_ubuntu}\n{step} wanted\n"
    Context(files | {"Dockerfile": dockerfile}).write(tmp_path / "context")
    secret = site_secret(Site(Settings(apt_mirror=https_mirror)), lock_of(cell))
    build = Build(tmp_path / "context", tmp_path / "log", secret, network="host")
    with engine.temporary_tag() as name:
        build_image(engine, build, name, "zstd", lambda _: None)
        assert engine.output("run", "--rm", name, "dpkg-query", "--show", "wanted").split() == ["wanted", "1"]


@pytest.fixture
def offline_shell(os_image, archive):
    mounts = [f"--volume={archive}:/archive:ro", f"--volume={BUILT_IN}/dockerfiles/build/site:/site:ro"]
    return ("run", "--rm", "--network=none", *mounts, os_image, "bash", "-ec")


def test_every_pending_security_fix_is_installed_and_no_other_update(engine, offline_shell):
    versions = engine.output(
        *offline_shell,
        f"{use_archive('file:/archive')};"
        f"{INSTALL} superseded=1 fixed=1 no-fix=1 held=1 chosen=1 >&2; apt-mark hold held >&2;"
        f"{INSTALL} --secure wanted chosen=1 >&2; dpkg-query --show {' '.join(POCKETS['noble'])}",
    )
    assert dict(map(str.split, versions.splitlines())) == POCKETS["noble"] | {"superseded": "3", "fixed": "2"}


@pytest.mark.parametrize(("suite", "status"), [("noble-security", 1), ("vendors", 0)])
def test_of_all_archives_that_do_not_answer_only_the_security_one_is_fatal(
    engine, offline_shell, suite, status
):
    done = engine.call(
        *offline_shell,
        f"{use_archive('file:/archive')};"
        f"echo 'deb http://127.0.0.1:1/ubuntu {suite} main' >>/etc/apt/sources.list;"
        f"echo 'Acquire::Retries 0;' >/etc/apt/apt.conf; {INSTALL} --secure wanted",
    )
    assert (done.returncode, "lack security updates" in done.stderr) == (status, bool(status)), done.stderr


@pytest.mark.full
def test_pip_works_in_a_vendors_system_python_after_every_update_of_it(engine, os_image):
    """Debian's Python has the same marker as Ubuntu 24.04's, which Gaudi's image renames."""
    update = "apt-get install -qy --reinstall libpython3.11-stdlib"
    script = f"""
        apt-get update -q && apt-get install -qy --no-install-recommends python3-pip
        mv /usr/lib/python3.11/EXTERNALLY-MANAGED{{,.old}}
        {update}
        mkdir -p /opt/env/bin /opt/imagebuilder && ln -s /usr/bin/python3 /opt/env/bin/python
        touch /opt/imagebuilder/removed-by-apt && /finish/finish-image
        pip install --no-index pip && {update} && pip install --no-index pip
    """
    flags = ["--network=host", f"--volume={BUILT_IN / 'dockerfiles/build/finish'}:/finish:ro"]
    done = engine.call("run", "--rm", *flags, os_image, "bash", "-ec", script, timeout=600)
    assert done.stdout.count("Requirement already satisfied: pip") == 2, done.stderr
