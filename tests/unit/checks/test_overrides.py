"""pip-check passes over just the broken requirements that the stack's overrides explain."""

from subprocess import CompletedProcess

import pytest

from imagebuilder.inimage.checks import installed
from imagebuilder.inimage.checks.outcome import Failed
from imagebuilder.inimage.manifest import Manifest


@pytest.fixture
def pip_check(monkeypatch):
    def pip_check(complaint, **wheels):
        monkeypatch.setattr(installed, "capture", lambda *_: CompletedProcess([], 1, complaint))
        return installed.pip_check_passes(Manifest(*[""] * 8, wheels={"a": "1", **wheels}, overridden=["b"]))

    return pip_check


def test_the_locked_version_or_absence_of_an_overridden_package_passes(pip_check):
    assert "1 that the stack's overrides" in pip_check("a 1 has requirement b<2, but you have b 3.", b="3")
    assert "1 that the stack's overrides" in pip_check("a 1 requires b, which is not installed.")


@pytest.mark.parametrize(
    "complaint",
    [
        "a 1 has requirement b<2, but you have b 4.",
        "a 1 requires b, which is not installed.",
        "b 3 requires c, which is not installed.",
    ],
)
def test_anything_else_fails(pip_check, complaint):
    with pytest.raises(Failed):
        pip_check(complaint, b="3")
