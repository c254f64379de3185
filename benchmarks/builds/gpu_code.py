"""Runs in an image. Prints, for each DeepSpeed module with GPU code, the number of kernels and their hash."""

import hashlib
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


def kernels(cubin):
    """The machine code alone: names in unnamed namespaces hold the source's path."""
    (table,), (count, names) = struct.unpack_from("<Q", cubin, 40), struct.unpack_from("<HH", cubin, 60)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + 64 * number) for number in range(count)]
    for name, start, size in sections:
        if cubin.startswith(b".text.", sections[names][1] + name):
            yield hashlib.sha256(cubin[start : start + size]).digest()


found = {}
for module in Path(sys.argv[1]).glob("python3.??/site-packages/deepspeed/ops/**/*.so"):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cuobjdump", "--extract-elf", "all", module], cwd=folder, capture_output=True)
        if code := sorted(each for cubin in Path(folder).iterdir() for each in kernels(cubin.read_bytes())):
            found[module.name] = [len(code), hashlib.sha256(b"".join(code)).hexdigest()]
assert found, "cuobjdump found no GPU code"
print(json.dumps(found))
