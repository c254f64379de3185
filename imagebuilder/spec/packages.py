"""How a stack may name apt, conda and pip packages. Each function returns the text to use downstream."""

import re
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from imagebuilder.errors import BadInput
from imagebuilder.spec.wording import quoted

MOST_CHARACTERS = 2000  # the markers that uv exports are long

# apt-get reads a leading dash as an option, and a trailing one as "remove".
_APT = re.compile(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?(=[0-9]([A-Za-z0-9.+~:*-]*[A-Za-z0-9+~*])?)?")
_BOUND = r"(?:(?:[<>=!~]=|[<>=]) ?)?[0-9*][A-Za-z0-9_.*+!]*"
_CONDA = re.compile(
    rf"[a-z0-9_][a-z0-9_.+-]*(?:(?: |(?=[<>=!~])){_BOUND}(?: ?[,|] ?{_BOUND})*(?:[ =][A-Za-z0-9_.*+]+)?)?"
)
_NOT_A_NAME = re.compile(r"://|^(-e|--editable|git\+|git@|[./~])|^\S+\.(whl|zip|tar\.gz)$")


def apt_package(text: str) -> str:
    text = one_package(text)
    if not _APT.fullmatch(text):
        fix = "Give one lowercase name an item, with an optional =version: [htop, git-lfs=3.4.1-1]."
        raise BadInput(f"{quoted(text)} is not an apt package", fix)
    return text


def conda_package(text: str) -> str:
    text = one_package(text).removeprefix("conda-forge::").removeprefix("conda-forge/")
    if "::" in text or "/" in text:
        raise BadInput("conda packages come from conda-forge only", "Give the name without a channel or URL.")
    if not _CONDA.fullmatch(text):
        fix = "Give one lowercase name an item, with an optional version and build: [ffmpeg, jq>=1.7]."
        raise BadInput(f"{quoted(text)} is not a conda package", fix)
    return text


def pip_requirement(text: str) -> str:
    # These messages never quote a URL, which may hold a token.
    text = one_package(text)
    if text.endswith(".txt") or (text.startswith("-") and not _NOT_A_NAME.match(text)):
        fix = "Name a requirements file under `requirements`, and a private index under `pip_sources`."
        raise BadInput("an option or a requirements file is not a package", fix)
    if _NOT_A_NAME.search(text) or "@" in text.partition(";")[0]:
        fix = "Give a name and versions. The package's source goes under `pip` or `extensions` in a stack."
        raise BadInput("a URL, path or repository cannot stand here", fix)
    try:
        if text.isprintable():
            return str(Requirement(text))
    except InvalidRequirement, RecursionError:
        pass
    fix = "Give one package an item, as in trl, trl==0.20.0 or 'trl[peft]>=0.20,<1'."
    raise BadInput(f"{quoted(text)} is not a pip requirement", fix)


def pip_name(text: str) -> str:
    try:
        return canonicalize_name(text.strip(), validate=True)
    except ValueError:
        raise BadInput(f"{quoted(text)} is not a package name", "Give the name with no version.") from None


def extra_name(text: str) -> str:
    try:
        return canonicalize_name(text.strip(), validate=True)
    except ValueError:
        raise BadInput(f"{quoted(text)} is not the name of an extra or group", "Write [one, two].") from None


def name_of(package: str) -> str:
    """The name in a valid apt or conda package."""
    return re.split(r"[ <>=!~]", package, maxsplit=1)[0]


@lru_cache(4096)
def pip_name_of(requirement: str) -> str:
    return canonicalize_name(re.split(r"[\[;]", name_of(requirement), maxsplit=1)[0])


def one_package(text: str) -> str:
    if len(text) > MOST_CHARACTERS:
        message = f"a package is longer than the limit of {MOST_CHARACTERS} characters"
        raise BadInput(message, "Give one package an item.")
    text = re.sub(r"[ \t]+", " ", text.strip())
    if text.startswith(("<", ">", "=", "!=", "~=")):
        fix = "Inside [ ], a comma starts a new item. Put the whole range in quotes: ['name>=1,<2']."
        raise BadInput(f"{quoted(text)} is a version with no package", fix)
    return text
