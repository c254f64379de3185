"""Solves conda packages for the image's platform with py-rattler."""

import asyncio
import re
from collections.abc import Callable, Iterable, Sequence, Set
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import rattler
from packaging.utils import canonicalize_name
from rattler.exceptions import FetchRepoDataError, GatewayError, InvalidMatchSpecError, SolverError
from rattler.package_streaming import download_and_extract

from imagebuilder.errors import BadInput, NotReady
from imagebuilder.lock.conflict import Conflict, fewest, sentence
from imagebuilder.lock.lockfile import Pin
from imagebuilder.lock.shared import shared
from imagebuilder.lock.upgrade import Upgrade
from imagebuilder.outputs import write_atomically
from imagebuilder.paths import Cached
from imagebuilder.site.mirrors import Site, channel
from imagebuilder.site.network import conda_access
from imagebuilder.spec.packages import name_of
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from imagebuilder.temporary import scratch_folder

SUBDIRS = (rattler.Subdir(IMAGE_PLATFORM.conda_subdir), rattler.Subdir("noarch"))
OLDEST_GLIBC = "2.31"  # Ubuntu 20.04's, so that one lock serves every OS
NEEDS_PYTHON = re.compile(r"python\b(?!-)")
DISTRIBUTION = re.compile(r"site-packages/([^/-]+)-([^/-]+)[^/]*\.(dist|egg)-info")

type Records = dict[str, rattler.RepoDataRecord]


class CondaSolver:
    def __init__(
        self, site: Site, cuda: str, origin: Callable[[str], str] = lambda _: "added by imagebuilder"
    ) -> None:
        self.site, self.origin = site, origin
        self.client, self.gateway = shared(("conda", site.conda_channel), conda_access)
        machine = {"__unix": "0", "__linux": "5.4", "__glibc": OLDEST_GLIBC, "__cuda": cuda}
        self.machine = [
            rattler.GenericVirtualPackage(
                rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
            )
            for name, version in machine.items()
            if version
        ]
        self.needs_python: set[str] = set()

    def solve(
        self,
        specs: Sequence[str],
        keep: Iterable[Pin] = (),
        constraints: Sequence[str] = (),
        *,
        upgrade_to: datetime | None = None,
        only: Set[str] = frozenset(),
    ) -> tuple[Pin, ...]:
        """Packages in `keep` stay wherever the specs allow. All, or `only` some, rise to `upgrade_to`."""
        if not specs:
            return ()
        keep = list(keep)
        solve = partial(self._records, specs, constraints=constraints)
        staying = [pin for pin in keep if only and canonicalize_name(pin.name) not in only]
        try:
            if upgrade_to and not (only and staying == keep):
                records = _upgraded(solve, keep, staying, upgrade_to)
            else:
                records = solve(keep)
        except Conflict as whole:
            raise self._narrowed(specs, constraints, whole.proof) from None
        self.needs_python |= {name for name, r in records.items() if any(map(NEEDS_PYTHON.match, r.depends))}
        return tuple(sorted(map(_pin, records.values())))

    def _narrowed(self, specs: Sequence[str], constraints: Sequence[str], proof: str) -> Conflict:
        def proof_against(sides: list[str]) -> str:
            try:
                self._records(
                    [s for s in specs if s in sides], [], constraints=[c for c in constraints if c in sides]
                )
            except Conflict as conflict:
                return conflict.proof
            return ""

        sides, _ = fewest([*constraints, *reversed(specs)], proof, proof_against)
        return Conflict(
            f"On conda-forge, {sentence(sides, self.origin)}",
            "Loosen or remove one side." if sides[1:] else "Check its name and version, or take it out.",
            proof=proof,
            packages=map(name_of, sides),
        )

    def _records(self, specs: Sequence[str], keep: list[Pin], **options: Any) -> Records:
        try:
            return {r.name.normalized: r for r in asyncio.run(self._solve(specs, keep, **options))}
        except InvalidMatchSpecError as error:
            raise BadInput(
                f"A conda package is misspelt: {error}", "Correct the stack's conda list."
            ) from None
        except SolverError as error:
            raise Conflict(
                "conda-forge has no solution.", proof=self.site.redact(str(error)).strip()
            ) from None
        except (GatewayError, FetchRepoDataError) as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: Exception) -> NotReady:
        return NotReady(
            f"conda-forge cannot be reached: {self.site.redact(str(error))}",
            "Check the network, or set a mirror with `imagebuilder setup --conda-mirror URL`.",
        )

    async def _solve(
        self, specs: Sequence[str], keep: list[Pin], **options: Any
    ) -> list[rattler.RepoDataRecord]:
        channels = [channel(self.site.conda_channel)]
        wanted = [f"{pin.name} =={pin.version}" for pin in keep]
        known = await self.gateway.query(channels, SUBDIRS, wanted, recursive=False) if keep else []
        kept = {pin.sha256 for pin in keep}
        return await rattler.solve(
            channels,
            [rattler.MatchSpec(spec) for spec in specs],  # unlike text, these take name=version=build
            gateway=self.gateway,
            platforms=SUBDIRS,
            locked_packages=[r for subdir in known for r in subdir if r.sha256 and r.sha256.hex() in kept],
            virtual_packages=self.machine,
            **options,
        )

    def python_distributions(self, pins: Iterable[Pin]) -> dict[str, str]:
        """The names and versions that pip will see. conda's own differ, so the packages are asked."""

        async def paths_in(pin: Pin) -> list[str]:
            folder = Cached.CONDA_CONTENTS.folder / pin.sha256
            if not (folder / "info/paths.json").exists():
                url = f"{self.site.conda_channel}/{pin.conda_path}"
                with scratch_folder(folder.parent) as draft:
                    await download_and_extract(self.client, url, draft, bytes.fromhex(pin.sha256))
                    write_atomically(folder / "info/paths.json", (draft / "info/paths.json").read_bytes())
            return [str(p.relative_path) for p in rattler.PathsJson.from_package_directory(folder).paths]

        async def all_paths() -> list[list[str]]:
            return await asyncio.gather(*(paths_in(pin) for pin in pins if pin.name in self.needs_python))

        try:
            contents = asyncio.run(all_paths())
        except OSError as error:
            raise self._unreachable(error) from None
        found = map(DISTRIBUTION.search, chain.from_iterable(contents))
        return {canonicalize_name(match[1]): match[2] for match in found if match}


def _upgraded(
    solve: Callable[..., Records], keep: list[Pin], staying: list[Pin], cutoff: datetime
) -> Records:
    current = solve(keep)

    def settled(allowed: Set[str], held: Set[str]) -> Records:
        return solve(
            staying,
            exclude_newer=cutoff,
            timestamp_policy="allow-missing",
            additional_packages=[current[name] for name in allowed - held],
            pinned_packages=[current[name] for name in held],
        )

    kept = {pin.sha256 for pin in keep}
    pinned = {name for name, record in current.items() if _pin(record).sha256 in kept}
    young = {name for name, r in current.items() if (r.indexed_timestamp or r.timestamp or cutoff) > cutoff}
    for name in young:  # rattler applies the cutoff even to the records that it is handed
        current[name].timestamp = current[name].indexed_timestamp = None
    return Upgrade(current, pinned, young, lambda r: (r.version, r.build_number), settled).result()


def _pin(record: rattler.RepoDataRecord) -> Pin:
    name, version = record.name.normalized, str(record.version)
    assert record.sha256, f"conda-forge gives no SHA-256 for {record.file_name}"
    build = record.file_name.removeprefix(f"{name}-{version}-")
    return Pin(name, version, build, record.sha256.hex(), f"conda-forge/{record.subdir}", record.size or 0)
