"""`imagebuilder lock` on made-up releases: fallbacks, limits that metadata leaves out, and Gaudi's caps."""

from dataclasses import replace
from pathlib import Path

import pytest

from imagebuilder.lock.gaudi import FORK_REQUIREMENTS
from imagebuilder.lock.lockfile import Lock, Packages, Request, read_lock, write_lock
from imagebuilder.lock.store import BUILT_IN_LOCKS, why_stale
from tests.unit.lock.test_upgrade import pins

NVIDIA = "{cuda: 13.0.2, python: 3.12, torch: 2.14.1}"
CONDA = ["python 3.12.1 30", "conda 1 30", "micromamba 2.5 30", "uv 1 30"]
# Name, version, days old and requirements.
TORCH = ["pip 99 30", "torch 2.13.0 120", "torch 2.14.1 30"]
SERVER = ["serve 0.1 1200 torch>=2", "serve 0.9 100 torch==2.13.0"]


def test_a_fallback_to_a_release_much_older_than_torch_is_refused(lock):
    status, said, locked = lock("serve", TORCH + SERVER)
    assert (status, locked) == (1, {})
    assert all(text in said for text in ("fits is 0.1", "serve 0.9 needs torch==2.13.0", "add serve==0.1"))


@pytest.mark.full
@pytest.mark.parametrize("requirement", ["serve==0.1", "serve<0.2", "serve>=0.1"])
def test_the_stack_may_ask_for_the_old_release(lock, requirement):
    status, said, locked = lock(requirement, TORCH + SERVER)
    assert (status, locked["serve"]) == (0, "0.1")
    assert "Held back: serve 0.1 (newest 0.9)" in said


@pytest.mark.full
def test_such_a_fallback_is_refused_in_a_requirements_requirement(lock):
    status, said, _ = lock("trainer", [*TORCH, *SERVER, "trainer 1 30 serve<1"])
    assert (status, "The newest serve that fits is 0.1" in said) == (1, True)


@pytest.mark.full
def test_without_dates_a_fallback_is_judged_by_the_releases_that_it_skips(lock):
    newer = [f"serve 1.{minor} - torch==2.13.0" for minor in range(30)]
    status, said, _ = lock("serve", ["pip 99 -", "torch 2.14.1 -", "serve 0.1 -", *newer])
    assert (status, "30 or more releases back" in said) == (1, True)


@pytest.mark.full
def test_a_recent_fallback_is_taken_and_its_cause_is_named(lock):
    status, said, locked = lock("serve", [*TORCH, "serve 0.8 150 torch", SERVER[1]])
    assert (status, locked["serve"]) == (0, "0.8")
    assert "Held back: serve 0.8 (newest 0.9)" in said
    assert "serve 0.9 needs torch==2.13.0, against torch==2.14.1" in said


@pytest.mark.full
def test_an_old_release_that_another_package_caps_is_no_fallback(lock):
    releases = ["app 1 30 parser<2 lexer==1", "parser 1 2000", "parser 2 30", "lexer 1 2000", "lexer 2 30"]
    status, said, locked = lock("app parser", TORCH + releases)
    assert (status, locked["parser"], locked["lexer"]) == (0, "1", "1")
    assert "app 1 needs parser<2" in said
    assert "lexer" not in said


@pytest.mark.full
def test_an_old_pin_stays_when_its_package_wakes_up(lock):
    lock("a", [*TORCH, "a 1 2000"])
    status, said, locked = lock("a b", ["a 2 1", "b 1 30"])
    assert (status, locked["a"]) == (0, "1")
    assert "a 1 (newest 2), by the earlier lock" in said
    status, said, locked = lock("a b", [], "--upgrade")
    assert (status, locked["a"], "by the three days" in said) == (0, "1", True)


@pytest.mark.full
def test_a_new_package_is_not_held_back_for_the_sake_of_a_kept_requirement(lock):
    lock("a", [*TORCH, "a 1 30 shared", "shared 1 30"])
    newer = [f"b 2.{minor} 9 shared>1" for minor in range(3)]
    _, said, locked = lock("a shared b", ["shared 2 9", "b 1 30", *newer])
    assert (locked["b"], locked["shared"], "Held back" in said) == ("2.2", "2", False)


ARRAYS = ["numpy 1.26.4 200", "numpy 2.6.0 30", "pyarrow 20.0.0 200", "pyarrow 25.0.1 90", "pyarrow 27.0.0 9"]


def test_a_limit_holds_for_a_package_that_the_stack_only_pulls_in(lock):
    _, _, locked = lock("numpy<2 tables", [*TORCH, *ARRAYS, "tables 1 30 pyarrow"])
    assert locked["pyarrow"] == "25.0.1"


@pytest.mark.full
def test_one_limit_may_bring_on_another(lock):
    _, said, locked = lock("datasets pyarrow", [*TORCH, *ARRAYS, "datasets 2.14.6 30 numpy pyarrow"])
    assert (locked["pyarrow"], locked["numpy"]) == ("20.0.0", "1.26.4")
    assert "by pyarrow<21: datasets imports PyExtensionType" in said


@pytest.mark.full
def test_a_cap_is_dropped_when_the_old_release_that_needed_it_has_gone(lock):
    datasets = ["datasets 2.14.6 30 numpy pyarrow", "datasets 3.0 20 numpy<2 pyarrow"]
    _, _, locked = lock("aa datasets", [*TORCH, *ARRAYS, *datasets, "aa 1 40", "aa 2 30 numpy>=2"])
    assert (locked["datasets"], locked["pyarrow"]) == ("3.0", "25.0.1")


@pytest.mark.full
def test_overriding_both_sides_of_a_limit_keeps_the_pair(lock):
    releases = ["pip 1 30", "torch 2.14.1 30", "trl 0.24 30", "transformers 5.2 30", "transformers 5.8 30"]
    assert lock("trl transformers", releases)[2]["transformers"] == "5.2"
    both = "overrides: [trl, transformers==5.8]"
    assert lock("trl transformers", more=both)[2]["transformers"] == "5.8"
    assert lock("trl transformers", (), "--locked", more=both)[0] == 0


def test_a_stack_that_insists_on_both_sides_of_a_limit_is_refused(lock):
    status, said, _ = lock("numpy<2 pyarrow>=27", TORCH + ARRAYS)
    assert (status, "pyarrow refuses NumPy 1" in said) == (1, True)


@pytest.mark.parametrize(
    ("fork_ref", "locked", "fault"),
    [
        ("", "numpy=1.26.4 pyarrow=26.0.0", "NumPy 1"),
        ("1.14.0", "protobuf=4.25.3", "protobuf==3.20.3"),
        ("1.21.0", "numpy=2.2.6", "numpy<2"),
        ("1.22.0", "packaging=25.0", "packaging<25"),
    ],
)
def test_a_stored_lock_that_breaks_a_limit_is_stale(fork_ref, locked, fault):
    request = Request("3.10", fork_ref=fork_ref)
    assert fault in why_stale(Lock(request, Packages(wheels=tuple(pins(locked)))), request)


def test_no_built_in_lock_breaks_a_limit():
    assert {why_stale(each, each.request) for each in map(read_lock, BUILT_IN_LOCKS.iterdir())} == {""}


def test_a_gaudi_lock_stays_within_the_vendors_caps(lock):
    others = [f"{name} 2 30" for name in set(FORK_REQUIREMENTS) - {"numpy", "packaging"}]
    cell = "{gaudi: 1.21.0, os: ubuntu22.04}"
    releases = [*others, *ARRAYS, "packaging 24.2 200", "packaging 25.0 30"]
    _, said, locked = lock("numpy", releases, cell=cell)
    assert (locked["numpy"], locked["packaging"]) == ("1.26.4", "24.2")
    assert "by numpy<2: the vendor's habana-gpu-migration requires it" in said


def test_a_stored_lock_without_sizes_gets_them_and_keeps_its_pins(lock):
    lock("a", [*TORCH, "a 1 30"])
    path = next(Path("locks").iterdir())
    whole = read_lock(path)
    sizeless = tuple(replace(pin, size=0) for pin in whole.packages.wheels)
    write_lock(path, replace(whole, packages=replace(whole.packages, wheels=sizeless)))
    assert lock("a", ["a 2 9"], "--locked")[0] == 0
    lock("a")
    assert read_lock(path) == whole
    assert all(pin.size for pin in whole.packages.wheels)


def test_a_gaudi_lock_has_no_torch_even_where_the_vendors_version_is_unknown(lock):
    Path("stacks/theirs.yaml").write_text("{base_image: 127.0.0.1:1/gaudi, pip: serve}")
    releases = [*TORCH, *SERVER, *(f"{name} 1 30" for name in FORK_REQUIREMENTS)]
    status, _, locked = lock("", releases, "--stack", "theirs", cell=f"{NVIDIA}, theirs: {{gaudi: 1.99.0}}")
    assert (status, locked.keys()) == (0, {"serve", *FORK_REQUIREMENTS})
