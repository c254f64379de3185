"""Python packages that come from a repository, an address or a folder, and not from an index."""

import posixpath
import re
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from imagebuilder.credentials import is_secret_variable
from imagebuilder.errors import BadInput
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.wording import quoted

MOST_CHARACTERS = 2000
ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar")
PROJECT_FILES = ("pyproject.toml", "setup.py")
SOURCES = PurePosixPath("/opt/src")  # a package is built in the folder of its name, and stays if editable
GIVE_A_LOGIN = (
    "Give the login in the site settings, with `imagebuilder setup --source-mirror "
    "HOST=https://USER:TOKEN@HOST`, or name a variable, as in https://${TOKEN}@HOST/."
)
# pip takes more than PEP 508 does, so `packaging` is given only the name, extras and marker.
_LINE = re.compile(
    r"(?P<editable>(?:-e|--editable)[\s=]*)?"
    r"(?:(?!git@[\w.-]+:(?!//))(?P<name>[\w.-]+)\s*(?P<extras>\[[^]]*\])?\s*@\s*)?"
    r"['\"]?(?P<place>.*?)(?P<last_extras>\[[\w\s,.-]*\])?['\"]?"
    r"(?:\s*;\s*(?P<marker>[^;]*['\"][^;]*))?",
    re.DOTALL,
)
_SCP_LIKE = re.compile(r"(?:git\+(?:ssh://)?)?(?P<host>[\w.-]+@\w[\w.-]*):(?!\d+/)(?P<path>.+)")
_REF = re.compile(r"\w[\w./+@=,-]*")


@dataclass(frozen=True)
class Direct:
    kind: Literal["git", "url", "path"]
    address: str  # a URL with no login, or an absolute path
    name: str = ""  # canonical; empty where only the package's own metadata can tell
    extras: tuple[str, ...] = ()
    marker: str = ""
    ref: str = ""  # a branch, tag or commit
    subdirectory: str = ""
    sha256: str = ""  # that the file must have
    editable: bool = False
    extension: bool = False  # named under `extensions`
    origin: str = field(default="", compare=False)  # "requirements.txt:7", for messages
    login: str = field(default="", compare=False)  # only by variables: "oauth2:${TOKEN}"

    @property
    def file_name(self) -> str:
        path = self.address if self.kind == "path" else unquote(urlsplit(self.address).path)
        return path.rstrip("/").rpartition("/")[2]

    @property
    def is_wheel(self) -> bool:
        return self.kind != "git" and self.file_name.endswith(".whl")

    @property
    def is_folder(self) -> bool:
        return self.kind == "path" and not self.address.endswith(ARCHIVES)

    @property
    def title(self) -> str:
        """For messages."""
        return (f"{self.origin}: " if self.origin else "") + (self.name or self.file_name)


def parse_direct(text: str, folder: Path) -> Direct | None:
    """A line as pip takes it; None if it names a package of an index. Paths start from `folder`."""
    if len(text) > MOST_CHARACTERS:
        raise BadInput(f"a package is longer than the limit of {MOST_CHARACTERS} characters", "Shorten it.")
    line = _LINE.fullmatch(text.strip())
    assert line
    place = line["place"].strip()
    is_path = place.startswith((".", "~/", "file:")) or "/" in place or place.endswith(ARCHIVES)
    if place.startswith("-") or not (line["editable"] or line["name"] or is_path or _SCP_LIKE.match(place)):
        return None
    if not place.isprintable():
        raise BadInput("an address or path holds a line break or a control character", "Remove it.")
    is_url = re.match(r"[\w+]+://|file:", place) or _SCP_LIKE.match(place)
    place, _, fragment = place.partition("#") if is_url else (place, "", "")
    options = dict(parse_qsl(fragment.replace("+", "%2B")))
    egg, bracket, more = re.split("[=<>]", options.get("egg", ""))[0].partition("[")
    extras = line["extras"] or line["last_extras"] or bracket + more
    wanted = _requirement(line["name"] or egg, extras, line["marker"])
    direct = replace(
        _remote(place) if is_url and not place.startswith("file:") else _local(place, folder, options),
        name=canonicalize_name(wanted.name) if line["name"] or egg else "",
        extras=tuple(sorted(map(canonicalize_name, wanted.extras))),
        marker=str(wanted.marker or ""),
        sha256=_sha256(options.get("sha256", "")),
        editable=bool(line["editable"]),
    )
    if not direct.is_folder:
        direct = replace(direct, subdirectory=_subdirectory(options.get("subdirectory", "")))
    if direct.editable and not (direct.is_folder or direct.kind == "git"):
        raise BadInput("only a folder or a repository can be editable", "Remove the -e.")
    return replace(direct, name=_wheel_name(direct)) if direct.is_wheel else direct


def _requirement(name: str, extras: str, marker: str | None) -> Requirement:
    try:
        return Requirement(f"{name or 'nameless'}{extras}" + (f"; {marker}" if marker else ""))
    except InvalidRequirement, RecursionError:
        fix = "Write it as in name[extra] @ ADDRESS ; python_version < '3.13'."
        raise BadInput("the name, extras or marker beside this address are not valid", fix) from None


def _local(place: str, folder: Path, options: dict[str, str]) -> Direct:
    if place.startswith("file:"):
        place = re.sub(r"^file:(//(localhost)?)?(/?\$?\{(PROJECT_ROOT|root:uri)\}/)?", "", unquote(place))
    path = existing_path(folder, place)
    if path.is_dir():
        path = existing_path(path, _subdirectory(options.get("subdirectory", "")) or ".")
        if not any((path / name).is_file() for name in PROJECT_FILES):
            fix = "Name the folder that has one. To copy a folder that is no package, use `files`."
            raise BadInput(f"{quoted(place)} has no pyproject.toml or setup.py", fix)
    if path.is_dir() == path.name.endswith(ARCHIVES):
        fix = "Name a package's folder, a wheel or a source archive. Other files go under `requirements`."
        raise BadInput(f"{quoted(place)} is not a package", fix)
    return Direct("path", str(path))


def _remote(place: str) -> Direct:
    """These messages never quote the address, which may hold a token."""
    if scp := _SCP_LIKE.fullmatch(place):
        path, _, ref = scp["path"].partition("@")
        return _repository(f"{scp['host']}:{path}", ref)
    url = re.fullmatch(
        r"(?P<git>git\+)?(?P<scheme>https?|ssh|git|file)://(?:(?P<login>[^/]*)@)?"
        r"(?P<host>(?:\w[\w.-]*|\[[0-9a-fA-F:.]+\]|(?<=file://))(?::\d{1,5})?)(?P<path>/\S+)",
        place,
    )
    if not url:
        fix = "Write git+https://HOST/PATH@REF, git+ssh://git@HOST/PATH, or the URL of a wheel or archive."
        raise BadInput("this is not the address of a git repository, a wheel or an archive", fix)
    login, user = url["login"] or "", ""
    if url["scheme"] == "ssh" and re.fullmatch(r"\w[\w.-]*", login):
        login, user = "", f"{login}@"
    by_variable = re.fullmatch(r"((\$\{\w+\}|[\w.-]{1,30}):)?\$\{\w+\}(:(x-oauth-basic)?)?", login)
    if (login and not by_variable) or is_secret_variable("", url["path"]):
        raise BadInput("this address holds a login, which anyone with the file could read", GIVE_A_LOGIN)
    if "${" in url["path"]:
        raise BadInput("a variable in an address would make its lock differ by machine", "Write its value.")
    start = f"{url['scheme']}://{user}{url['host'].lower()}"
    if url["git"] or url["scheme"] in ("ssh", "git"):
        path, _, ref = url["path"].partition("@")
        return replace(_repository(start + path, unquote(ref)), login=login)
    if url["path"].partition("@")[0].endswith(".git"):
        raise BadInput("this is the address of a repository", "Put git+ before it.")
    return Direct("url", start + url["path"], login=login)


def _repository(address: str, ref: str) -> Direct:
    if ref and (not _REF.fullmatch(ref) or ".." in ref):
        raise BadInput(f"{quoted(ref)} is not a branch, tag or commit", "Write one after @, as in @v1.2.")
    return Direct("git", address.rstrip("/"), ref=ref)


def _subdirectory(text: str) -> str:
    path = posixpath.normpath(text.strip("/"))
    if path.partition("/")[0] == ".." or not path.isprintable():
        raise BadInput(f"the subdirectory {quoted(text)} is not inside the source", "Give a path without ..")
    return "" if path == "." else path


def _sha256(text: str) -> str:
    if text and not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise BadInput("the hash after #sha256= is not valid", "Write its 64 digits, or leave it out.")
    return text.lower()


def _wheel_name(direct: Direct) -> str:
    try:
        name = parse_wheel_filename(direct.file_name)[0]
    except InvalidWheelFilename:
        fix = "Keep the name that it was built with, such as team-1.0-py3-none-any.whl."
        raise BadInput(f"{quoted(direct.file_name)} is not a wheel's name", fix) from None
    if direct.name not in ("", name):
        raise BadInput(f"the wheel is of {name}, and not of {direct.name}", "Correct the name before the @.")
    return name
