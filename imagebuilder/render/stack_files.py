"""A stack's own files and shell steps. They travel as files, so that none of their text is Dockerfile."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from imagebuilder.spec.cell import Stack, StackFile
from imagebuilder.spec.folder import AS_CREDENTIALS, Contents, Entry, entry_for, folder_contents
from imagebuilder.spec.wording import shown

_MOST_NAMED = 10
_COPY = "cp -R --remove-destination"  # an overwritten file would keep its mode


def step_files(stack: Stack) -> dict[str, str]:
    return {f"stack/step-{number}.sh": step + "\n" for number, step in enumerate(stack.run, 1)}


def copied_files(stack: Stack) -> dict[str, str | Entry]:
    """`COPY` would expand variables in a destination and reset the modes of folders such as /root.

    The script has one line for each entry, by which a failure is traced to it.
    """
    files: dict[str, str | Entry] = {}
    script = []
    for number, file in enumerate(stack.files, 1):
        name, destination = f"stack/files/{number}", shlex.quote(file.destination)
        files |= {f"{name}/{path}".rstrip("/"): entry for path, entry in _contents(file).entries.items()}
        if file.source.is_dir():
            files[name] = Entry("folder", str(file.source))
            script.append(f"mkdir -p {destination}; {_COPY} /run/files/{number}/. {destination}/")
        else:
            parent = shlex.quote(str(PurePosixPath(file.destination).parent))
            script.append(f"mkdir -p {parent}; {_COPY} -T /run/files/{number} {destination}")
    return files | {"stack/files/copy.sh": "\n".join(script) + "\n"} if script else {}


def notes_on_files(files: Sequence[StackFile]) -> Iterator[str]:
    """Where the image will differ from the folders that the stack names."""
    named = {file.source for file in files}
    for file in files:
        contents, by_reason = _contents(file), defaultdict(list)
        for name, reason in contents.left_out.items():
            if file.source / name not in named:
                by_reason[reason].append(name)
        for reason, names in by_reason.items():
            yield f"Left out of {file.destination} {reason}: {_listed(names)}"
            if reason == AS_CREDENTIALS:
                yield "  To copy one all the same, give it its own entry under `files`."
        if private := [name or shown(file.source) for name, e in contents.entries.items() if e.is_private]:
            yield f"Private here, so only root can read them in {file.destination}: {_listed(private)}"
            yield "  Jobs seldom run as root. To open them to all, add `readable: true` to the entry."


def _contents(file: StackFile) -> Contents:
    source = file.source.resolve()
    if source.is_dir():
        contents = folder_contents(source, file.exclude)
    else:
        contents = Contents({"": entry_for(str(source), source.stat().st_mode)})
    if file.readable:
        for name, entry in contents.entries.items():
            contents.entries[name] = replace(entry, mode=0o755 if entry.mode & 0o100 else 0o644)
    return contents


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(name if name.isprintable() else ascii(name) for name in names[:_MOST_NAMED]) + more
