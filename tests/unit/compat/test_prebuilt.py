"""What a prebuilt extension's name and libraries say it was built for."""

import zipfile

import pytest

from imagebuilder.compat.prebuilt import BuiltFor, built_for, misfits, with_libraries


@pytest.mark.parametrize(
    ("local", "expected"),
    [
        ("+cu12torch2.8cxx11abiTRUE", BuiltFor("2.8", "12", True)),
        ("+cu122torch2.3cxx11abiFALSE", BuiltFor("2.3", "12.2", False)),
        ("+20260318.cu128torch2100cxx11abitrue.8afc61", BuiltFor("2.10", "12.8", True)),
        ("+cu130torch291", BuiltFor("2.9", "13.0")),
        ("+pt24cu121", BuiltFor("2.4", "12.1")),
        ("+pt210cu128", BuiltFor("2.10", "12.8")),
        ("+cu128", BuiltFor(cuda="12.8")),
        ("+g12ab34", BuiltFor()),
        ("", BuiltFor()),
    ],
)
def test_names(local, expected):
    assert built_for(f"torch2_cu11-1.0{local}-cp312-cp312-linux_x86_64.whl") == expected


@pytest.mark.parametrize(
    ("wheel", "torch", "cuda", "faults"),
    [
        (BuiltFor("2.8", "12", True), "2.8.0", "12.8", 0),
        (BuiltFor("2.1", "12.1"), "2.10.0", "12.8", 1),
        (BuiltFor(cuda="12.8"), "2.8.0", "12.6", 1),
        (BuiltFor(cuda="12.8"), "2.10.0", "13.0", 1),
        (BuiltFor("2.6", "12", True), "2.6.0", "12.4", 1),
        (BuiltFor("2.6", "12", True), "2.6.0", "12.6", 0),
    ],
)
def test_misfits(wheel, torch, cuda, faults):
    assert len(misfits(wheel, torch, cuda)) == faults


def test_libraries_tell_what_the_name_leaves_out(tmp_path):
    names = b"\0libc10.so\0libcudart.so.11.0\0_ZN3c106detail14torchCheckFailEPKcS2_jRKSs\0"
    with zipfile.ZipFile(tmp_path / "wheel", "w") as wheel:
        wheel.writestr("kit/_C.so", names)
    assert with_libraries(BuiltFor(), tmp_path / "wheel") == BuiltFor("", "11", False)
