"""Tells imagebuilder's records in BuildKit's cache from everyone else's. Records carry no labels."""

import re

# Our scripts' paths, our cache mounts, and the links between our stages.
OWN_STEP = re.compile(
    r"-c (/run/site/|/opt/build/)?with-site |-c wheel-layer /wheel/|FORK=\S+ /opt/build/with-site "
    r"|/run/(compile/build_wheel|finish/protect-packages|link-cuda|restore-modules|check-requirements)"
    r"|^local source for reusable$|/run/files/copy\.sh"
    r"|^\[about \d/\d\] (COPY|ADD) about/|^\[(modules|built-\S+) .* --from=compile-"
    r"|^\[tools \d/\d\] COPY build/site/|^\[foundation +\d+/\d+\] WORKDIR /workspace$"
    r"|^\[(installer|compiler|built|foundation|image) .* COPY --link (--from=\S+ /out|rootfs/) /$"
)


def own_records(listing: str) -> set[str]:
    """`listing` is that of `buildx du --verbose`."""
    records = [dict(re.findall(r"(?m)^(\w+):\s+(.*)$", block)) for block in listing.split("\n\n")]
    own = {record["ID"] for record in records if OWN_STEP.search(record.get("Description", ""))}
    # Recompressing an image for `publish` lays undescribed records over ours, which would keep them all.
    # Those that someone else has built on stay anyway: BuildKit removes no record that has a child.
    parents = {
        record["ID"]: record.get("Parent")
        for record in records
        if "ID" in record and "Description" not in record
    }
    while above := {name for name, parent in parents.items() if parent in own} - own:
        own |= above
    return own
