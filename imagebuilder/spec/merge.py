"""Lays one stack file over the stack that it extends."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from imagebuilder.errors import BadInput
from imagebuilder.spec.cell import OpsRequest, Stack, StackCheck, StackFile
from imagebuilder.spec.environment import extended_env
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.packages import name_of, pip_name_of
from imagebuilder.spec.requirements import read_requirements
from imagebuilder.spec.wording import located
from imagebuilder.spec.yamlfile import Document

type StackDocument = Document[StackEntries]


def extended(parent: Stack, document: StackDocument) -> Stack:
    own = document.content
    # pip and extensions are merged as one list, so that a later pin keeps an extension compiled.
    compiled = {pip_name_of(text) for text in (*parent.extensions, *own.extensions)}
    files = [_path(document, name, "requirements", index) for index, name in enumerate(own.requirements)]
    from_files = read_requirements(files)
    asked = [*own.pip, *from_files, *own.extensions]
    python = _overlay((*parent.pip, *parent.extensions), asked, pip_name_of)
    return Stack(
        name=document.path.stem,
        description=own.description or parent.description,
        base_image=own.base_image or parent.base_image,
        apt=_overlay(parent.apt, own.apt, name_of),
        conda=_overlay(parent.conda, own.conda, name_of),
        pip=tuple(text for text in python if pip_name_of(text) not in compiled),
        pip_sources=frozendict(parent.pip_sources) | own.pip_sources,
        extensions=tuple(text for text in python if pip_name_of(text) in compiled),
        overrides=_overlay(parent.overrides, own.overrides, pip_name_of),
        recipes=frozendict(parent.recipes) | own.recipes,
        deepspeed_ops=_ops(document, parent.deepspeed_ops),
        env=extended_env(parent.env, document),
        files=_overlay(parent.files, list(_files(document)), _file_key),
        run=(*parent.run, *own.run),
        checks=_overlay(parent.checks, list(_checks(document)), lambda check: check.name),
        user=own.user or parent.user,
        workdir=own.workdir or parent.workdir,
        labels=frozendict(parent.labels) | own.labels,
        origins=frozendict(parent.origins) | from_files | _origins(document),
    )


def _origins(document: StackDocument) -> dict[str, str]:
    return {
        text: document.where(key, index)
        for key in ("apt", "conda", "pip", "extensions", "overrides", "run")
        for index, text in enumerate(getattr(document.content, key))
    }


def _overlay[Item](
    inherited: Iterable[Item], own: list[Item], key: Callable[[Item], object]
) -> tuple[Item, ...]:
    replaced = set(map(key, own))
    return tuple(dict.fromkeys([*(item for item in inherited if key(item) not in replaced), *own]))


def _file_key(file: StackFile) -> object:
    """Folders copied to one place add up; a file replaces the one before it."""
    return file if file.source.is_dir() else file.destination


def _files(document: StackDocument) -> Iterator[StackFile]:
    for index, entry in enumerate(document.content.files):
        source = _path(document, entry.source, "files", index, "source")
        destination = PurePosixPath(entry.destination)
        if source.is_file() and entry.destination.endswith(("/", "/.")):
            destination /= Path(entry.source).name
        yield StackFile(source, str(destination), tuple(entry.exclude), entry.readable)


def _path(document: StackDocument, text: str, *keys: str | int) -> Path:
    with located(document.where(*keys)):
        return existing_path(document.path.parent, text)


def _checks(document: StackDocument) -> Iterator[StackCheck]:
    names = set()
    for index, entry in enumerate(document.content.checks):
        if entry.name in names:
            where = document.where("checks", index, "name")
            raise BadInput(f"{where}: a second check named {entry.name}", "Rename one of them.")
        names.add(entry.name)
        yield StackCheck(entry.name, entry.run, entry.timeout)


def _ops(document: StackDocument, inherited: OpsRequest) -> OpsRequest:
    ops = document.content.deepspeed_ops
    if ops is None:
        return inherited
    if ops in (["default"], ["all"]):
        return "all" if "all" in ops else "default"
    if {"default", "all", "none"} & set(ops):
        fix = "Write default or all alone, a list of ops, or [] for none."
        raise BadInput(f"{document.where('deepspeed_ops')}: not a list of ops", fix)
    return tuple(dict.fromkeys(ops))
