"""The image's own uv beside a real torch, for root and for any uid."""

import pytest

from tests.stand_ins.index import index, wheel

PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["needs-torch"]\n'


@pytest.mark.parametrize(("user", "place"), [("0", "/opt/env/"), ("54321", "/tmp/imagebuilder-54321/")])
def test_uv_installs_beside_the_images_torch_and_never_over_it(engine, small_image, user, place):
    script = """cat >pyproject.toml
    uv run python -c 'import needs_torch; print(needs_torch.__file__)'
    python -c 'from importlib.metadata import version; print(version("torch"))'
    uv pip install --no-deps torch==99"""
    with index(wheel("needs-torch", "1", ["torch"]), wheel("torch", "99")) as served:
        flags = ["--network=host", f"--user={user}", "--workdir=/tmp", f"--env=UV_DEFAULT_INDEX={served.url}"]
        done = engine.call("run", "--rm", "-i", *flags, small_image, "bash", "-ec", script, stdin=PROJECT)
    file, torch = done.stdout.split()
    assert file.startswith(place) and f"keeping the image's torch {torch}; uv.lock has 99" in done.stderr
    assert done.returncode and "No solution found" in done.stderr
