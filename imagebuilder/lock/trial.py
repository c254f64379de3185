"""Whether a cell's wheels resolve, for those who look for a cell. Nothing is said or written."""

from collections.abc import Sequence
from dataclasses import replace

from imagebuilder.compat.checked import CheckedCell
from imagebuilder.errors import Refused
from imagebuilder.lock.fitting import Fitting
from imagebuilder.lock.held import HeldBack
from imagebuilder.lock.lockfile import Pin, Request
from imagebuilder.lock.reasons import Reasons
from imagebuilder.lock.request import request_for
from imagebuilder.lock.shared import sharing
from imagebuilder.lock.sourcing import for_trial
from imagebuilder.lock.store import nearest_built_in
from imagebuilder.lock.wheels import resolver_for
from imagebuilder.site.mirrors import Site
from imagebuilder.site.network import site_network
from imagebuilder.spec.cell import Stack
from imagebuilder.spec.packages import pip_name_of
from imagebuilder.spec.sources import TORCH_FAMILY


def trial(cell: CheckedCell, site: Site) -> dict[str, str]:
    """Each package's version. Raises `Refused` where locking would refuse the wheels."""
    start = nearest_built_in(cell)
    return _versions(request_for(cell), cell.stack, site, start.packages.wheels if start else ())


def left_free(
    cell: CheckedCell, site: Site, pythons: Sequence[str] = (), constraints: Sequence[str] = ()
) -> dict[str, str]:
    """The same without the cell's torch, DeepSpeed and pins. `python` is the first of `pythons` that fits."""
    stack, fixed = cell.stack, request_for(cell)
    own = [name for name in ("deepspeed", "torch") if getattr(cell.versions, name)]
    stacks = [text for text in fixed.pip if text in stack.pip or pip_name_of(text) not in own]
    # uv settles packages in the order given. The newest torch, settled first, would send the others back.
    pip = sorted([*stacks, *own], key=lambda text: pip_name_of(text) in TORCH_FAMILY)
    free = replace(
        fixed,
        cuda="",
        pip=tuple(pip),
        constraints=(*stack.constraints, *constraints),
        overrides=stack.overrides,
        sources={name: alias for name, alias in fixed.sources.items() if alias != cell.derived.torch_source},
    )
    refusals = []
    for python in pythons or [fixed.python]:
        try:
            return _versions(replace(free, python=python), stack, site, ()) | {"python": python}
        except Refused as refusal:
            refusals.append(refusal)
    raise refusals[0]


def _versions(request: Request, stack: Stack, site: Site, kept: Sequence[Pin]) -> dict[str, str]:
    site = site.with_indexes(stack.indexes)
    with site_network(site), sharing():
        request, direct = for_trial(request, site)
        plain = resolver_for(request, site)
        keeper = replace(plain, keep=kept)
        fitting = Fitting(HeldBack(Reasons(request, origins=stack.origins), plain, kept), keeper, keeper)
        resolved = fitting.workable()
        fitting.for_building()
    return {name: each.pin.version for name, each in resolved.found.items()} | direct
