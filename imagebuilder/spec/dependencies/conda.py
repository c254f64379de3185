"""conda's environment.yml. Its Python, torch and CUDA describe the cell; the rest comes from conda-forge."""

import re
from collections.abc import Iterator
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from rattler import MatchSpec
from rattler.exceptions import InvalidMatchSpecError

from imagebuilder.errors import BadInput
from imagebuilder.spec.dependencies import conda_names as names
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.dependencies.requirements import RequirementsReader
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.packages import conda_package, one_package
from imagebuilder.spec.wording import quoted, shown
from imagebuilder.spec.yamlfile import document_from
from imagebuilder.spec.yamltree import Node, read_tree

_CUDA_IN_A_BUILD = re.compile(r"cu(?:da)?(1\d)\.?(\d)(?!\d)")
_SIGNS_OF_AN_EXPORT = re.compile(r"(_libgcc_mutex|_openmp_mutex|ld_impl_linux-64|ca-certificates)=")


def read_environment(needs: Needs, path: Path) -> None:
    keys, name = read_tree(path).value, shown(path)
    if not isinstance(keys, dict) or "dependencies" not in keys:
        fix = "Name a conda environment, which lists its packages under that key."
        raise BadInput(f"{name} has no `dependencies`", fix)
    channels = _items(keys.get("channels"))
    for channel in channels:
        with needs.at(f"{name}:{channel.line}"):
            _check_channel(needs, _text(channel))
    entries = list(_for_linux(_items(keys["dependencies"])))
    is_export = any(_SIGNS_OF_AN_EXPORT.match(str(entry.value)) for entry in entries)
    on_conda_forge = bool(channels) and channels[0].value == "conda-forge"
    pip = RequirementsReader(needs, path.parent)
    for entry in entries:
        if isinstance(entry.value, dict) and entry.value.keys() == {"pip"}:
            for line in _items(entry.value["pip"]):
                with needs.at(f"{name}:{line.line}"):
                    pip.read_line(_text(line), (path,))
        else:
            with needs.at(f"{name}:{entry.line}"):
                _read_package(needs, _text(entry), is_export, on_conda_forge)
    if variables := keys.get("variables"):
        needs.variables.append(document_from(path, Node({"env": variables}, 1), StackEntries))


def _items(node: Node | None) -> list[Node]:
    if node is None or node.value is None:
        return []
    return node.value if isinstance(node.value, list) else [node]


def _text(node: Node) -> str:
    if not isinstance(node.value, str):
        raise BadInput("this item is not one line of text", "Write `- name=version`, or `- pip:` and a list.")
    return node.value.strip()


def _for_linux(entries: list[Node]) -> Iterator[Node]:
    """mamba's `sel(linux): name`."""
    for entry in entries:
        if isinstance(entry.value, dict) and all(key.startswith("sel(") for key in entry.value):
            yield from (node for key, node in entry.value.items() if key in ("sel(linux)", "sel(unix)"))
        else:
            yield entry


def _check_channel(needs: Needs, channel: str) -> None:
    if channel in ("pytorch-nightly", "pytorch-test"):
        needs.wish_torch_build(channel.removeprefix("pytorch-"))
    elif not names.PUBLIC_CHANNELS.fullmatch(channel):
        needs.note(f"the channel {quoted(channel)} is ignored: conda packages come from conda-forge")


def _read_package(needs: Needs, text: str, is_export: bool, on_conda_forge: bool) -> None:
    spec = _parsed(text)
    name, version, build = spec.name.normalized, spec.version or "*", spec.build or ""
    if name == "python" or name in names.CUDA_RELEASE:
        minor = re.sub(r"^=*(\d+\.\d+)[\w.*]*$", r"\1.*", version)
        if specifier := _as_specifier(minor):
            needs.wish("python" if name == "python" else "cuda", specifier)
    elif name == "cpuonly":
        needs.wish_torch_build("cpu")
    elif names.SUPPLIED.fullmatch(name):
        return
    elif for_pip := names.pip_name_for(name):
        needs.require(for_pip + _as_specifier(version), Path())
        if cuda := _CUDA_IN_A_BUILD.search(build):
            needs.wish("cuda", f"=={cuda[1]}.{cuda[2]}.*")
    elif names.DEFAULTS_ONLY.fullmatch(name) or (is_export and _is_system(name, build)):
        needs.note("system packages are left out: those of conda-forge bring their own")
    else:
        if is_export and build and not build.startswith("py") and not on_conda_forge:
            needs.note("programs of other channels come in conda-forge's version, not the exported one")
            version = "*"
        # An exact build belongs to one channel and one Python. A pattern chooses a variant.
        limits = f"{version} {build}" if "*" in build else version
        joiner = "" if limits[0] in "<>=!~" else " "
        needs.add(needs.conda, conda_package(name if limits == "*" else name + joiner + limits))


def _parsed(text: str) -> MatchSpec:
    if "://" in text:
        raise BadInput("conda packages come from conda-forge only", "Give the name without a URL.")
    try:
        spec = MatchSpec(one_package(text))
    except InvalidMatchSpecError:
        spec = None
    if not spec or " " in (spec.build or "") or not re.match(r"[\d*<>=!~]*[\d*]", spec.version or "*"):
        raise BadInput(f"{quoted(text)} is not a conda package", "Write name, name=1.2 or name>=1.2.")
    if spec.channel and not names.PUBLIC_CHANNELS.fullmatch(spec.channel.name or ""):
        fix = "Leave out the channel if conda-forge has the package, or list it under `pip:`."
        raise BadInput(f"{quoted(text)} is not from conda-forge, the only channel of an image", fix)
    return spec


def _is_system(name: str, build: str) -> bool:
    return not build.startswith("py") and bool(names.SYSTEM.fullmatch(name))


def _as_specifier(version: str) -> str:
    clauses = [f"=={each}" if each[0].isdigit() else each for each in version.split(",") if each != "*"]
    try:
        return str(SpecifierSet(",".join(clauses)))
    except InvalidSpecifier:
        fix = "Write one range, such as >=2.1,<2.4."
        raise BadInput(f"the version {quoted(version)} cannot be said in pip's terms", fix) from None
