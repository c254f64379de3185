"""The variables that a stack sets, laid over those of the stack that it extends."""

import re
from collections.abc import Mapping

from imagebuilder.credentials import is_secret_name, is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.spec.fields import AT_RUN_TIME
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.yamlfile import Document


def extended_env(inherited: Mapping[str, str], document: Document[StackEntries]) -> Mapping[str, str]:
    """Values are never expanded, so `PATH: /opt/tools:$PATH` would leave the image without a PATH."""
    for name, value in document.content.env.items():
        used = re.findall(r"\$\{*\s*(?:\w+\.)?(\w+)", value)
        if is_secret_variable(name, value) or any(map(is_secret_name, used)):
            message = f"{name} is a secret, and anyone with the image could read it under env"
            raise BadInput(f"{document.where('env', name)}: {message}", AT_RUN_TIME.format(name=name))
        if name in used:
            fix = (
                f"Write the image's own value, or pass yours with `imagebuilder run --env {name}`. "
                "To put a program on PATH, link it into /usr/local/bin under `run`."
            )
            raise BadInput(f"{document.where('env', name)}: ${name} is not expanded in env", fix)
    return frozendict(inherited) | document.content.env
