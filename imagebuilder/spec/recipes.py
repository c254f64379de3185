"""A stack's own recipe for compiling an extension."""

from pydantic import BaseModel, ConfigDict


class RecipeEntry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
