"""What each release of the packages that are bound to torch, Triton or CUDA needs, from its own files.

The index's JSON API is not asked, because a mirror's can give the requirements of another release.
"""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagebuilder.compat import facts
from imagebuilder.compat.asked import applies, parse
from imagebuilder.compat.nvidia import PYTHONS
from imagebuilder.compat.versions import cuda_of, major, numbers
from imagebuilder.spec.cell import Combination
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.spec.sources import TORCH_FAMILY
from scripts.refresh.remote import File, get, index_files, metadata_of, open_wheel
from scripts.refresh.table import Row, Table

# Each with the first release to list. Earlier ones are older than torch.csv, or do not state their torch.
PACKAGES = {
    "auto-gptq": "0.5", "autoawq": "0.2", "autoawq-kernels": "0.0.2", "bitsandbytes": "0.41",
    "cupy-cuda11x": "12", "cupy-cuda12x": "12", "cupy-cuda13x": "13", "fbgemm-gpu": "0.5",
    "flash-attn-4": "4.0.0b1", "flashinfer-python": "0.5", "gptqmodel": "4", "liger-kernel": "0.1",
    "lmdeploy": "0.2", "mamba-ssm": "1.2", "megatron-core": "0.7", "sgl-kernel": "0.3.14",
    "sglang": "0.5.3", "sglang-kernel": "0.4", "torch": "2.1", "torchao": "0.3", "torchaudio": "0.11",
    "torchcodec": "0.0.3", "torchtext": "0.16", "torchvision": "0.12", "transformer-engine": "1.11",
    "transformer-engine-cu12": "1.11", "transformer-engine-cu13": "2", "triton": "2.1", "unsloth": "2025",
    "vllm": "0.3", "xformers": "0.0.22.post7",
}  # fmt: skip
# Their wheels link against one release of torch, and some of them allow any.
UNDERSTATED = ("auto-gptq", "autoawq-kernels", "sgl-kernel", "sglang-kernel", "torchao", "torchtext")
FRONT_FOR = {"transformer-engine": "transformer-engine-torch"}  # which has the same releases, and the needs
# PyTorch's index has the family for each build, and torchtext holds no CUDA code.
ANY_CUDA = (*TORCH_FAMILY, "torchtext")
NEEDS = ("torch", "triton", "numpy")
AT_ONCE = 8


@dataclass
class Release:
    package: str
    version: Version
    wheels: dict[str, File] = field(default_factory=dict)  # by Python
    archive: File | None = None
    metadata: RawMetadata = field(default_factory=RawMetadata)
    libraries: list[str] = field(default_factory=list)

    def read(self) -> Release:
        if self.wheels:
            with open_wheel(min(self.wheels.values(), key=_is_pure)) as wheel:
                self.metadata, _ = parse_email(metadata_of(wheel))
                self.libraries = [name for name in wheel.namelist() if name.endswith(".so")]
        elif self.archive:
            self.metadata, _ = parse_email(_pkg_info(self.archive))
        return self

    def needs(self, python: str) -> dict[str, str]:
        found: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for text in self.metadata.get("requires_dist", ()):
            if text.lower().startswith((*NEEDS, "sgl")) and applies(parse(text), Combination(python=python)):
                found[canonicalize_name(parse(text).name)] &= parse(text).specifier
        return {name: str(bounds) for name, bounds in found.items()}

    def installs_on(self, python: str) -> bool:
        allowed = SpecifierSet(self.metadata.get("requires_python", "")) & f"=={python}.*"
        return (python in self.wheels or bool(self.archive)) and not allowed.is_unsatisfiable()


class Derived(Table):
    def in_order(self) -> Iterable[Row]:
        return self.rows


def from_wheels(folder: Path, index: str) -> list[Table]:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        listed = pool.map(lambda package: _releases(index, package), PACKAGES)
        releases = list(pool.map(Release.read, [release for some in listed for release in some]))
    table = Derived(folder / "packages.csv")
    known = {(row["package"], version) for row in table.rows for version in row["releases"].split()}
    for release in releases:
        if (release.package, str(release.version)) not in known and any(map(release.installs_on, PYTHONS)):
            print(f"{table.path.name}: added {release.package} {release.version}")
    table.rows = list(_rows(releases))
    return [table]


def _releases(index: str, package: str) -> list[Release]:
    first, found = Version(PACKAGES[package]), dict[Version, Release]()
    for file in index_files(index, FRONT_FOR.get(package, package)):
        if (name := file["filename"]).endswith(".whl"):
            _, version, _, tags = parse_wheel_filename(name)
            for python in (python for python in PYTHONS if tags & _tags_of(python)):
                wheels = found.setdefault(version, Release(package, version)).wheels
                wheels[python] = min(wheels.get(python, file), file, key=_is_pure)
        elif name.endswith(".tar.gz"):
            _, version = parse_sdist_filename(name)
            found.setdefault(version, Release(package, version)).archive = file
    return [found[v] for v in sorted(found) if v >= first and (first.is_prerelease or not v.is_prerelease)]


def _is_pure(wheel: File) -> bool:
    """An installer takes the platform's wheel where there are both."""
    return bool(wheel["filename"].endswith("-any.whl"))


@cache
def _tags_of(python: str) -> frozenset[Tag]:
    systems = ["manylinux1", "manylinux2010", "manylinux2014", *(f"manylinux_2_{n}" for n in range(5, 50))]
    platforms = [f"{each}_{IMAGE_PLATFORM.machine}" for each in systems]
    version, abi = numbers(python), f"cp{python.replace('.', '')}"
    return frozenset((*cpython_tags(version, [abi], platforms), *compatible_tags(version, abi, platforms)))


def _pkg_info(archive: File) -> bytes:
    """The download ends where it is found."""
    with get(archive["url"], stream=True) as response, tarfile.open(fileobj=response.raw, mode="r|gz") as tar:
        member = tar.extractfile(next(each for each in tar if each.name.partition("/")[2] == "PKG-INFO"))
        return member.read() if member else b""


def _rows(releases: list[Release]) -> Iterator[Row]:
    """Releases and Pythons that need the same share a row."""
    # SGLang pins both its kernels and torch, and so tells what the kernels' own metadata leaves out.
    engines = [each.needs(PYTHONS[0]) for each in releases if each.package == "sglang"]
    lent = {(name, pin): needs.get("torch") for needs in engines for name, pin in needs.items()}
    rows: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
    for release in releases:
        lent_torch = lent.get((release.package, f"=={release.version}")) if "sgl" in release.package else None
        pythons: dict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)
        for python in filter(release.installs_on, sorted(PYTHONS, key=numbers)):
            pythons[tuple(_facts(release, python, lent_torch).items())].append(python)
        for same, listed in pythons.items():
            rows[(*same, ("python", " ".join(listed)))].append(str(release.version))
    for same, versions in rows.items():
        yield dict(same, releases=" ".join(versions), source="pypi")


def _facts(release: Release, python: str, lent_torch: str | None) -> Row:
    needs = release.needs(python)
    row = {name: needs.get(name, "") for name in NEEDS} | ({"torch": lent_torch} if lent_torch else {})
    if "torch" in needs:
        row["torch"] = row["torch"] or ">=0"
    if release.package in UNDERSTATED and not row["torch"].startswith("=="):
        row["torch"] += "?"
    wheel = "yes" if python in release.wheels else "no"
    return row | {"package": release.package, "wheel": wheel, "cuda": _cuda(release, row["torch"])}


def _cuda(release: Release, torch: str) -> str:
    """The major versions that its name or its libraries' names give, or that of the torch it pins."""
    named = re.findall(r"-cu(?:da)?(1\d)x?$", release.package) or [
        found for name in release.libraries for found in re.findall(r"libbitsandbytes_cuda(1\d)\d", name)
    ]
    if not named and release.package not in ANY_CUDA:
        builds = facts.torch_builds().get(torch.removeprefix("=="), {})
        named = [str(major(cuda_of(name))) for name, build in builds.items() if build.pypi]
    return " ".join(sorted(set(named)))
