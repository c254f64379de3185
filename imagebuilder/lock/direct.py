"""Locks a request that may have packages from no index, and fetches those again for a build."""

import threading
from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from datetime import datetime
from typing import Any

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.compat.extensions import COMPILE_WITH_TORCH, recipe_for, recipes
from imagebuilder.compat.prebuilt import BuiltFor, built_for
from imagebuilder.errors import Refused
from imagebuilder.lock.fingerprints import address_key
from imagebuilder.lock.lockfile import Lock, Pin, Project, Request
from imagebuilder.lock.request import request_for
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.source_cache import FOLDER, file_for_builds, pack
from imagebuilder.lock.store import why_stale
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.packages import pip_name_of
lazy from imagebuilder.lock.archives import OP_NAME
lazy from imagebuilder.lock.conda import CondaSolver
lazy from imagebuilder.lock.conflict import Conflict
lazy from imagebuilder.lock.gathering import Gathered, Gatherer, pins_by_address
lazy from imagebuilder.lock.resolve import resolve_lock
lazy from imagebuilder.lock.sourcing import STAND_IN, for_resolver, gathered_for, stand_in, target_of
lazy from imagebuilder.lock.wheels import resolver_for
lazy from imagebuilder.site.network import site_network

_one_at_a_time = threading.Lock()  # builds run side by side, and the site's variables are the process's


def resolve_with_direct(
    request: Request,
    site: Site,
    previous: Lock | None = None,
    upgrade_to: datetime | None = None,
    *,
    only: Set[str] = frozenset(),
    say: Callable[[str], None] = lambda _: None,
    step: Callable[[str], None] = lambda _: None,
    origins: Mapping[str, str] = frozendict(),
    **options: Any,
) -> Lock:
    """As `resolve_lock`. A branch, or the file at an address, moves only in an upgrade."""

    def stays(pin: Pin) -> bool:
        return not upgrade_to or bool(only and pin.name not in only)

    with site_network(site), sharing():
        kept = {key: pin for key, pin in pins_by_address(previous).items() if stays(pin)}
        found = gathered_for(request, site, kept, step)
        asked, start = for_resolver(request, found), previous
        if previous and not why_stale(previous, request):
            start = replace(previous, request=asked)
        origins = {
            **origins,
            **{stand_in(p, request, found): p.direct.origin or "the stack" for p in found.values()},
        }
        try:
            lock = resolve_lock(
                asked,
                site,
                start,
                upgrade_to,
                only=only,
                say=lambda note: say(STAND_IN.sub("", note)),
                step=step,
                origins=origins,
                **options,
            )
        except Conflict as conflict:
            raise _without_stand_ins(conflict) if found else conflict from None
        from_conda = (
            CondaSolver(site, request.cuda).python_distributions(lock.packages.python) if found else {}
        )
        projects = {}
        for name, package in sorted(found.items()):
            step(f"resolving what {name} is built with")
            earlier = previous.projects[name].build if previous and name in previous.projects else ()
            keep = (*filter(stays, earlier), *lock.packages.build, *lock.packages.wheels)
            projects[name] = _project(package, lock, site, keep, from_conda)
    lock = replace(
        lock,
        request=Request(**request.asked),
        packages=replace(lock.packages, direct=tuple(sorted(package.pin for package in found.values()))),
        projects=projects,
    )
    return _with_fork(lock, found["deepspeed"], say) if "deepspeed" in found else lock


def fetch_direct(cell: CheckedCell, lock: Lock, site: Site) -> None:
    """Puts the locked files into the cache, from which a context takes them."""
    missing = {
        pin.name: pin
        for pin in lock.packages.direct
        if pin.build != FOLDER and not file_for_builds(pin).exists()
    }
    if not missing:
        return
    gatherer = Gatherer(cell.stack, site, target_of(request_for(cell)), pins_by_address(lock))
    addresses = {address_key(direct): direct for direct in cell.stack.direct}
    with _one_at_a_time, site_network(site), sharing():
        if {lock.projects[name].address for name in missing} - addresses.keys():  # only metadata has that one
            addresses |= {address_key(each.direct): each.direct for each in gatherer.gather().values()}
        for name, pin in missing.items():
            if not (direct := addresses.get(lock.projects[name].address)):
                fix = f"Run `imagebuilder lock --upgrade-package {name}`."
                raise Refused(f"No package names the locked address of {name} any more.", fix)
            if tree := gatherer.fetch(replace(direct, name=name))[1]:
                pack(tree, pin)


def _project(
    package: Gathered, lock: Lock, site: Site, keep: tuple[Pin, ...], from_conda: Mapping[str, str]
) -> Project:
    direct, reading, request = package.direct, package.reading, lock.request
    if direct.is_wheel:
        return Project(
            address_key(direct), extension=direct.extension or built_for(direct.file_name) != BuiltFor()
        )
    extension = direct.extension or reading.compiles or direct.name in recipes()
    wanted = [*reading.build_requires, *recipe_for(direct.name, request.stack).build_requires]
    limits = [f"{name}=={version}" for name, version in from_conda.items()]
    if extension or reading.imports_torch or "torch" in map(pip_name_of, wanted):
        # It is built with the cell's torch and NumPy, whichever it asks for.
        wanted = [text for text in wanted if pip_name_of(text) not in ("torch", "numpy")] + [
            *COMPILE_WITH_TORCH
        ]
        own = {*map(pip_name_of, reading.build_requires), "setuptools"} - {"torch", "numpy"}
        limits += [f"{pin.name}=={pin.version}" for pin in lock.packages.wheels if pin.name not in own]
        if not request.wants("torch"):
            raise Refused(
                f"{direct.title} is built with torch, and the cell has none.", "Give the cell its `torch`."
            )
    keep = tuple({pin.name: pin for pin in reversed(keep)}.values())
    resolver = replace(resolver_for(request, site), keep=keep, addresses=())
    try:
        build = [
            each.pin
            for name, each in resolver.resolve(wanted, constraints=limits).items()
            if name not in from_conda
        ]
    except Conflict as conflict:
        message = f"{direct.title}: what it is built with cannot be installed:\n{conflict.proof}"
        raise Refused(message, "Correct its build requirements, or its recipe's.") from None
    if unbuilt := [pin.name for pin in build if not pin.is_wheel]:
        message = (
            f"{direct.title} is built with {unbuilt[0]}, which has no wheel for Python {request.python}."
        )
        raise Refused(message, "Add a release that has one to the `build_requires` of its recipe.")
    return Project(
        address_key(direct),
        reading.backend,
        reading.backend_path,
        direct.subdirectory,
        direct.editable,
        extension,
        tuple(sorted(build)),
    )


def _with_fork(lock: Lock, fork: Gathered, say: Callable[[str], None]) -> Lock:
    wanted = lock.request.wants("deepspeed")
    if fork.pin.is_wheel:
        say(
            "DeepSpeed is the stack's wheel, so no op is compiled. List those that it has in `deepspeed_ops`."
        )
    elif not wanted:
        say(f"No op of the DeepSpeed fork is prebuilt until the cell has `deepspeed: {fork.pin.version}`.")
    elif f"deepspeed=={fork.pin.version}" not in lock.request.pip:
        say(f"DeepSpeed is the stack's fork, {fork.pin.version}. The tag and rules go by the cell's.")
    builders = fork.tree / fork.direct.subdirectory / "op_builder" if fork.tree else None
    files = [*builders.glob("*.py"), *builders.glob("cpu/*.py")] if builders else []
    ops = {op for file in files for op in OP_NAME.findall(file.read_text(errors="replace"))}
    return replace(lock, deepspeed_ops=tuple(sorted(ops)))


def _without_stand_ins(conflict: Conflict) -> Conflict:
    return Conflict(
        STAND_IN.sub("", conflict.message),
        conflict.fix,
        proof=STAND_IN.sub("", conflict.proof),
        packages=conflict.packages,
        sides=[text for text in conflict.sides if not STAND_IN.search(text)],
        contested=conflict.contested,
        needs=conflict.needs,
    )
