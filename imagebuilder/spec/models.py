"""The keys of matrix.yaml and of a stack file, and the JSON Schemas that show them in an editor."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from imagebuilder.spec import fields, image_keys, packages
from imagebuilder.spec.cell import CPU_BASELINES, StackCheck, version
from imagebuilder.spec.gpus import CAPABILITY_OF, gpu_type
from imagebuilder.spec.ignore import checked_pattern
from imagebuilder.spec.recipes import RecipeEntry
from imagebuilder.spec.yamlfile import checked_by, with_value_errors

Item = TypeVar("Item")
# One item needs no brackets: `apt: htop`.
Many = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


def _version(text: str, info: ValidationInfo) -> str:
    return with_value_errors(version, str(info.field_name), text)


Version = Annotated[str, AfterValidator(_version)]
Slug = Annotated[str, checked_by(fields.slug)]
Script = Annotated[str, checked_by(fields.script)]
Requirement = Annotated[str, checked_by(packages.pip_requirement)]
PipName = Annotated[str, checked_by(packages.pip_name)]
Part = Annotated[str, checked_by(packages.extra_name)]
Gpu = Annotated[str, checked_by(gpu_type), Field(examples=list(CAPABILITY_OF))]


class Keys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def _axis(description: str, *examples: str) -> Any:
    return Field([None], description=description, examples=list(examples), min_length=1)


class MatrixEntry(Keys):
    """Versions. A list gives one cell for each value, except gpus; null cancels a default."""

    cuda: Many[Version | None] = _axis("CUDA release. 12.4 means its newest patch.", "13.0.2", "12.8.1")
    cudnn: Many[Version | None] = _axis("cuDNN in the base image.", "9", "8", "none")
    os: Many[Version | None] = _axis("Operating system of the base image.", "ubuntu24.04", "ubuntu22.04")
    python: Many[Version | None] = _axis("Python, as major.minor.", "3.12")
    torch: Many[Version | None] = _axis("torch release.", "2.11.0")
    torch_build: Many[Version | None] = _axis("torch's CUDA build. Derived when left out.", "cu130", "cu126")
    deepspeed: Many[Version | None] = _axis("DeepSpeed release.", "0.20.4")
    gaudi: Many[Version | None] = _axis("Intel Gaudi software release, in place of cuda.", "1.22.0")
    gpus: Many[Gpu] | None = Field(
        default=None, description="GPUs that the one image serves: h100, sm_90 or 9.0."
    )
    cpu_baseline: Many[Version | None] = _axis("Oldest CPU that compiled ops run on.", *CPU_BASELINES)


class MatrixFile(Keys):
    """Which stacks to build, at which versions."""

    defaults: MatrixEntry = Field(MatrixEntry(), description="Values for the keys that an entry leaves out.")
    stacks: dict[Slug, Many[MatrixEntry]] = Field(description="Each stack's cells. The first is its default.")


class FileEntry(Keys):
    source: str = Field(description="A file or folder, relative to this stack file.")
    destination: Annotated[str, checked_by(fields.destination)] = Field(
        description="Its absolute path in the image. A file keeps its name when this ends in /."
    )
    exclude: Many[Annotated[str, checked_by(checked_pattern)]] = Field(
        [], description="What to leave out of a folder, written as in .dockerignore."
    )
    readable: bool = Field(False, description="Let every user read the files that are private here.")


class RequirementsEntry(Keys):
    file: str = Field(description="A dependency file, relative to this stack file.")
    extras: Many[Part] = Field([], description="The project's extras to install.")
    groups: Many[Part] | None = Field(None, description="Its groups, in place of the default ones.")


# A file alone needs no keys.
Requirements = Annotated[
    RequirementsEntry,
    BeforeValidator(
        lambda value: {"file": value} if isinstance(value, str) else value,
        json_schema_input_type=str | RequirementsEntry,
    ),
]


class CheckEntry(Keys):
    name: Slug = Field(description="The name in test reports.")
    run: Annotated[Script, checked_by(fields.public)] = Field(
        description="A shell command. The check passes when it exits with 0."
    )
    timeout: int = Field(StackCheck.timeout, ge=1, le=86_400, description="Seconds before it fails.")


class StackEntries(Keys):
    """What goes into an image."""

    extends: Slug | None = Field(None, description="The stack that this one adds to.", examples=["llm-train"])
    description: Annotated[str, checked_by(fields.description), checked_by(fields.public)] = Field(
        "", description="One line for people."
    )
    base_image: Annotated[str, checked_by(fields.image_reference)] | None = Field(
        None, description="Your own Debian or Ubuntu image to start from."
    )
    apt: Many[Annotated[str, checked_by(packages.apt_package)]] = Field(
        [], description="System packages: name or name=version."
    )
    conda: Many[Annotated[str, checked_by(packages.conda_package)]] = Field(
        [], description="conda-forge packages, such as ffmpeg>=6."
    )
    pip: Many[str] = Field([], description="Python packages: trl>=0.20, a git or wheel URL, or a path.")
    requirements: Many[Requirements] = Field(
        [], description="requirements.txt, pyproject.toml, uv.lock, pylock.toml or environment.yml."
    )
    overrides: Many[Requirement] = Field(
        [], description="Requirements that replace whatever else is asked of their packages."
    )
    pip_sources: dict[PipName, Annotated[str, checked_by(fields.index_alias)]] = Field(
        {}, description="For each private package, the alias of its index in the site settings."
    )
    extensions: Many[str] = Field([], description="Packages compiled for the cell's torch and CUDA.")
    recipes: dict[PipName, RecipeEntry] = Field({}, description="How to compile an extension, by its name.")
    deepspeed_ops: Many[Annotated[str, checked_by(fields.op_name)]] | None = Field(
        None, description="DeepSpeed ops to compile: default, all, or a list.", examples=["default", "all"]
    )
    env: dict[Annotated[str, checked_by(fields.env_name)], Annotated[str, checked_by(fields.one_line)]] = (
        Field({}, description="Environment variables of the image.")
    )
    files: Many[FileEntry] = Field([], description="Files and folders to copy into the image.")
    run: Many[Script] = Field([], description="Shell steps, run in order at the end of the build.")
    checks: Many[CheckEntry] = Field([], description="Your own smoke tests.")
    user: Annotated[str, checked_by(image_keys.user)] | None = Field(
        None, description="The user that the image runs as."
    )
    workdir: Annotated[str, checked_by(image_keys.workdir)] | None = Field(
        None, description="The folder in which the image's commands start."
    )
    labels: dict[
        Annotated[str, checked_by(image_keys.label_name)],
        Annotated[str, checked_by(image_keys.label_text)],
    ] = Field({}, description="Labels of the image.")


def json_schema(model: type[BaseModel]) -> str:
    schema = model.model_json_schema(schema_generator=_AsEditorsReadYaml)
    schema["patternProperties"] = {"^x-": {"description": "Ignored: a place for anchors."}}
    for name, field in model.model_fields.items():
        if not field.is_required():  # a key whose items are all commented out
            allowed = schema["properties"][name]
            notes = {key: allowed.pop(key) for key in ("description", "examples") if key in allowed}
            schema["properties"][name] = {**notes, "anyOf": [allowed, {"type": "null"}]}
    return json.dumps({"$schema": "http://json-schema.org/draft-07/schema#", **schema}, indent=2) + "\n"


class _AsEditorsReadYaml(GenerateJsonSchema):
    def str_schema(self, schema: Any) -> JsonSchemaValue:
        """An editor takes an unquoted 3.10 for a number, where imagebuilder keeps the text."""
        return {"type": ["string", "number", "boolean"]}

    def list_schema(self, schema: Any) -> JsonSchemaValue:
        """One item needs no brackets."""
        listed = super().list_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def default_schema(self, schema: Any) -> JsonSchemaValue:
        """The models' defaults stand for "not given", which an editor should not offer."""
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
