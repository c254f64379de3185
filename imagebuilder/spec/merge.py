"""Lays one stack file over the stack that it extends."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path, PurePosixPath

from imagebuilder.errors import BadInput
from imagebuilder.spec.cell import OpsRequest, Stack, StackCheck, StackFile, Wish
from imagebuilder.spec.dependencies.files import read_dependency_file, settle_torch_build
from imagebuilder.spec.dependencies.needs import Needs
from imagebuilder.spec.direct import parse_direct
from imagebuilder.spec.environment import extended_env
from imagebuilder.spec.fields import existing_path
from imagebuilder.spec.models import StackEntries
from imagebuilder.spec.packages import name_of, pip_name_of, pip_requirement
from imagebuilder.spec.python_packages import with_python_packages
from imagebuilder.spec.wording import located
from imagebuilder.spec.yamlfile import Document

type StackDocument = Document[StackEntries]


def extended(parent: Stack, document: StackDocument) -> Stack:
    own = document.content
    listed = _listed(parent, document)
    files = Needs(listed.compiled, own.recipes.keys() | parent.recipes.keys(), problems=listed.problems)
    for index, entry in enumerate(own.requirements):
        with files.at(document.where("requirements", index)):
            read_dependency_file(files, entry, document.path.parent)
    files.require_no_problems()
    settle_torch_build(files)
    # So a stack can take from pip what a file would take from conda.
    replaced = {*map(name_of, own.conda), *map(pip_name_of, listed.pip)}
    conda = [*(text for text in files.conda if pip_name_of(text) not in replaced), *own.conda]
    copied = list(_files(document))
    origins = files.origins | listed.origins | _origins(document, copied, len(parent.run))
    stack = replace(
        parent,
        name=document.path.stem,
        description=own.description or parent.description,
        base_image=own.base_image or parent.base_image,
        apt=_overlay(parent.apt, own.apt, name_of),
        conda=_overlay(parent.conda, conda, name_of),
        indexes=frozendict(parent.indexes) | files.indexes,
        wishes=_overlay(parent.wishes, [*(files.wishes | listed.wishes).values()], _wish_key),
        recipes=frozendict(parent.recipes) | own.recipes,
        deepspeed_ops=_ops(document, parent.deepspeed_ops),
        env=reduce(extended_env, [*files.variables, document], parent.env),
        files=_overlay(parent.files, copied, _file_key),
        run=(*parent.run, *own.run),
        checks=_overlay(parent.checks, list(_checks(document)), lambda check: check.name),
        user=own.user or parent.user,
        workdir=own.workdir or parent.workdir,
        labels=frozendict(parent.labels) | own.labels,
        notes=(*parent.notes, *(f"{where}: {text}." for text, where in (files.notes | listed.notes).items())),
        origins=frozendict(parent.origins) | origins,
    )
    return with_python_packages(stack, listed, files)


def _listed(parent: Stack, document: StackDocument) -> Needs:
    """The Python packages in the stack file itself."""
    own = document.content
    compiled = set(map(pip_name_of, parent.extensions))
    needs = Needs(compiled, pip_sources=dict(own.pip_sources))
    for index, text in enumerate(own.overrides):
        with needs.at(document.where("overrides", index)):
            needs.override(text)
    for key in ("pip", "extensions"):
        for index, text in enumerate(getattr(own, key)):
            with needs.at(document.where(key, index)):
                if direct := parse_direct(text, document.path.parent):
                    needs.add_direct(replace(direct, extension=key == "extensions"))
                else:
                    needs.add(needs.pip, needs.without_build(pip_requirement(text)))
                if key == "extensions" and (name := direct.name if direct else pip_name_of(needs.pip[-1])):
                    compiled.add(name)
    return needs


def _wish_key(wish: Wish) -> object:
    """Ranges of Python add up. A later file's CUDA replaces an earlier one's."""
    return wish if wish.key == "python" else "cuda"


def _origins(document: StackDocument, files: list[StackFile], earlier_steps: int) -> dict[str, str]:
    own, where = document.content, document.where
    listed = {"apt": own.apt, "conda": own.conda, "run": own.run}
    return (
        {text: where(key, index) for key, texts in listed.items() for index, text in enumerate(texts)}
        | {f"run {earlier_steps + index + 1}": where("run", index) for index in range(len(own.run))}
        | {f"files {file.destination}": where("files", index) for index, file in enumerate(files)}
        | {f"env {name}": where("env", name) for name in own.env}
    )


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
        with located(document.where("files", index, "source")):
            source = existing_path(document.path.parent, entry.source)
        destination = PurePosixPath(entry.destination)
        if source.is_file() and entry.destination.endswith(("/", "/.")):
            destination /= Path(entry.source).name
        yield StackFile(source, str(destination), tuple(entry.exclude), entry.readable)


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
