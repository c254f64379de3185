"""A login may reach a step only as a secret, however much quicker a file would be."""

import pytest

from imagebuilder.render.base import nominal_base
from imagebuilder.render.dockerfile import render
from imagebuilder.render.quick_steps import without_secret_mounts
from imagebuilder.site.mirrors import Site
from imagebuilder.site.settings import Settings
from tests.cells import default_cell, lock_of


@pytest.fixture(scope="module")
def usual():
    cell = default_cell("cuda-conda", run=("true",), apt=("ed",))
    return render(cell, lock_of(cell), nominal_base(cell)), lock_of(cell)


def test_only_the_steps_above_the_foundation_lose_their_secrets(usual):
    rendered, lock = usual
    quick = without_secret_mounts(rendered, Site(Settings(pip_index="http://127.0.0.1:1/pypi/simple")), lock)
    before, after = (each.context.files["Dockerfile"].partition(" AS apt\n") for each in (rendered, quick))
    assert before[0] == after[0] and quick.manifest == rendered.manifest
    assert "type=secret" not in after[2] and after[2].count("source=site,target=/run/secrets") == 2
    assert "INDEX_PYPI=http://127.0.0.1:1/pypi/simple\n" in quick.context.files["site/site"]


@pytest.mark.parametrize(
    "setting",
    [
        {"pip_index": "http://me:word@127.0.0.1:1/simple"},
        {"apt_mirror": "http://token@127.0.0.1:1"},
        {"conda_mirror": "http://127.0.0.1:1/t/0123456789abcdef/conda-forge"},
        {"https_proxy": "me:word@127.0.0.1:1"},
    ],
)
def test_a_site_with_a_login_keeps_its_secrets(usual, setting):
    rendered, lock = usual
    assert without_secret_mounts(rendered, Site(Settings(**setting)), lock) is rendered
