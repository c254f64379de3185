"""From a request to a lock."""

from collections.abc import Callable, Iterable, Mapping, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial

import requests
from packaging.version import Version

from imagebuilder.errors import Failure, Refused
from imagebuilder.lock import uv
from imagebuilder.lock.conda import CondaSolver
from imagebuilder.lock.fitting import Fitting
from imagebuilder.lock.held import HeldBack
from imagebuilder.lock.lockfile import Lock, Packages, Pin, Request
from imagebuilder.lock.reasons import Reasons
from imagebuilder.lock.request import LOCKING
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.sides import narrowed
from imagebuilder.lock.store import why_stale
from imagebuilder.lock.upgrade import WheelUpgrader
from imagebuilder.lock.wheels import Found, Unsolved, WheelResolver, resolver_for
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.spec.packages import pip_name_of

# micromamba's statically linked builds have a bare number for a name; the others cannot start alone.
TOOLS = ('micromamba[version=">=2.5", build="^[0-9]+$"]', "uv>=0.9")
CONDA = ("conda", "python=3.12")


def resolve_lock(
    request: Request,
    site: Site,
    previous: Lock | None = None,
    upgrade_to: datetime | None = None,
    *,
    only: Set[str] = frozenset(),
    say: Callable[[str], None] = lambda _: None,
    step: Callable[[str], None] = lambda _: None,
    why: Mapping[str, str] = frozendict(),
    origins: Mapping[str, str] = frozendict(),
) -> Lock:
    """The pins of `previous` stay wherever the request allows. All, or `only` some, rise to `upgrade_to`.

    Says which named packages are held back, citing `why` and `origins`. `step` hears what is being done.
    """
    own = LOCKING[request.accelerator.name]
    keep = previous.packages if previous else Packages()
    pins = keep.wheels + keep.build
    staying = [pin for pin in pins if not upgrade_to or (only and pin.name not in only)]
    with site_network(site), sharing(), ThreadPoolExecutor(1) as beside:
        beside.submit(uv.builder, request.python)  # while conda-forge's index loads
        plain = resolver_for(request, site)
        keeper = resolver = replace(plain, keep=pins)
        if upgrade_to:
            resolver = WheelUpgrader.like(replace(plain, keep=staying), upgrade_to, pins)
        reasons = Reasons(request, dict(why), origins)
        held = HeldBack(reasons, plain, staying, upgrade_to)
        conda = CondaSolver(site, request.cuda, reasons.origin)
        solve = partial(conda.solve, upgrade_to=upgrade_to, only=only)

        def environment(for_compiled: WheelResolver, cutoff: datetime | None) -> tuple[Lock, list[str]]:
            step("solving the conda packages")
            numpy = [pin for pin in request.constraints if pip_name_of(pin) == "numpy"]
            python = own.environment(
                request, lambda specs: solve(specs, keep.python, numpy, upgrade_to=cutoff)
            )
            _require_no_second_torch(request, python)
            from_conda = conda.python_distributions(python)
            step("resolving the pip packages")
            try:
                lock, notes = _wheels(Fitting(held, for_compiled, resolver, from_conda))
            except Unsolved as whole:
                step("narrowing down a conflict")
                raise narrowed(whole, reasons.origin, reasons.because) from None
            return replace(lock, packages=replace(lock.packages, python=python)), notes

        cutlass = ["cutlass>=3.1"] if "evoformer_attn" in request.ops else []
        apart = {
            section: beside.submit(solve, specs, getattr(keep, section))
            for section, specs in (("tools", TOOLS), ("conda", CONDA), ("cutlass", cutlass))
        }
        lock, notes = environment(resolver, upgrade_to)
        if previous and not why_stale(previous, request) and _lowers_a_wheel(keep, lock.packages):
            # conda packages and extensions are chosen before the wheels, and a newer one has capped a wheel.
            lock, notes = environment(keeper, None)
        step("solving the toolkit")
        packages = replace(
            lock.packages,
            toolkit=own.toolkit(lock, partial(solve, keep=keep.toolkit)),
            **{section: solved.result() for section, solved in apart.items()},
        )
        commit = previous.fork_commit if previous and previous.request.fork_ref == request.fork_ref else ""
        if not commit or (upgrade_to and (not only or "deepspeed" in only)):
            commit = own.fork_commit(request, site) or commit
    for note in notes:
        say(note)
    return replace(lock, packages=packages, fork_commit=commit)


def _lowers_a_wheel(old: Packages, new: Packages) -> bool:
    was = {pin.name: Version(pin.version) for pin in old.wheels + old.build}
    return any(pin.name in was and Version(pin.version) < was[pin.name] for pin in new.wheels + new.build)


def _require_no_second_torch(request: Request, from_conda: Iterable[Pin]) -> None:
    if (torch := request.wants("torch")) and any(pin.name == "pytorch" for pin in from_conda):
        raise Refused(
            f"The conda packages ({', '.join(request.conda)}) bring pytorch, "
            f"which would replace the cell's {torch}.",
            "List packages that need torch under `pip`.",
        )


def _wheels(fitting: Fitting) -> tuple[Lock, list[str]]:
    held, from_conda, resolved = fitting.held, fitting.from_conda, fitting.best()
    found = {name: each for name, each in resolved.found.items() if name not in from_conda}
    archives = {name: archive for name, archive in resolved.archives.items() if name in found}
    build = fitting.for_building()
    return Lock(
        held.request,
        Packages(wheels=_pins(found, from_conda), build=_pins(build, from_conda)),
        backends={name: archive.backend for name, archive in sorted(archives.items())},
        deepspeed_ops=archives["deepspeed"].ops if "deepspeed" in archives else (),
        extensions=resolved.extensions,
    ), held.notes(resolved)


def _pins(found: dict[str, Found], from_conda: Mapping[str, str]) -> tuple[Pin, ...]:
    return tuple(sorted(each.pin for name, each in found.items() if name not in from_conda))


def unreachable_sources(site: Site) -> list[str]:
    problems = []
    with site_network(site):
        try:
            WheelResolver(site, "3.12", {}, impatient=True).resolve(["pip"], dependencies=False)
        except Failure as failure:
            problems.append(failure.message)
        try:
            with requests.get(
                f"{site.conda_channel}/noarch/repodata.json", stream=True, timeout=10
            ) as response:
                response.raise_for_status()
        except requests.exceptions.SSLError:
            problems.append("conda-forge's certificate is not signed by a known CA.")
        except requests.RequestException as error:
            problems.append(f"conda-forge did not answer ({type(error).__name__}).")
    return problems
