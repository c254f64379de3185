"""Tells imagebuilder's records in BuildKit's cache from everyone else's. Records carry no labels."""

import re

# Our scripts' paths, our cache mounts, and the links between our stages.
OWN_STEP = re.compile(
    r"-c (/run/site/|/opt/build/)?with-site |-c wheel-layer /wheel/|FORK=\S+ /opt/build/with-site "
    r"|/run/(compile/build_wheel|finish/protect-packages|link-cuda|restore-modules|check-requirements)"
    r"|/run/files/copy\.sh|^\[about \d/\d\] (COPY|ADD) about/|^\[(modules|built-\S+) .* --from=compile-"
    r"|^\[tools \d/\d\] COPY build/site/|^\[foundation +\d+/\d+\] WORKDIR /workspace$"
    r"|^\[(installer|compiler|built|foundation|image) .* COPY --link (--from=\S+ /out|rootfs/) /$"
)


def own_records(listing: str) -> set[str]:
    """`listing` is that of `buildx du --verbose`."""
    records = [dict(re.findall(r"(?m)^(\w+):\s+(.*)$", block)) for block in listing.split("\n\n")]
    return {record["ID"] for record in records if OWN_STEP.search(record.get("Description", ""))}
