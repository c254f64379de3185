"""Says why a build failed, from the diagnostics that it ended with and never from a mere mention."""

import re
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from imagebuilder.engine.buildlog import BuildLog, Step, own_words
from imagebuilder.errors import FREE_SOME_DISK, Failure, NotReady, Refused

NOTHING = "(?!)"  # matches no text
KEPT = "finished steps are kept."
STACKS_OWN_STAGE = "image"
# How curl, wget, apt, git, uv, pip, conda and Python's libraries start the report of a transfer.
TRANSFER = (
    r"(curl: \(\d+\)|wget: |(Resolving|Connecting to) \S+ |[\d-]+ [\d:]+ (?=ERROR \d)|[EW]: Failed to fetch"
    r"|fatal: unable to access|error: |\s*(Caused by:|cause:|×|[├╰]─▶) "  # noqa: RUF001
    r"|Could not fetch URL|WARNING: Retrying \(Retry\(total=0"
    r"|[\w.]*(URL|SSL\w*|Connect\w*|Proxy|HTTP|MaxRetry|gai|(Connect|Read)Timeout)(Error)?: )"
)
# What they print after it, before they exit. Any other line shows that the step went on.
AFTERMATH = re.compile(
    r"$|\s|(hint|help|note): |\[notice\] |curl: \(|WARNING: Retrying"
    r"|More details here|curl failed to verify|establish a secure|how to fix it|To connect to \S+ insecurely"
    r"|[WN]: |(Reading|Building) (package|dependency|state)|Package \S+ is not available|This may mean"
    r"|is only available|However the following"
    r"|E: (Unable to (locate package|fetch some)|Package \S+ has no inst|Some index|Couldn't find|The repos)"
    r"|ERROR: (Could not find a version|No matching distribution)"
    r"|gzip: stdin|tar: (Child returned|Error is not rec|This does not look|Exiting with)"
    r"|sha256sum: |\S+: FAILED|error: a download is missing"
)
UNTRUSTED = (
    r"SSL certificate (problem|OpenSSL)|certificate verif(y|ication) failed|invalid peer certificate"
    r"|(cannot verify|The certificate of) \S+ (certificate|is not trusted|doesn't have a known)"
)
UNREACHED = (
    r"failure (resolving|in name resolution)|(could not|unable to) resolve (host|proxy)|dns error"
    r"|name or service not known|(connection|operation|read) timed out|network timeout|operation too slow"
    r"|connection (refused|reset)|network is unreachable|failed to (fetch:? \W?\w+://|connect to)"
    r"|\berror:? \(?5\d\d\b"
)
# As a program passes on the system's error: not in quotes, as it is in a line of source.
FULL = r"(: |\] |\| write error - )(no space left on device|disk quota exceeded)($|: |\)| \(|\.$)"


@dataclass(frozen=True)
class Cause:
    failure: type[Failure]
    fix: str
    from_engine: str = NOTHING
    at_the_end: str = NOTHING  # starts a line that only its aftermath follows
    anywhere: str = NOTHING  # nothing recovers from this, though a compiler's driver may print pages more


MIRRORS_FILE = Cause(
    Refused,
    "The index or mirror serves another file than the lock pins, so it was not installed. "
    f"Have the mirror fetch it afresh, and build again; {KEPT}",
    at_the_end=rf"{TRANSFER}.*Hash mismatch for |sha256sum: .* did NOT match",
)
CAUSES = [
    Cause(NotReady, FREE_SOME_DISK, from_engine=FULL, anywhere=FULL),
    Cause(
        NotReady,
        f"A process was killed, most likely for memory. Give the engine more, and build again; {KEPT}",
        from_engine=r"exit (code:|status) 137\b|cannot allocate memory",
        at_the_end=r"(\S+: line \d+: +\d+ )?Killed( {2,}.*)?$|\S+: .*(: |\] )Cannot allocate memory$"
        r"|\S+Error: .* died with <Signals.SIGKILL",
        anywhere=r"^\s*(\S+: fatal error: (Killed signal|\S+ terminated with signal 9 )"
        r"|nvcc error +: \S+ died due to signal 9\b)",
    ),
    MIRRORS_FILE,
    Cause(
        NotReady,
        "Name this site's CA with `imagebuilder setup --ca-bundle FILE`.",
        at_the_end=rf"{TRANSFER}.*({UNTRUSTED})",
    ),
    Cause(
        NotReady,
        "The engine or builder does not trust that registry. Give it the registry's CA; "
        f"`--ca-bundle` reaches only the build's steps. Then build again; {KEPT}",
        from_engine=r"x509: ",
    ),
    Cause(
        NotReady,
        f"Start the engine and build again; {KEPT}",
        from_engine=r"cannot connect to the docker daemon|failed to connect to the docker API"
        r"|error reading from server|code = Unavailable",
    ),
    Cause(
        NotReady,
        f"Run `imagebuilder setup` to look at the build's network and mirrors, and build again; {KEPT}",
        from_engine=rf"{UNREACHED}|i/o timeout|no such host|handshake timeout|status.*: 5\d\d\b",
        at_the_end=rf"[EW]: Failed to fetch |{TRANSFER}.*({UNREACHED})",
    ),
]


def build_failure(progress: BuildLog, log: Path, what_failed: str = "") -> Failure:
    """`what_failed` says it in the stack's terms."""
    step = progress.failure()
    evidence = "\n".join(f"  {line}" for line in step.excerpt or [step.error])
    place = f" in stage {step.stage}" if step.stage else ""
    if not what_failed:
        report = f"The build failed{place}:\n{evidence}"
    elif step.latest or step.status is None:
        report = f"{what_failed}\nIts output{place} ends:\n{evidence}"
    else:
        report = f"{what_failed}\nIt printed nothing."
    message = f"{report}\nThe full log is {log}"
    if cause := _cause_of(step):
        return cause.failure(message, cause.fix)
    return Refused(message, f"Correct the cause and build again; {KEPT}")


def _cause_of(step: Step) -> Cause | None:
    def is_report(line: str) -> bool:
        return bool(AFTERMATH.match(line)) or any(re.match(each.at_the_end, line, re.I) for each in CAUSES)

    ending = list(takewhile(is_report, reversed(step.latest)))
    for cause in CAUSES:
        if cause is MIRRORS_FILE and step.stage == STACKS_OWN_STAGE:
            continue  # no lock pins what `run:` downloads
        if (
            re.search(cause.from_engine, own_words(step.error), re.I)
            or any(re.match(cause.at_the_end, line, re.I) for line in ending)
            or any(re.search(cause.anywhere, line, re.I) for line in (*step.first_errors, *step.latest))
        ):
            return cause
    return None
