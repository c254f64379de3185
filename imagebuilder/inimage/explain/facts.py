"""What the scanned logs show: which rules and facts hold, and on which lines."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from imagebuilder.inimage.explain.prefixes import Time, after_prefixes
from imagebuilder.inimage.explain.rules import Rule, load_rules
from imagebuilder.inimage.explain.scan import Hit, Scan

NCCL_PREFIX = re.compile(rb"([\w.-]+):\d+:\d+ \[\d+\] $")
UNEVEN_COLLECTIVES = ("SEND", "RECV", "COALESCED", "ALLTOALL")


@dataclass
class Support:
    """The lines that make something hold, and values for its message. No lines: it does not hold."""

    hits: list[Hit] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.hits)


class Facts:
    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._place = {name: index for index, name in enumerate(scan.files)}
        self._known: dict[str, Support] = {}
        self._progress: dict[str, list[int]] = defaultdict(list)
        for file, line in sorted({(hit.file, hit.line) for hit in self["progress"].hits}):
            self._progress[file].append(line)
        self.several_files = len(scan.files) > 1

    def __getitem__(self, name: str) -> Support:
        if name not in self._known:
            self._known[name] = (
                COMPUTED[name](self) if name in COMPUTED else self._support_for(load_rules()[name])
            )
        return self._known[name]

    def progress_after(self, hit: Hit) -> int:
        """How many later lines show training going on. Only the last few of a file are known."""
        lines = self._progress[hit.file]
        return len(lines) - bisect_right(lines, hit.line)

    def in_order(self, hits: Iterable[Hit]) -> list[Hit]:
        """By time stamp where every line has one, and otherwise as they were read."""
        as_read = sorted(hits, key=lambda hit: (self._place[hit.file], hit.offset))
        return (
            sorted(as_read, key=lambda hit: hit.time or Time(0)) if all(h.time for h in as_read) else as_read
        )

    def _support_for(self, rule: Rule) -> Support:
        alternatives = [self[name] for name in rule.any]
        hits = [hit for pattern in rule.match for hit in self._scan.hits.get(pattern, ())]
        if rule.starts_line:
            hits = [hit for hit in hits if after_prefixes(hit.text[: hit.column]) == hit.column]
        hits += [hit for support in alternatives for hit in support.hits]
        if rule.last_activity:
            hits = [hit for hit in hits if not self.progress_after(hit)]
        if not hits or any(self[name] for name in rule.unless) or not all(self[name] for name in rule.needs):
            return Support()
        hits = self.in_order(hits)
        values: dict[str, str] = {}
        for support in (*alternatives, *(self[name] for name in rule.needs)):
            values |= support.values
        return Support(hits, values | hits[0].values())


def _host(hit: Hit) -> bytes:
    prefix = NCCL_PREFIX.search(hit.text.partition(b"NCCL INFO")[0])
    return prefix[1] if prefix else b""


def _several_hosts(facts: Facts) -> Support:
    by_host = {_host(hit): hit for hit in reversed(facts["nccl-bootstrap"].hits)}
    # When ranks write at once, the end of one line runs into the host name of the next.
    hosts = [host for host in by_host if host and not any(host[n:] in by_host for n in range(1, len(host)))]
    return Support(facts.in_order(by_host[host] for host in hosts)[:2]) if len(hosts) > 1 else Support()


def _extra_hcas(facts: Facts) -> Support:
    """NCCL_IB_HCA names one device in full, and thereby selects others whose names start with it."""
    settings = {_host(hit): hit for hit in facts["hca-setting"].hits}
    for listing in facts["hca-listing"].hits:
        setting = settings.get(_host(listing))
        value = setting.values().get("hcas", "") if setting else ""
        if not setting or value.startswith(("=", "^")):
            continue
        named = {entry.partition(":")[0] for entry in value.split(",")}
        used = dict.fromkeys(re.findall(r"\[\d+\]([\w.-]+):\d+/", listing.text.decode(errors="replace")))
        whole = tuple(name for name in named if name in used or re.search(r"_\d+$", name))
        if extra := [device for device in used if device not in named and device.startswith(whole)]:
            return Support([setting, listing], {"hcas": value, "extra": ", ".join(extra)})
    return Support()


def _different_collectives(facts: Facts) -> Support:
    """Two ranks timed out at the same sequence number, in operations that cannot pair."""
    first: dict[str, tuple[Hit, str]] = {}
    for hit in facts["timed-out-collective"].hits:
        work = hit.values()
        if not work or work["op"].startswith(UNEVEN_COLLECTIVES):
            continue
        operation = work["op"] + (f" of {work['size']} elements" if "size" in work else "")
        earlier, other = first.setdefault(work["sequence"], (hit, operation))
        if other != operation:
            return Support([earlier, hit], {"operations": f"{other} against {operation}"})
    return Support()


# Facts that compare lines with each other, which a pattern cannot.
COMPUTED: dict[str, Callable[[Facts], Support]] = {
    "several-hosts": _several_hosts,
    "extra-hcas": _extra_hcas,
    "different-collectives": _different_collectives,
}
