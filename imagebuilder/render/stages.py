"""A rendered Dockerfile as its stages, each with a hash of everything that it is built from."""

import hashlib
import re
from collections.abc import Mapping

from imagebuilder.render.context import Context

STAGE_START = re.compile(r"(?m)^(?=FROM \S+ AS \S+$)")


class Stages:
    def __init__(self, context: Context, base_digest: str) -> None:
        self._files, self._base_digest = context.files, base_digest
        # A stage's comment stands above its FROM, where it would count for the stage before.
        self._header, *texts = STAGE_START.split(re.sub(r"(?m)^#.*\n", "", str(context.files["Dockerfile"])))
        self._texts = {text.split()[3]: text.strip() for text in texts}
        self._keys: dict[str, str] = {}

    def needs(self, stage: str) -> list[str]:
        named = re.findall(r"(?:\AFROM |[-,]from=)([\w.-]+)", self._texts[stage])
        earlier = list(self._texts)[: list(self._texts).index(stage)]
        return [name for name in earlier if name in named]

    def copies_a_stage(self, stage: str) -> bool:
        return bool(re.search(r"(?m)^COPY .*--from=", self._texts[stage]))

    def key(self, stage: str) -> str:
        """Any word that names a file or folder of the context counts as a use of it."""
        if stage not in self._keys:
            paths = tuple(f"{word.rstrip('/')}/" for word in re.split(r"[\s,=]+", self._texts[stage]))
            used = {name: content for name, content in self._files.items() if f"{name}/".startswith(paths)}
            parts = [self._base_digest, self._texts[stage], Context(used).digest()]
            parts += map(self.key, self.needs(stage))
            self._keys[stage] = hashlib.sha256("\0".join(parts).encode()).hexdigest()
        return self._keys[stage]

    def dockerfile(self, finished: Mapping[str, str]) -> str:
        """With an image in place of each finished stage."""
        texts = self._texts | {stage: f"FROM {image} AS {stage}" for stage, image in finished.items()}
        return self._header + "\n".join(texts.values()) + "\n"
