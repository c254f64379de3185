"""`env`, by what a shell makes of the Dockerfile's words: for these forms the two have the same rules."""

import json
import subprocess
from dataclasses import replace

import pytest

from imagebuilder.render.base import nominal_base
from imagebuilder.render.variables import require_known_variables, stack_variables
from tests.cells import default_cell

DRIVERS = "/usr/local/nvidia/lib:/usr/local/nvidia/lib64"


@pytest.fixture
def cell(write, stack):
    def cell(own, parent=None, base="slim"):
        write("stacks/parent.yaml", json.dumps({"env": parent or {}}))
        merged = stack(json.dumps({"extends": "parent", "env": own}))
        return default_cell("cuda-conda", base, env=merged.env, origins=merged.origins)

    return cell


def value_of(cell, name, **image):
    (word,) = (word for each in stack_variables(cell) for word in each.lines if word.startswith(f"{name}="))
    return subprocess.check_output(["/bin/sh", "-c", f'{word}; printf %s "${name}"'], env=image, text=True)


@pytest.mark.parametrize(
    ("name", "text", "unset", "when_set"),
    [
        ("PYTHONPATH", "/a:$PYTHONPATH", "/a", "/a:/i"),
        ("PYTHONPATH", "${PYTHONPATH}:/a", "/a", "/i:/a"),
        ("PYTHONPATH", ":/a::$PYTHONPATH:/b:", "/a:/b", "/a:/i:/b"),
        ("PYTHONPATH", "/a${PYTHONPATH:+:$PYTHONPATH}", "/a", "/a:/i"),
        ("PYTHONPATH", "/a:${PYTHONPATH:-}", "/a", "/a:/i"),
        ("MODULEPATH", "/a:$MODULEPATH", "/a", "/a:/i"),
        ("MANPATH", "/a:$MANPATH", "/a:", "/a:/i"),
        ("DATA_PATH", "http://[::1]/a", "http://[::1]/a", "http://[::1]/a"),
        ("CFLAGS", "-O2 $CFLAGS", "-O2 ", "-O2 /i"),
        ("A", '$$A $${A} $$$$ $5 $( "\\ a$', '$A ${A} $$ $5 $( "\\ a$', '$A ${A} $$ $5 $( "\\ a$'),
        ("LD_LIBRARY_PATH", "/a:", f"/a:{DRIVERS}", f"/a:{DRIVERS}"),
        ("LD_LIBRARY_PATH", "/a:$LD_LIBRARY_PATH", "/a", "/a:/i"),
    ],
)
def test_a_value_with_and_without_the_images_own(cell, name, text, unset, when_set):
    made = cell({name: text})
    assert (value_of(made, name), value_of(made, name, **{name: "/i"})) == (unset, when_set)


def test_later_entries_see_earlier_ones_and_the_parents(cell):
    parent = {"ROOT": "/r", "PATH": "$ROOT/bin:$PATH", "SIGN": "$", "NONE": ""}
    own = {"ROOT": "$ROOT/2", "PATH": "$ROOT:$NONE:$PATH", "COPY": "$PATH", "A": "$SIGN{ROOT}"}
    made = cell(own, parent)
    assert value_of(made, "COPY", PATH="/i") == value_of(made, "PATH", PATH="/i") == "/r/2:/r/bin:/i"
    assert value_of(made, "A") == "${ROOT}"


def test_a_name_that_the_image_does_not_set_is_refused_whatever_the_host_has(cell, refusal, monkeypatch):
    monkeypatch.setenv("ORIGIN", "/host")
    made = cell({"A": "$CUDA_HOME $PATH $LD_LIBRARY_PATH", "RPATH": "$ORIGIN/lib"})
    message = refusal(require_known_variables, made, nominal_base(made))
    assert "RPATH uses $ORIGIN" in message and "write $$ORIGIN" in message
    require_known_variables(made, replace(nominal_base(made), variables=frozenset({"ORIGIN"})))
    with pytest.raises(subprocess.CalledProcessError):  # as the engine does with a rendered Dockerfile
        value_of(made, "RPATH")


@pytest.mark.parametrize(
    ("own", "said"),
    [
        ({"PATH": "/opt/x/bin"}, "loses /opt/env/bin"),
        ({"PATH": "/opt/x/bin:$$PATH"}, "loses /opt/env/bin"),
        ({"PATH": ""}, "loses /opt/env/bin"),
        ({"A": "${B:-c}"}, "write $$"),
        ({"A": "${B"}, "write $$"),
        ({"A": "$B" * 501}, "more than 500"),
        ({"A0": "aa"} | {f"A{n + 1}": f"$A{n}$A{n}" for n in range(60)}, "more than 60,000 bytes"),
    ],
)
def test_mistakes(cell, refusal, own, said):
    message = refusal(cell, own)
    assert message.startswith("stacks/team.yaml:1: ") and said in message


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *(
            (f"user: '{user}'", "user")
            for user in ("Me", "-x", "a b", "1:", "a:b", "007", "4294967295", "$(x)")
        ),
        *((f"workdir: {folder}", "system") for folder in ("/", "/opt", "/opt/env/x", "//usr/", "/etc/./a")),
        ("workdir: app", "absolute"),
        ("labels: {imagebuilder.inputs: x}", "sets the label"),
        ("labels: {org.opencontainers.image.version: x}", "sets the label"),
        ("labels: {'a b': x}", "not the name of a label"),
        (f"labels: {{a: hf_{'x' * 34}}}", "token"),
    ],
)
def test_a_bad_user_workdir_or_label_is_refused(stack, refusal, text, said):
    assert said in refusal(stack, text)


def test_ordinary_ones_pass(stack):
    made = stack("user: 1000:10\nworkdir: /usr/src/app/\nlabels: {org.opencontainers.image.source: 1.10}")
    assert (made.user, made.workdir, *made.labels.values()) == ("1000:10", "/usr/src/app", "1.10")
