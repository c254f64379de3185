"""The scenarios. Each takes a Trial, and returns its figures: seconds, bytes, counts or digests."""

import json
import secrets
import shutil
from pathlib import Path

from benchmarks.builds.clock import timed
from benchmarks.builds.exports import sif, sqsh
from benchmarks.builds.subject import APT_PACKAGE, SMALL_PACKAGE, STEP
from benchmarks.builds.ways import Trial, build_context

ROUNDS = 5  # of what takes seconds
GPU_CODE = Path(__file__).with_name("gpu_code.py").read_text()
PLAIN_STEPS = {
    "step": STEP,
    "package": "uv pip install --python /opt/env/bin/python --no-deps --no-build-isolation /opt/app",
}


def stages(trial):
    return _stage_digests(trial, *trial.warm())


def gpu_code(trial):
    return json.loads(_python(trial, trial.warm()[-1], GPU_CODE, "/opt/env/lib"))


def layers(trial):
    return [trial.push(image, f"first{number}") for number, image in enumerate(trial.warm())]


def tests(trial):
    trial.warm()
    flags = trial.way.flags(trial.subjects.first)
    with timed(trial.bed.folder) as figures:
        output = trial.bed.imagebuilder(trial.log, "build", *flags, "--json")
    (image,) = json.loads(output[output.index('{\n  "images"') :])["images"]
    return figures | {"checks": {check["name"]: check["status"] for check in image["checks"]}}


def unchanged(trial):
    trial.warm()
    rounds = [trial.build(trial.subjects.first) for _ in range(ROUNDS)]
    assert not any(each["ran"] for each in rounds)
    return _median(rounds)


def wheel(trial):
    return _change(trial, trial.subjects.varied(older=1))


def wheel_under_step(trial):
    """To another release than in `wheel`, whose layer the engine may have."""
    trial.warm()
    trial.build(trial.subjects.varied(own_code="step"))
    subject = trial.subjects.varied(older=2, own_code="step")
    figures = trial.build(subject)
    installed = _python(trial, *figures["images"], f"import {SMALL_PACKAGE} as p; print(p.__version__)")
    assert (SMALL_PACKAGE, installed) in {(pin.name, pin.version) for pin in subject.lock.packages.wheels}
    return figures


def apt(trial):
    figures = _change(trial, trial.subjects.varied(apt=True))
    _python(trial, *figures["images"], f"import shutil; assert shutil.which({APT_PACKAGE!r})")
    return figures


def edit(trial, own_code):
    """Takes turns with a plain Dockerfile on our image. The first round fills the caches."""
    (image,) = trial.warm()
    trial.engine.output("tag", image, below := "127.0.0.1:1/below:latest")
    subject, context = trial.subjects.varied(own_code=own_code), trial.bed.folder / "context"
    shutil.rmtree(context, ignore_errors=True)
    context.mkdir()
    (context / "Dockerfile").write_text(f"FROM {below}\nCOPY app /opt/app\nRUN {PLAIN_STEPS[own_code]}\n")
    ours, plain = [], []
    for _ in range(ROUNDS + 1):
        trial.subjects.edit_app(word := secrets.token_hex())
        shutil.copytree(trial.subjects.app, context / "app", dirs_exist_ok=True)
        ours.append(trial.build(subject))
        plain.append(build_context(trial.bed, f"{trial.log} plain", context))
    path = ["/opt/app"] if own_code == "step" else []
    for figures in (ours[-1], plain[-1]):
        show = f"import sys; sys.path += {path}; import app; print(app.WORD)"
        assert _python(trial, *figures["images"], show) == word
    return _median(ours[1:]) | {"plain": _median(plain[1:])}


def new_base(trial):
    """Only the engine's copy of the base changes."""
    trial.warm()
    base = f"{trial.bed.address}/{trial.way.base}"
    update = f"FROM {base}\nRUN date >/etc/updated\n"
    trial.engine.output("build", "-q", "--network=none", "--tag", base, "-", stdin=update)
    figures = trial.build(trial.subjects.first)
    _python(trial, *figures["images"], "open('/etc/updated')")
    figures["stages"] = _stage_digests(trial, *figures["images"])
    trial.bed.pull(trial.engine, trial.way.base)
    return figures


def fresh(trial):
    """With last night's cache in a registry, and one wheel changed since. The base has to be pulled too."""
    trial.warm()
    trial.build(trial.subjects.first, cache_to=trial.place("cache"))
    subject = trial.subjects.varied(older=1)
    trial.new_machine(with_base=False)
    return trial.build(subject, cache_from=[trial.place("cache")])


def pull(trial):
    """After `layers`, which has pushed the image."""
    code = "import torch, deepspeed" if trial.subjects.first.cell.versions.deepspeed else "import numpy"
    trial.new_machine(with_base=False)
    with timed(trial.bed.folder) as figures:
        run = ["docker", "run", "--rm", "--network=none", trial.place("first0")]
        trial.bed.run(trial.log, *run, "python", "-c", code)
    return figures


def worker(trial, shard):
    """On a new machine, with a place of its own: at the same time, it could not use another's work."""
    flags = [*trial.way.flags(trial.subjects.first), f"--shard={shard}", "--json"]
    place = trial.place(f"worker-{secrets.token_hex(4)}")
    trial.new_machine()
    with timed(trial.bed.folder) as figures:
        output = trial.bed.imagebuilder(trial.log, "compile", *flags, f"--cache-to={place}")
    counts = json.loads(output[output.rindex("{") :])
    assert not counts["reused"], counts
    return figures | {"objects": counts["compiled"], "place": place.rpartition("/")[2]}


def link(trial, *workers):
    """On a new machine too."""
    first = trial.subjects.first
    trial.new_machine()
    return trial.build(first, cache_from=[trial.place(each["place"]) for each in workers])


def _change(trial, subject):
    before = trial.push(*trial.warm(), "before")
    figures = trial.build(subject)
    after = trial.push(*figures["images"], "after")
    return figures | {"to pull": sum(size for digest, size in after.items() if digest not in before)}


def _median(rounds):
    return sorted(rounds, key=lambda each: each["seconds"])[len(rounds) // 2]


def _python(trial, image, code, *arguments):
    flags = ["--rm", "--network=none", "--entrypoint=/opt/env/bin/python"]
    return trial.engine.output("run", *flags, image, "-c", code, *arguments)


def _stage_digests(trial, name):
    """Stage -> the digest of its layer's uncompressed content. Only imagebuilder names its layers."""
    (image,) = json.loads(trial.engine.output("image", "inspect", name))
    names = (image["Config"]["Labels"] or {}).get("imagebuilder.layers", "").split(",")
    return dict(zip(names, image["RootFS"]["Layers"][-len(names) :], strict=True))


# In the order in which they run: those that replace the engine come last.
SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        *(Trial.cold, stages, gpu_code, tests, unchanged, layers, sqsh, sif, wheel, wheel_under_step, apt),
        *(edit, new_base, fresh, pull, worker, link),
    )
}
