"""How `compile --shard` divides objects."""

import itertools
import random

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from imagebuilder.cli.main import main
from imagebuilder.pipeline.balance import Object, cost, divide

KINDS = st.tuples(st.integers(1, 500), st.sampled_from(["", "", "one", "two"]))


def objects_of(kinds):
    return [
        Object(f"o{number}", "p", ("m",), seconds, header) for number, (seconds, header) in enumerate(kinds)
    ]


def flash_attn(package):
    """Its real names, each with the same few lines of source."""
    cases = itertools.product(("fwd", "fwd_split", "bwd"), (32, 64, 96, 128, 192, 256), ("fp16", "bf16"))
    names = [f"flash_{a}_hdim{b}_{c}{d}_sm80-0.o" for a, b, c in cases for d in ("", "_causal")]
    entry = {"modules": ["m"], "gpus": ["compute_90"], "bytes": 500, "reads_torch": False, "header": ""}
    return [Object.from_list(package, entry | {"name": name}) for name in names]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(KINDS, max_size=30), st.integers(1, 9))
def test_each_object_is_in_one_share_whatever_the_lists_order(kinds, count):
    objects = objects_of(kinds)
    shares = divide(objects, count)
    assert len(shares) == count
    assert sorted(each.name for share in shares for each in share) == sorted(each.name for each in objects)
    assert divide(random.Random(0).sample(objects, len(objects)), count) == shares


def test_a_long_file_gets_a_share_to_itself():
    shares = divide(objects_of([(10, "")] * 10 + [(100, "")]), 2)
    assert [list(map(cost, shares)), list(map(len, shares))] == [[100, 100], [1, 10]]


def test_a_precompiled_header_is_made_again_only_where_that_ends_sooner():
    def shares_with_header(kinds):
        return sum(any(each.header for each in share) for share in divide(objects_of(kinds), 4))

    assert shares_with_header([(5, "torch")] * 12 + [(90, "")] * 3) == 1
    assert shares_with_header([(5, "torch")] * 40) == 4


@pytest.mark.parametrize("count", [2, 3, 4, 6, 8, 12])
def test_sources_that_look_alike_are_dealt_out_family_by_family(count):
    for family in ("flash_fwd_hdim", "flash_fwd_split", "flash_bwd"):
        shares = divide(flash_attn("a-fork-without-a-recipe"), count)
        assert {sum(each.name.startswith(family) for each in share) for share in shares} == {24 // count}


def test_a_recipes_times_outweigh_the_size_of_a_source():
    kernels = flash_attn("flash-attn")[:2]
    shares = divide([*kernels, *objects_of([(20, "")] * 9)], 3)
    assert sorted(map(len, shares)) == [1, 1, 9]


@pytest.mark.parametrize("shard", ["0/4", "5/4", "1/0", "2", "1/257", "-1/2", "a/b", "1/2/3", ""])
def test_a_shard_that_does_not_exist_is_refused(shard):
    result = CliRunner().invoke(main, ["compile", "--stack=llm-train", f"--shard={shard}", "--cache-to=./x"])
    assert result.exit_code == 2 and "names no shard" in result.stderr


def test_compile_needs_a_place():
    result = CliRunner().invoke(main, ["compile", "--stack=llm-train"])
    assert result.exit_code == 2 and "--cache-to" in result.stderr
