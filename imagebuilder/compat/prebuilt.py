"""Which torch, CUDA and C++ ABI a prebuilt extension is for, and whether those are the cell's."""

import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from imagebuilder.compat.versions import numbers

CXX11_ABI_SINCE = (2, 7)  # and torch 2.6's build for CUDA 12.6
SYMBOL_BYTES = 16 << 20  # the names of a library's needs come before its code


@dataclass(frozen=True)
class BuiltFor:
    torch: str = ""  # "2.10"
    cuda: str = ""  # "12.8", or only "12"
    cxx11_abi: bool | None = None


def built_for(file_name: str) -> BuiltFor:
    """By the local part of its version, such as +cu12torch2.8cxx11abiTRUE, +pt24cu121 or +cu128."""
    local = file_name.lower().partition("+")[2].partition("-")[0]
    cuda = re.search(r"cu(?:da)?(1\d)\.?(\d(?!\d))?", local)
    dotted = re.search(r"(?:torch|pt)(\d)\.(\d+)", local)
    # torch290 is 2.9.0 and torch2100 is 2.10.0; pt24 is 2.4 and pt210 is 2.10.
    torch = (
        dotted or re.search(r"torch(\d)(\d\d?)\d(?!\d)", local) or re.search(r"(?:torch|pt)(\d)(\d+)", local)
    )
    abi = re.search(r"cxx11\.?abi\.?(true|false)", local)
    return BuiltFor(
        ".".join(torch.groups()) if torch else "",
        ".".join(filter(None, cuda.groups())) if cuda else "",
        abi[1] == "true" if abi else None,
    )


def with_libraries(said: BuiltFor, wheel: Path) -> BuiltFor:
    """Adds what the name leaves open: the CUDA runtime that its libraries load, and their ABI."""
    with zipfile.ZipFile(wheel) as archive:
        for name in (name for name in archive.namelist() if name.endswith(".so")):
            with archive.open(name) as library:
                start = library.read(SYMBOL_BYTES)
            if b"\0libc10.so\0" not in start:  # it may be one of several, chosen at run time
                continue
            runtime = re.search(rb"\0libcudart\.so\.(\d+)", start)
            strings = re.search(rb"\0_ZN3c10\w*?(?:(__cxx11)|RKSs)", start)
            abi = bool(strings[1]) if strings and said.cxx11_abi is None else said.cxx11_abi
            said = replace(said, cuda=said.cuda or (runtime[1].decode() if runtime else ""), cxx11_abi=abi)
    return said


def misfits(wheel: BuiltFor, torch: str, cuda: str) -> list[str]:
    """`cuda` is that of torch's build. Code for an earlier CUDA of the same major release runs on it."""
    found = []
    if wheel.torch and numbers(wheel.torch) != numbers(torch)[:2]:
        found.append(f"torch {wheel.torch}, and the cell has {torch or 'none'}")
    theirs, ours = numbers(wheel.cuda), numbers(cuda)
    if theirs and ours and (theirs[0] != ours[0] or theirs > ours):
        found.append(f"CUDA {wheel.cuda}, and the cell's libraries are for {cuda}")
    is_cxx11 = numbers(torch) >= CXX11_ABI_SINCE or (numbers(torch)[:2], ours) == ((2, 6), (12, 6))
    if torch and wheel.cxx11_abi not in (None, is_cxx11):
        found.append(f"cxx11abi{str(wheel.cxx11_abi).upper()}, and torch {torch} has the other C++ ABI")
    return found
