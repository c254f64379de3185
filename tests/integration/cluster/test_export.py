"""Exported files, under real Apptainer as an ordinary user."""

import json
import subprocess

import pytest

from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import conda_program
from imagebuilder.site.settings import load_settings
from tests.integration.engines import build_plainly
from tests.product import built, imagebuilder, statuses, write_stack

pytestmark = [pytest.mark.full, pytest.mark.docker]
AWKWARD = """ a "b" $HOME ${HOME} $(id) \\ 'c' `d` # e\\"""

ODD_FILES = (
    "mkdir -m 1770 /odd && cd /odd && head -c 300000 /dev/urandom >random && cp random twin && ln random hard"
    " && ln -s ../nowhere soft && truncate -s 5M sparse && touch empty && chmod 4711 twin && mkfifo pipe"
)
DESCRIBE = "find odd usr/bin -printf '%p %M %n %l\\n' -type f -exec sha256sum {} + | LC_ALL=C sort"


@pytest.fixture
def image(engine, project):
    write_stack(project, env={"AWKWARD": AWKWARD})
    name = built("--stack=mine", "--no-test")["image"]
    yield name
    engine.output("rmi", name)


def smoke_tests(cluster, sif):
    done = cluster.shell(f"apptainer run {sif} ml-test --json")
    assert done.returncode == 0, done.stderr
    return statuses(json.loads(done.stdout))


def test_a_sif_keeps_the_images_environment_and_passes_its_checks(engine, cluster, image):
    sif = cluster.export(image, "sif")
    done = cluster.shell(f"CUDA_HOME=/the/hosts apptainer exec --env LANG=C {sif} env -0")
    inside = dict(entry.split("=", 1) for entry in done.stdout.split("\0") if entry)
    expected = {**engine.image(image).env, "LANG": "C"}
    expected["LD_LIBRARY_PATH"] += ":/.singularity.d/libs"
    assert {name: inside.get(name) for name in expected} == expected, done.stderr
    done = cluster.shell(f"apptainer run {sif} sh -c 'id -u; echo \"$1\"; touch /opt/x' sh '$HOME \"'")
    assert (done.stdout, "Read-only file system" in done.stderr) == ('4321\n$HOME "\n', True)
    assert "imagebuilder.stack: mine" in cluster.shell(f"apptainer inspect {sif}").stdout
    assert smoke_tests(cluster, sif)["nvcc"] == "passed"

    again = imagebuilder("export", image, "--format=sif", cwd=cluster.home)
    assert (again.returncode, "--force" in again.stderr) == (2, True)
    assert not list(cluster.home.glob(".*"))


def test_a_sqsh_holds_what_enroot_reads(cluster, image):
    """Apptainer mounts it here; enroot is in no package archive."""
    sqsh = cluster.export(image, "sqsh")
    lines = cluster.shell(f"unsquashfs -cat {sqsh} etc/environment").stdout.splitlines()
    assert 'CUDA_HOME="/usr/local/cuda"' in lines
    assert cluster.shell(f"apptainer exec {sqsh} sh /etc/rc pwd").stdout == "/workspace\n"


def test_the_smoke_tests_pass_in_the_sif_as_in_the_engine(cluster, small_sif, small_image):
    expected = statuses(json.loads(imagebuilder("test", small_image, "--json").stdout))
    assert smoke_tests(cluster, small_sif) | {"labels": "passed"} == expected


@pytest.mark.parametrize(("flags", "used"), [([], "zstd"), (["--compression=gzip"], "gzip")])
def test_a_sqsh_has_the_images_files_modes_and_links(engine, os_image, tmp_path, flags, used):
    site, sqsh = Site(load_settings()), tmp_path / "image.sqsh"
    with engine.temporary_tag() as name:
        build_plainly(engine, name, f"FROM {os_image}\nRUN {ODD_FILES}")
        expected = engine.output("run", "--rm", "--network=none", name, "sh", "-c", DESCRIBE)
        done = imagebuilder("export", name, "--format=sqsh", f"--out={sqsh}", *flags)
    assert done.returncode == 0, done.stderr
    unsquashfs = conda_program("squashfs-tools", site, ">=4.6").with_name("unsquashfs")
    assert f"Compression {used}" in subprocess.check_output([unsquashfs, "-stat", sqsh], text=True)
    listing = subprocess.check_output([unsquashfs, "-lln", sqsh], text=True)
    assert {line.split()[1] for line in listing.splitlines()} == {"0/0"}
    subprocess.run([unsquashfs, "-quiet", "-dest", tmp_path / "root", sqsh, "odd", "usr/bin"], check=True)
    assert subprocess.getoutput(f"cd {tmp_path}/root && {DESCRIBE}").strip() == expected
