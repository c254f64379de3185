"""`build --debug`: a shell in the state that a build had reached just before the step that failed."""

import re
import subprocess
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from imagebuilder.engine.building import build_image, secret_files
from imagebuilder.engine.client import Engine
from imagebuilder.engine.values import Build
from imagebuilder.pipeline.prepare import PreparedCell
from imagebuilder.render.dockerfile import dockerfile
from imagebuilder.render.plan import BuildPlan, Copy, Run, Stage

AGAIN = "/run/again"
CONTAINER_SECONDS = 24 * 3600  # so that it goes even if this process and its guard are killed
WRITE = 'umask 077; cat >"$0"; chmod u+x "$0"'


def open_shell(prepared: PreparedCell, build: Build, stage: str, run: Run) -> None:
    engine, say = prepared.engine, prepared.progress.say
    say("Preparing a shell just before that step")
    plan = plan_before(prepared.rendered.plan, stage, run)
    (build.context / "Dockerfile").write_text(dockerfile(plan), encoding="utf-8")
    build = replace(build, plan=build.plan and plan, cache_to=())
    network = build.network if run.secrets else "none"
    flags = [
        *("--rm", "--entrypoint=/bin/sleep", "--env=NVIDIA_VISIBLE_DEVICES=void"),
        *("--tmpfs=/run/secrets", *(f"--volume={mount.target}" for mount in run.mounts if mount.cache)),
        *([f"--network={network}"] if network != "default" else []),
    ]
    with engine.temporary_tag("debug") as image:
        build_image(engine, build, image, prepared.site.settings.compression, lambda _: None)
        with engine.container(image, [str(CONTAINER_SECONDS)], flags) as container:
            _supply(engine, container, build, run)
            say(_instructions(run))
            # It gives the shell the site's mirrors, proxies and logins, as it gave them to the step.
            with_site = re.findall(r"\S*with-site", run.lines[0])[:1]
            shell = [engine.program, "exec", "--interactive", "--tty", container, *with_site, "/bin/bash"]
            subprocess.run(shell, stdout=2)  # stdout is for the result


def plan_before(plan: BuildPlan, stage: str, run: Run) -> BuildPlan:
    """Its image is that stage up to the step, with copies of what the step mounts."""
    failed = plan.stages[stage]
    earlier = {each.name: each for each in takewhile(lambda each: each is not failed, plan.stages.values())}
    done = failed.instructions[: failed.instructions.index(run)]
    copies = (Copy((each.source or "/",), each.target, each.stage) for each in run.mounts if not each.cache)
    image = Stage(plan.image.name, failed.parent, f"Stage {stage}, up to a step", (*done, *copies))
    return replace(plan, stages=earlier).with_stages(image)


def _supply(engine: Engine, container: str, build: Build, run: Run) -> None:
    """Through stdin into memory, so that no image, command line or disk holds a secret."""
    secrets = {name: Path(file).read_text(errors="replace") for name, file in secret_files(build).items()}
    secrets["site"] = build.site_secret
    files = {f"/run/secrets/{name}": secrets[name] for name in run.secrets if name in secrets}
    files[AGAIN] = "#!/bin/sh\n" + " \\\n  ".join(run.lines) + "\n"
    for path, text in files.items():
        engine.output("exec", "--interactive", container, "/bin/sh", "-c", WRITE, path, stdin=text)


def _instructions(run: Run) -> str:
    has_script = any(mount.target == "/run/step" for mount in run.mounts)
    network = "its network and secrets" if run.secrets else "like the step, no network"
    return (
        f"This shell has the step's files and variables, and {network}.\n"
        f"  {AGAIN}  runs the step{', whose script is /run/step' * has_script}\n"
        f"  {'exit':<{len(AGAIN)}}  ends the shell; what you changed in it is not kept"
    )
