"""Runs the current checks in a container of an image, whichever checks that image was built with."""

import json
import tempfile
import time
import zipfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from subprocess import PIPE, STDOUT, Popen, TimeoutExpired
from typing import IO, Any

from imagebuilder.cluster.flags import find_devices
from imagebuilder.engine.client import Engine
from imagebuilder.engine.transfer import our_image
from imagebuilder.engine.values import Image
from imagebuilder.errors import BadInput, Refused, require_known_format
from imagebuilder.inimage.checks.catalog import LABELS_CHECK, Check, UnknownCheck, select
from imagebuilder.inimage.checks.devices import PLACE_PREFIX
from imagebuilder.inimage.checks.outcome import ending, key_lines
from imagebuilder.inimage.checks.result import CheckResult
from imagebuilder.inimage.manifest import FORMAT, LABEL_PREFIX, MANIFEST_PATH, Manifest
from imagebuilder.paths import PACKAGE
from imagebuilder.spec.accelerators import accelerator_of

PYTHON = "/opt/env/bin/python"
GRACE_SECONDS = 60  # of silence beyond the longest limit, before the runner itself counts as hung
CONTAINER_SECONDS = 24 * 3600  # so that the container goes even if this process and its guard are killed
# The package travels on stdin, since a bind mount would name a path on the engine's machine.
UNPACK_AND_RUN = """
import io, os, sys, tempfile, zipfile
folder = tempfile.mkdtemp()
zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read())).extractall(folder)
os.execv(sys.executable, [sys.executable, folder + "/imagebuilder/inimage/launch.py", *sys.argv[1:]])
"""


def run_checks(
    engine: Engine,
    image: str,
    *,
    only: Sequence[str] = (),
    require_gpu: bool = False,
    on_result: Callable[[CheckResult], None] = lambda _: None,
    on_place: Callable[[dict[str, Any]], None] = lambda _: None,
) -> list[CheckResult]:
    """One result for every check that applies, in a fixed order.

    `on_result` sees each as it comes, and `on_place` in which image and on which cards they run.
    """
    found = our_image(engine, image)
    # The image's own entrypoint is left out: in a derived image it may start a training run.
    flags = ["--rm", "--network=none", "--entrypoint=sleep", *find_devices(engine, found).flags]
    # Under a driver that is too old the container should still start, so that the GPU checks can say so.
    flags += [f"--env={entry}" for entry in accelerator_of(found.labels).trial_environment]
    results: dict[str, CheckResult] = {}

    def record(result: CheckResult) -> None:
        results[result.name] = result
        on_result(result)

    with engine.container(found.id, [str(CONTAINER_SECONDS)], flags) as container:
        manifest = _read_manifest(engine, container, image)
        try:
            checks = select(manifest, only, require_gpu, from_outside=True)
        except UnknownCheck as error:
            raise BadInput(str(error)) from None
        if not only or LABELS_CHECK in only:
            record(_compare_labels(found, manifest))
        # An image's own user cannot look into /root.
        as_root = [check for check in checks if found.user and check.name == "private-keys"]
        if as_user := [check for check in checks if check not in as_root]:
            _run(engine, [container], as_user, require_gpu, record, on_place)
        if as_root:
            _run(engine, ["--user=0", container], as_root, False, record, on_place)
    order = [LABELS_CHECK, *(check.name for check in checks)]
    return [results[name] for name in order if name in results]


def _read_manifest(engine: Engine, container: str, reference: str) -> Manifest:
    done = engine.attempt("exec", container, "cat", MANIFEST_PATH)
    try:
        if done.returncode:
            raise ValueError((done.stderr or done.stdout).strip())
        values = json.loads(done.stdout)
        require_known_format(f"The manifest of {reference}", values["format"], FORMAT)
        return Manifest(**values)
    except (ValueError, TypeError, KeyError) as error:
        raise Refused(
            f"{reference} is damaged: its {MANIFEST_PATH} cannot be read ({error}).", "Build it again."
        ) from None


def _compare_labels(image: Image, manifest: Manifest) -> CheckResult:
    expected = manifest.labels()
    problems = [
        f"label {label} is {image.labels.get(label, 'unset')}; the image has {expected.get(label, 'none')}"
        for label in (LABEL_PREFIX + field.name for field in fields(manifest))
        if image.labels.get(label, "") != expected.get(label, "")
    ]
    if problems:
        return CheckResult(LABELS_CHECK, "failed", "\n".join(problems))
    return CheckResult(LABELS_CHECK, "passed", f"{len(expected)} labels equal the manifest")


def _run(
    engine: Engine,
    target: Sequence[str],
    checks: Sequence[Check],
    require_gpu: bool,
    on_result: Callable[[CheckResult], None],
    on_place: Callable[[dict[str, Any]], None],
) -> None:
    """Every check gets a result: those that the runner never reported have failed.

    `target` is the container, after any options of `exec`.
    """
    command = [engine.program, "exec", "--interactive", *target, PYTHON, "-c", UNPACK_AND_RUN, "checks"]
    command += ["--stream", *(f"--only={check.name}" for check in checks), *(["--require=gpu"] * require_gpu)]
    patience = max(check.limit for check in checks) + GRACE_SECONDS
    waiting = [check.name for check in checks]
    other_output = []
    with tempfile.TemporaryFile() as package:
        _pack_inimage(package)
        runner = Popen(command, stdin=package, stdout=PIPE, stderr=STDOUT, errors="replace")
    assert runner.stdout
    with runner, ThreadPoolExecutor(1) as reader:
        deadline = time.monotonic() + patience
        try:
            while line := reader.submit(runner.stdout.readline).result(deadline - time.monotonic()):
                if (result := _parse(line)) and result.name in waiting:
                    deadline = time.monotonic() + patience
                    waiting.remove(result.name)
                    on_result(result)
                elif line.startswith(PLACE_PREFIX):
                    on_place(json.loads(line.removeprefix(PLACE_PREFIX)))
                else:
                    other_output.append(line)
            fate = ending(runner.wait(deadline - time.monotonic()))
        except TimeoutError, TimeoutExpired:
            fate = f"was silent for {patience:g} s"
        finally:
            runner.kill()
    if waiting:
        engine.require_answer()
    for name in waiting:
        detail = f"no result: the runner {fate}\n{key_lines(''.join(other_output))}"
        on_result(CheckResult(name, "failed", detail.strip()))


def _parse(line: str) -> CheckResult | None:
    try:
        return CheckResult(**json.loads(line))
    except ValueError, TypeError:
        return None


def _pack_inimage(packed: IO[bytes]) -> None:
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("imagebuilder/__init__.py", "")
        for path in (PACKAGE / "inimage").rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                archive.writestr(str(path.relative_to(PACKAGE.parent)), path.read_bytes())
    packed.seek(0)
