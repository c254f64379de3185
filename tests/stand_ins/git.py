"""Real git repositories over HTTP on loopback, with a login if asked. They stand in for a git host."""

import base64
import os
import subprocess
from email.parser import BytesHeaderParser

from tests.stand_ins.http import answering


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *identity, *words], text=True).strip()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files, submodules=()):
    """Each submodule is a path, an address and a commit. Returns the new commit."""
    listing = "".join(f'[submodule "{path}"]\npath = {path}\nurl = {url}\n' for path, url, _ in submodules)
    write(folder, files | ({".gitmodules": listing} if submodules else {}))
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    for path, _, pinned in submodules:
        git(folder, "update-index", "--add", "--cacheinfo", f"160000,{pinned},{path}")
    git(folder, "commit", "--quiet", "--allow-empty", "--message=change")
    return git(folder, "rev-parse", "HEAD")


def git_host(root, login=""):
    """Serves the repositories and the plain files under `root`."""

    def answer(asked):
        if login and asked.headers["Authorization"] != f"Basic {base64.b64encode(login.encode()).decode()}":
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        if (file := root / asked.path.lstrip("/").replace("%2B", "+")).is_file():
            return 200, {}, file.read_bytes()
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": asked.headers["Git-Protocol"] or "",
            "PATH_INFO": asked.path,
            "QUERY_STRING": asked.target.partition("?")[2],
            "REQUEST_METHOD": asked.method,
            "CONTENT_TYPE": asked.headers["Content-Type"] or "",
            "HTTP_CONTENT_ENCODING": asked.headers["Content-Encoding"] or "",
        }
        command = ["git", "-c", "uploadpack.allowFilter=true", "http-backend"]
        output = subprocess.run(command, env=variables, input=asked.body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(BytesHeaderParser().parsebytes(head))
        return int(headers.pop("Status", "200")[:3]), headers, body

    return answering(answer)
