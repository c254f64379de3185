"""Compiled objects and modules, kept from build to build. Each file ends in the SHA-256 of the rest."""

import hashlib
import shlex
from pathlib import Path

STORE = Path("/compiled")  # a cache mount: it outlives this build, even a failed one
USED = Path("/modules")  # what the step hands out
CHECKSUM_LENGTH = 64


def then_store(script: str, output: str, name: str) -> str:
    output, draft, stored = map(shlex.quote, (output, f"{STORE}/.{name}", f"{STORE}/{name}"))
    sealed = f"cat {output} && sha256sum <{output} | head -c {CHECKSUM_LENGTH}"
    return f"{{ {script}; }} && {{ {sealed}; }} >{draft} && mv {draft} {stored}"


def restore(name: str, output: Path) -> bool:
    if not (STORE / name).exists():
        return False
    sealed = (STORE / name).read_bytes()
    content = sealed[:-CHECKSUM_LENGTH]
    if not sealed.endswith(hashlib.sha256(content).hexdigest().encode()):
        print(f"{name} is damaged, and is compiled again", flush=True)
        return False
    output.write_bytes(content)
    output.chmod(0o755)
    return True
