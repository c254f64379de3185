"""A stack's own recipe for building a package from source."""

from typing import Annotated

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from imagebuilder.credentials import is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.spec import fields, packages
from imagebuilder.spec.wording import quoted
from imagebuilder.spec.yamlfile import checked_by

Line = Annotated[str, checked_by(fields.one_line)]
_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Requirements = Annotated[list[Annotated[str, checked_by(packages.pip_requirement)]], _ONE_OR_MORE]


def _release(text: str) -> str:
    try:
        return Version(text).public
    except InvalidVersion:
        raise BadInput(f"{quoted(text)} is not a version", "Write one such as 0.1 or 2.0.dev1.") from None


class RecipeEntry(BaseModel):
    """It adds to the built-in recipe, if the package has one."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    environment: dict[Annotated[str, checked_by(fields.env_name)], Line] = Field(
        {}, description="Variables for the package's build."
    )
    build_requires: Requirements = Field([], description="What its build needs and does not declare.")
    requires: Requirements = Field([], description="What it needs at run time and does not declare.")
    config_settings: dict[Line, Annotated[list[Line], _ONE_OR_MORE]] = Field(
        {}, description="For its build backend, as with pip's --config-settings."
    )
    gigabytes_per_compiler: float | None = Field(
        None, gt=0, le=1024, description="The memory that one compiler takes at its peak."
    )
    shards_per_gpu: int | None = Field(
        None, ge=0, le=64, description="The nightly's compile jobs, for each GPU type of a cell."
    )
    version: Annotated[str, checked_by(_release)] | None = Field(
        None, description="Of a repository, archive or folder. With it, locking runs none of its code."
    )

    @field_validator("environment")
    @classmethod
    def _public(cls, environment: dict[str, str]) -> dict[str, str]:
        for name, value in environment.items():
            if is_secret_variable(name, value):
                raise ValueError(
                    f"{name} looks like a secret\nRemove it. A package is built with no network."
                )
        return environment
