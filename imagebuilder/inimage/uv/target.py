"""Where uv installs: /opt/env, or ~/.local for a user who cannot write there."""

import fcntl
import os
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

from imagebuilder.inimage.packages import canonical

ENVIRONMENT = "/opt/env"
PYTHON = "/opt/env/bin/python"
STAND_IN = "IN_THE_IMAGE"  # marks a record whose package is not the user's


@contextmanager
def writable_environment(*, sees_the_image: bool) -> Iterator[dict[str, str]]:
    """Yields the variables that tell uv."""
    if os.access(sysconfig.get_path("purelib"), os.W_OK) or os.environ.get("PYTHONNOUSERSITE"):
        yield _variables(Path(ENVIRONMENT))
        return
    python = "python{}.{}".format(*sys.version_info)
    folder = Path(site.getuserbase(), "share/imagebuilder", python)
    packages, scripts = folder / "lib" / python / "site-packages", Path(site.getuserbase(), "bin")
    for needed in (packages, folder / "bin", scripts, Path(site.getusersitepackages())):
        needed.mkdir(parents=True, exist_ok=True)
    with folder.with_name("lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _make_environment(folder, packages)
        _remove_stand_ins(packages)  # of a command that was killed
        try:
            if sees_the_image:
                _add_stand_ins(packages)
            yield _variables(folder)
        finally:
            _remove_stand_ins(packages)
            _link_scripts(folder / "bin", scripts)


def _variables(folder: Path) -> dict[str, str]:
    # The cache is seldom on the environment's file system, of which uv would warn each time.
    link_mode = os.environ.get("UV_LINK_MODE", "copy")
    return {
        "UV_PYTHON": f"{folder}/bin/python",
        "UV_PROJECT_ENVIRONMENT": str(folder),
        "UV_LINK_MODE": link_mode,
    }


def _make_environment(folder: Path, packages: Path) -> None:
    """uv has no --user, so it gets a virtual environment whose packages the image's Python is shown."""
    version = "{}.{}.{}".format(*sys.version_info)
    settings = (
        f"home = {Path(PYTHON).resolve().parent}\ninclude-system-site-packages = true\nversion = {version}\n"
    )
    (folder / "pyvenv.cfg").write_text(settings, encoding="utf-8")
    with suppress(FileExistsError):
        (folder / "bin/python").symlink_to(PYTHON)
    shown = Path(site.getusersitepackages(), "installed-by-uv.pth")
    shown.write_text(f"import site; site.addsitedir({str(packages)!a})\n", encoding="ascii")


def _link_scripts(own: Path, on_path: Path) -> None:
    for link in on_path.iterdir():
        if link.is_symlink() and link.readlink().parent == own and not link.exists():
            link.unlink()
    for script in own.iterdir():
        if script.name != "python":
            with suppress(FileExistsError):
                (on_path / script.name).symlink_to(script)


def _add_stand_ins(packages: Path) -> None:
    """uv looks at one folder only, and would download torch again for a package that needs it."""
    own = {canonical(path.name.partition("-")[0]) for path in packages.glob("*.dist-info")}
    for package in metadata.distributions(path=[site.getusersitepackages(), *sys.path]):
        text = package.read_text("METADATA") or package.read_text("PKG-INFO")
        if text and (name := canonical(package.metadata["Name"])) not in own:
            own.add(name)
            record = packages / f"{name.replace('-', '_')}-{package.version}.dist-info"
            record.mkdir()
            files = {STAND_IN: "", "METADATA": text, "direct_url.json": package.read_text("direct_url.json")}
            files["RECORD"] = "".join(f"{record.name}/{file},,\n" for file in (*files, "RECORD"))
            for file, content in files.items():
                if content is not None:
                    (record / file).write_text(content, encoding="utf-8")


def _remove_stand_ins(packages: Path) -> None:
    for mark in packages.glob(f"*.dist-info/{STAND_IN}"):
        shutil.rmtree(mark.parent)
