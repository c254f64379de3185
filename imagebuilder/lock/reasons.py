"""Where a request's requirements and constraints come from, for messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from imagebuilder.lock.lockfile import Request
from imagebuilder.spec.packages import pip_name_of


@dataclass(frozen=True)
class Reasons:
    request: Request
    why: dict[str, str] = field(default_factory=dict)  # for each pin that imagebuilder adds
    origins: Mapping[str, str] = frozendict()  # where each of the others is written

    def origin(self, text: str) -> str:
        return self.origins.get(text) or "added by imagebuilder"

    def because(self, texts: Iterable[str]) -> list[str]:
        """A sentence for each of them that imagebuilder adds."""
        added = (text for text in texts if text in self.why and text not in self.origins)
        return [f"{text} is added because {self.why[text]}." for text in added]

    def stacks_own(self, *names: str) -> list[str]:
        """What the stack says of these packages."""
        request = self.request
        texts = (*request.pip, *request.extensions, *request.constraints, *request.overrides)
        return [text for text in texts if pip_name_of(text) in names and text in self.origins]

    def cited(self, name: str) -> str:
        """Where the stack names that package, in brackets, or empty text."""
        places = sorted({self.origins[text] for text in self.stacks_own(name)})
        return f" ({', '.join(places)})" if places else ""
