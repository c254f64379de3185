import json

import pytest
from rattler import MatchSpec

from imagebuilder.spec.cell import Stack, StackCheck, StackFile
from imagebuilder.spec.packages import conda_package, name_of


def test_merging_through_extends(write, stack):
    old, new = write("old.json", ""), write("stacks/new.json", "")
    parent = """
        description: Parent
        base_image: localhost:5000/team/base:1
        apt: [htop, git=1:2.39.2-1]
        conda: [ffmpeg>=6, jq]
        pip: [Flash_Attn.x==1, "peft[dev]"]
        pip_sources: {A_b: one, c: one}
        deepspeed_ops: all
        env: {A: 1.10, B: parent}
        files: [{source: ../old.json, destination: /etc/}, {source: ../old.json, destination: /etc/x}]
        run: [make]
        checks: [{name: one, run: "true"}, {name: two, run: "true"}]
    """
    write("stacks/parent.yaml", parent)
    child = """
        extends: parent
        apt: git
        conda: conda-forge::ffmpeg=7
        pip: [flash-attn-x >= 2, trl]
        pip_sources: {a-b: two}
        deepspeed_ops: [cpu_adam, cpu_adam]
        env: {B: off, C: ""}
        files: {source: new.json, destination: //etc/./x}
        run: make
        checks: {name: one, run: exit 0, timeout: 5}
    """
    assert stack(child) == Stack(
        name="team",
        description="Parent",
        base_image="localhost:5000/team/base:1",
        apt=("htop", "git"),
        conda=("jq", "ffmpeg=7"),
        pip=("peft[dev]", "flash-attn-x>=2", "trl"),
        pip_sources={"a-b": "two", "c": "one"},
        deepspeed_ops=("cpu_adam",),
        env={"A": "1.10", "B": "off", "C": ""},
        files=(StackFile(old, "/etc/old.json"), StackFile(new, "/etc/x")),
        run=("make", "make"),
        checks=(StackCheck("two", "true"), StackCheck("one", "exit 0", 5)),
    )


def test_pinning_an_extension_keeps_it_compiled(write, stack):
    write("stacks/parent.yaml", "extensions: flash-attn==2.8\npip: causal-conv1d")
    merged = stack("extends: parent\npip: flash_attn==2.7\nextensions: causal_conv1d")
    assert (merged.pip, merged.extensions) == ((), ("flash_attn==2.7", "causal_conv1d"))


@pytest.mark.parametrize(
    ("text", "ops"), [("", "all"), ("default", "default"), ("[]", ()), ("gds", ("gds",))]
)
def test_ops_replace(stack, text, ops):
    assert stack(f"extends: deepspeed-full\ndeepspeed_ops: {text}").deepspeed_ops == ops


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("extends: llm_train", "Did you mean llm-train?"),
        ("extends: ../other", "not a valid name"),
        ("extends: team", "circle: team -> team"),
        ("extension: [a]", "Did you mean extensions?"),
        ("apt: [--allow-unauthenticated]", "not an apt package"),
        ("apt: [openssh-server-]", "not an apt package"),
        ("apt: htop vim", "one lowercase name an item"),
        ("conda: ffmpeg jq", "one lowercase name an item"),
        ("conda: [nvidia::cuda]", "conda-forge only"),
        ("pip: [trl>=0.20,<1]", "Put the whole range in quotes"),
        ("pip: [trl[peft]]", "in quotes"),
        ("pip: [trl=0.20]", "trl==0.20.0"),
        ("pip: [-e .]", "no pyproject.toml"),
        ("pip: [-r requirements.txt]", "`requirements`"),
        ("pip: [requirements.txt]", "`requirements`"),
        ("pip: [dist-1.0-py3-none-any.whl]", "cannot find"),
        ("pip: ['a @ https://user:secret@localhost/a.whl']", "holds a login"),
        ("extensions: ['git+https://secret@localhost/a']", "holds a login"),
        ("overrides: ['a @ https://secret@localhost/a.whl']", "cannot stand here"),
        ("requirements: {file: team.yaml, extras: [a b]}", "not the name of an extra"),
        ("requirements: {file: team.yaml, extra: a}", "Did you mean extras?"),
        (f"pip: a; {'(' * 1900}", "not a pip requirement"),
        (f"pip: {'a' * 2001}", "limit of 2000 characters"),
        ("pip_sources: {a: 'https://secret@localhost/simple'}", "site settings"),
        ("base_image: user:secret@localhost/a", "not an image reference"),
        ('base_image: "a\\nRUN id"', "not an image reference"),
        ("deepspeed_ops: [all, gds]", "alone"),
        ("deepspeed_ops: CPUAdam", "cpu_adam"),
        ("env: [TOKEN=secret]", "`key: value`"),
        ("env: {TOKEN=secret}", "NAME: value"),
        ("labels: {a: 'https://me:secret@localhost/a'}", "anyone with the image"),
        ("env: {A B: c}", "NAME: value"),
        ("env: {A: b,c}", "comma"),
        ('env: {A: "b\\nc"}', "one line"),
        ('env: {A: "b\\0"}', "control character"),
        ("files: {source: gone, destination: /a}", "cannot find 'gone'"),
        ("files: {source: matrix.yaml, destination: /a}", "Did you mean ../matrix.yaml?"),
        ("files: {source: team.yaml, destination: a}", "absolute"),
        ("files: {source: team.yaml, destination: /a/../b}", "absolute"),
        ("files: {source: team.yaml, destinaton: /a}", "Did you mean destination?"),
        ("files: [team.yaml]", "source, destination"),
        ("run: [echo a: b]", "quotes"),
        ("run: ' '", "empty"),
        ("checks: [nvidia-smi]", "name, run, timeout"),
        ("checks: {name: My Check, run: a}", "as in my-check"),
        ("checks: {name: a, run: b, timeout: 0}", "greater than or equal to 1"),
        ("checks: [{name: a, run: b}, {name: a, run: c}]", "a second check named a"),
    ],
    ids=lambda text: text[:40],
)
def test_mistakes(stack, refusal, text, hint):
    message = refusal(stack, f"description: fine\n{text}")
    assert message.startswith("stacks/team.yaml:2: ")
    assert hint in message
    assert "secret" not in message


def test_a_cycle_names_its_stacks(write, stack, refusal):
    write("stacks/a.yaml", "extends: b")
    write("stacks/b.yaml", "pip: []\nextends: a")
    assert "stacks/b.yaml:2: extends goes in a circle: a -> b -> a" in refusal(stack, "extends: a")


def test_limit_on_extends(write, stack, refusal):
    for number in range(25):
        write(f"stacks/s{number}.yaml", f"extends: s{number + 1}")
    assert "limit of 20 stacks" in refusal(stack, "extends: s0")


def test_shell_text_arrives_as_typed(stack):
    text = """a "b" 'c' $(d) `e` \\ {{ f }} # é"""
    loaded = stack(f"env: {{A: {json.dumps(text)}}}\nrun: |\n  {text}\n  next\n")
    assert (loaded.env["A"], loaded.run) == (text, (f"{text}\nnext\n",))


@pytest.mark.parametrize(
    "text", ["jq", "jq=1.7", "jq 1.7.*", "jq >= 1.6, <2", "jq=1.6|1.7", "libblas=*=*mkl", "x264 1!164 h1_2"]
)
def test_conda_specs_mean_the_same_to_the_solver(text):
    assert MatchSpec(conda_package(text)).name.normalized == name_of(text)


GIT = "git+http://localhost/a.git"


def test_a_childs_entry_replaces_its_parents_of_either_kind(write, stack):
    write("stacks/parent.yaml", f"pip: ['a @ {GIT}/a', b==1]\nextensions: [c==1, 'd @ {GIT}/d']")
    merged = stack(f"extends: parent\npip: [a==2, 'b @ {GIT}/b', 'c @ {GIT}/c', d==2]")
    assert (merged.pip, merged.extensions, merged.constraints) == (("a==2",), ("d==2",), ())
    assert [(each.name, each.extension) for each in merged.direct] == [("b", False), ("c", True)]


def test_a_source_serves_the_requirements_of_its_name(write, stack):
    write("stacks/a.txt", f"a[x]>=1\nb @ {GIT}@old\nc @ {GIT}/c")
    merged = stack(f"requirements: a.txt\npip: ['a @ {GIT}/a', 'b @ {GIT}@new']\nextensions: c")
    assert (merged.pip, merged.extensions, merged.constraints) == ((), (), ("a>=1",))
    assert [(each.name, each.extras, each.ref, each.extension) for each in merged.direct] == [
        ("a", ("x",), "", False),
        ("b", (), "new", False),
        ("c", (), "", True),
    ]


def test_overrides_replace_versions_and_sources(write, stack):
    write("stacks/a.txt", f"a[x]==1; python_version > '3.9'\nb[y] @ {GIT}\nc")
    write("stacks/parent.yaml", "requirements: a.txt\noverrides: a==2")
    merged = stack("extends: parent\noverrides: [a==3, b<2, \"c; sys_platform == 'never'\"]")
    assert (merged.pip, merged.direct) == (('a[x]==3; python_version > "3.9"', "b[y]<2"), ())
    assert merged.overrides == ("a==3", "b<2", 'c; sys_platform == "never"')
    assert merged.origins["b[y]<2"] == "stacks/team.yaml:2"


def test_the_images_keys_and_each_steps_line(write, stack):
    write("stacks/parent.yaml", "user: ann\nworkdir: /a\nlabels: {a: 1, b: 1}\nrun: make")
    merged = stack("extends: parent\nworkdir: /b\nlabels: {b: 2}\nrun:\n  - make")
    assert (merged.user, merged.workdir, merged.labels) == ("ann", "/b", {"a": "1", "b": "2"})
    assert (merged.origins["run 1"], merged.origins["run 2"]) == (
        "stacks/parent.yaml:4",
        "stacks/team.yaml:5",
    )
