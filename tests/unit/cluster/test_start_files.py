import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagebuilder.cluster.start_files import apptainer_files, enroot_files
from imagebuilder.engine.values import Image
from imagebuilder.errors import Refused

TEXT = st.text(st.sampled_from("$(){}'\"`\\ \n#;*éx"))


def image(value="", entrypoint=(), command=()):
    return Image("", 0, {}, {"A": value, "not;a.name": "1"}, (), "", entrypoint, command)


@settings(max_examples=30)
@given(TEXT, TEXT)
def test_an_images_text_stays_text_for_apptainer(value, word):
    files = apptainer_files(image(value, ("sh", "-c", 'printf "%s|%s" "$A" "$0"'), (word,)))
    script = files[".singularity.d/env/10-docker2singularity.sh"] + files[".singularity.d/runscript"]
    assert subprocess.check_output(["sh", "-ec", script], text=True) == f"{value}|{word}"


def test_enroot_is_kept_from_filling_in_a_value():
    assert 'A="$${IMAGEBUILDER_UNSET}{HOME}"\n' in enroot_files(image("${HOME}"))["etc/environment"]
    assert """A=""'a'""\n""" in enroot_files(image("'a'"))["etc/environment"]
    with pytest.raises(Refused, match="line break"):
        enroot_files(image("a\nB=c"))


def test_enroots_start_restores_path_and_lets_pyxis_bypass_the_entrypoint(tmp_path):
    started = Image("", 0, {}, {"PATH": "/the image's:/usr/bin"}, (), "", ("echo", "entrypoint"))
    script = enroot_files(started)["etc/rc"].replace("/etc/rc.local", str(tmp_path / "rc.local"))
    command = ["/bin/sh", "-c", script, "rc", "printenv", "PATH"]
    assert subprocess.check_output(command, text=True) == "entrypoint printenv PATH\n"
    (tmp_path / "rc.local").write_text('exec "$@"')
    assert subprocess.check_output(command, text=True) == "/the image's:/usr/bin\n"
