from pathlib import Path

import pytest

from imagebuilder.errors import BadInput, machine_failure
from imagebuilder.outputs import writing_to


def test_a_full_disk_is_the_machines_fault_and_a_wrong_place_the_users(tmp_path):
    with pytest.raises(OSError) as full, writing_to(tmp_path):
        Path("/dev/full").write_text("x")
    assert "Free some disk" in machine_failure(full.value).fix
    with pytest.raises(BadInput, match="cannot be written"), writing_to(tmp_path):
        tmp_path.write_text("x")
