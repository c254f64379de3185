"""Brings repositories and files into the user's cache, by commit or hash. No login goes further."""

import os
import re
import shutil
import subprocess
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import requests
from requests.adapters import HTTPAdapter
from requests.auth import HTTPBasicAuth

from imagebuilder.errors import NotReady, Refused
from imagebuilder.lock.fingerprints import file_hash
from imagebuilder.lock.listing import RETRIES
from imagebuilder.lock.shared import shared
from imagebuilder.lock.source_cache import cached
from imagebuilder.site.addresses import download_address, git_variables
from imagebuilder.site.mirrors import Site
from imagebuilder.spec.direct import GIVE_A_LOGIN, Direct
from imagebuilder.temporary import scratch_folder

# The user's own settings must not change what a commit's files hold.
GIT_SETTINGS = [
    *(("core.autocrlf", "false"), ("core.eol", "lf"), ("core.symlinks", "true")),
    *(("core.hooksPath", os.devnull), ("core.attributesFile", os.devnull), ("gc.auto", "0")),
    *(("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "60")),
]
GIT_VARIABLES = {"GIT_TERMINAL_PROMPT": "0", "GIT_LFS_SKIP_SMUDGE": "1", "LC_ALL": "C"}
OF_ANOTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")  # set in a commit hook
NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|Cannot obtain needed")


def checked_out(direct: Direct, site: Site, commit: str = "") -> str:
    """Returns the commit: the given one, or else where the ref is now. Its files are in `cached(commit)`."""
    ref = commit or direct.ref or "HEAD"
    if re.fullmatch(r"[0-9a-f]{40}", ref) and cached(ref).is_dir():
        return ref
    return shared(("commit", direct.address, ref), lambda: _clone(direct, site, ref))


def git(
    folder: Path, *words: str, variables: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    own = {name: value for name, value in os.environ.items() if name not in OF_ANOTHER_REPOSITORY}
    try:
        return subprocess.run(
            ["git", "-C", folder, *words],
            env=own | GIT_VARIABLES | (variables or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise NotReady("git is not installed, and the stack has a repository.", "Install git.") from None


def _clone(direct: Direct, site: Site, ref: str) -> str:
    variables = git_variables(direct, site, GIT_SETTINGS)
    with scratch_folder(cached("")) as folder:

        def run(*words: str) -> None:
            if (done := git(folder, *words, variables=variables)).returncode:
                raise _git_failure(direct, ref, site.redact(done.stderr.replace(str(folder), ".")))

        def commit_of(name: str) -> str:
            words = ("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
            return git(folder, *words, variables=variables).stdout.strip()

        # With its history, from which versions are derived, but with only one commit's files.
        run(
            "clone",
            "--quiet",
            "--no-checkout",
            "--filter=blob:none",
            "--origin=origin",
            "--",
            direct.address,
            ".",
        )
        if not (commit := commit_of(ref) or commit_of(f"origin/{ref}")):
            run("fetch", "--quiet", "origin", "--", ref)  # such as refs/pull/7/head
            commit = commit_of("FETCH_HEAD")
        if not cached(commit).is_dir():
            run("checkout", "--quiet", "--detach", commit)
            run("submodule", "--quiet", "update", "--init", "--recursive", "--jobs=4")
            _keep(folder, cached(commit))
    return commit


def _git_failure(direct: Direct, ref: str, said: str) -> NotReady | Refused:
    said = "\n".join(f"  {line}" for line in said.strip().splitlines()[-6:])
    if NO_SUCH_REF.search(said) and "submodule" not in said:
        fix = "Correct the ref. If a locked commit is gone, run `imagebuilder lock --upgrade-package` for it."
        return Refused(f"{direct.title}: {direct.address} has no branch, tag or commit {ref}.", fix)
    fix = _out_of_reach(direct)
    if re.search("Authentication failed|could not read (Username|Password)|error: 403", said):
        fix = GIVE_A_LOGIN
    elif re.search("Permission denied|Host key verification", said):
        fix = "Add a key for it to your SSH agent, and its host to ~/.ssh/known_hosts."
    return NotReady(f"{direct.title}: git cannot fetch {direct.address}:\n{said}", fix)


def _out_of_reach(direct: Direct) -> str:
    fix = "Check the address, and the network or this site's --github-mirror and --source-mirror."
    if not direct.name or direct.kind == "path":
        return fix
    return (
        f"{fix}\nIf a dependency file names it, the override `{direct.name}; sys_platform == 'never'` leaves "
        f"it out. If the index has the same package, and not a namesake, the override `{direct.name}` takes "
        "that. Give one under `overrides`, or to `init --override`."
    )


def downloaded(direct: Direct, site: Site, sha256: str = "") -> str:
    """Returns the file's hash, which must be the given one. The file is `cached(hash)`."""
    wanted = direct.sha256 or sha256
    if wanted and cached(wanted).is_file():
        return wanted
    found = shared(("file", direct.address), lambda: _download(direct, site))
    if wanted and found != wanted:
        fix = f"If the new file is right, run `imagebuilder lock --upgrade-package {direct.name or 'NAME'}`."
        raise Refused(
            f"{direct.title}: its file has the SHA-256 {found}, and not {wanted}.",
            "Correct the #sha256= in its address." if direct.sha256 else fix,
        )
    return found


def _download(direct: Direct, site: Site) -> str:
    with scratch_folder(cached("")) as folder:
        file = folder / "file"
        if direct.kind == "path":
            shutil.copyfile(direct.address, file)
        else:
            _get(direct, site, file)
        return file.rename(cached(file_hash(file))).name


def _get(direct: Direct, site: Site, file: Path) -> None:
    url, login = download_address(direct, site)
    auth = HTTPBasicAuth(login[0].encode(), login[1].encode()) if login else None
    try:
        with requests.Session() as session, file.open("wb") as output:
            session.mount(url, HTTPAdapter(max_retries=RETRIES))
            headers = {"Accept-Encoding": "identity"}
            response = session.get(url, auth=auth, headers=headers, stream=True, timeout=60)
            response.raise_for_status()
            output.writelines(response.iter_content(1 << 20))
    except requests.RequestException as error:
        reason = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        fix = GIVE_A_LOGIN if reason in ("HTTP 401", "HTTP 403") else _out_of_reach(direct)
        raise NotReady(f"{direct.title}: cannot download {site.redact(url)} ({reason}).", fix) from None


def unpacked(direct: Direct, sha256: str) -> Path:
    """A source archive's files, without the one folder that most are wrapped in."""
    tree, file = cached(f"{sha256}.files"), cached(sha256)
    if not tree.is_dir():
        with scratch_folder(cached("")) as folder:
            try:
                if zipfile.is_zipfile(file):
                    _unzip(file, folder)
                else:
                    shutil.unpack_archive(file, folder, "tar", filter="data")
            except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
                reason = str(error).replace(str(file), "it").replace(str(folder), ".")
                message = f"{direct.title}: its file cannot be unpacked: {reason}"
                raise Refused(
                    message, "Name a wheel or a source archive, or put git+ before a repository."
                ) from None
            inside = list(folder.iterdir())
            _keep(inside[0] if len(inside) == 1 and inside[0].is_dir() else folder, tree)
    return tree


def _unzip(file: Path, folder: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            path = Path(archive.extract(member, folder))
            if member.external_attr >> 16 & 0o100:
                path.chmod(0o755)


def _keep(folder: Path, place: Path) -> None:
    with suppress(OSError):  # another process was quicker
        folder.rename(place)
