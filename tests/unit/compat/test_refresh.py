"""The refresh script, against stand-ins for PyPI and Docker Hub on loopback and a local conda channel."""

import io
import json
import shutil
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from imagebuilder.compat.facts import TABLES
from scripts.refresh import bound_packages
from scripts.refresh_tables import main

TAGS = "/v2/nvidia/cuda/tags/list"


class Upstream(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = 200, {}, self.server.pages.get(self.path)
        if self.path.startswith("/v2/") and self.headers["Authorization"] != "Bearer let-in":
            status, headers = (
                401,
                {"WWW-Authenticate": f'Bearer realm="{self.server.url}/token",service="hub"'},
            )
        elif body is None:
            status = 404
        elif wanted := self.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            status, body = 206, body[first : last + 1]
        elif self.path == TAGS:
            headers = {"Link": f'<{TAGS}?last=1>; rel="next"'}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def upstream():
    with HTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.pages = {"/token?service=hub&scope=repository:nvidia/cuda:pull": {"token": "let-in"}}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def refresh(tmp_path):
    """Returns the exit status, and the lines of the tables that came and went."""
    folder = shutil.copytree(TABLES, tmp_path / "tables")

    def lines():
        return {line for path in folder.iterdir() for line in path.read_text().splitlines()}

    def run(name, url):
        before = lines()
        status = main([name, f"--{name}-url", url, "--tables", str(folder)])
        return status, lines() - before, before - lines()

    run.folder = folder
    return run


def test_new_releases_are_read_from_their_wheels(upstream, refresh, capsys):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("torch.dist-info/METADATA", "Requires-Dist: nvidia-nccl-cu19==3.1.4; os_name\n")
        archive.writestr("torch/version.py", "cuda: Optional[str] = '19.1'\n")
        archive.writestr("torch/lib/libtorch_python.so", b"\0sm_90 sm_100 compute_100\0")
    file = {"url": "/wheel", "size": len(wheel.getvalue())}
    torches = ["torch-2.99.0-cp313-cp313", "torch-2.5.1-cp313-cp313", "torch-1.13.0-cp310-cp310"]
    upstream.pages |= {
        "/wheel": wheel.getvalue(),
        "/torch/": {"files": [file | {"filename": f"{name}-manylinux_2_28_x86_64.whl"} for name in torches]},
        "/deepspeed/": {
            "files": [
                file | {"filename": "deepspeed-0.99.0.tar.gz"},
                file | {"filename": "deepspeed-0.98.0.tar.gz", "yanked": True},
            ]
        },
    }
    added = {
        "0.99.0,pypi",
        "2.99.0,cu191,yes,3.13,9.0 10.0,?,3.1.4,?,?,pypi torch-wheel",
        "2.99.0,?,no,?,?,?,?,?,?,pypi",
    }
    assert refresh("pypi", upstream.url) == (0, added, set())
    assert "REVIEW 2.5.1 has python 3.9" in capsys.readouterr().out
    assert refresh("pypi", upstream.url) == (0, set(), set())


def listed(upstream, filename, metadata, *members, **more):
    text, data = f"Metadata-Version: 2.2\n{metadata}".encode(), io.BytesIO()
    if filename.endswith(".whl"):
        with zipfile.ZipFile(data, "w") as wheel:
            wheel.writestr("vendored/other.dist-info/METADATA", "Requires-Dist: torch==0.1\n")
            for member in ("it.dist-info/METADATA", *members):
                wheel.writestr(member, text)
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            info = tarfile.TarInfo("it/PKG-INFO")
            info.size = len(text)
            archive.addfile(info, io.BytesIO(text))
    upstream.pages[f"/{filename}"] = data.getvalue()
    page = upstream.pages.setdefault(f"/{filename.partition('-')[0].replace('_', '-')}/", {"files": []})
    page["files"].append({"filename": filename, "url": f"/{filename}", "size": len(data.getvalue()), **more})


def test_bound_packages_are_read_from_their_own_files(upstream, refresh, monkeypatch):
    names = ("bitsandbytes", "mamba-ssm", "sgl-kernel", "sglang", "vllm")
    monkeypatch.setattr(bound_packages, "PACKAGES", dict.fromkeys(names, "1"))
    linux, new = "manylinux_2_28_x86_64.whl", "Requires-Python: >=3.14\n"
    pinned = "Requires-Dist: torch==2.11.0\nRequires-Dist: torch==2.1; sys_platform == 'darwin'\n"
    for version in ("0.9", "1.0", "1.1", "1.2rc1"):
        listed(upstream, f"vllm-{version}-cp313-abi3-{linux}", f"{pinned}Requires-Python: <3.15\n")
    listed(upstream, f"vllm-1.3-cp313-abi3-{linux}", pinned, yanked=True)
    listed(upstream, "vllm-1.4-cp313-abi3-manylinux_2_28_aarch64.whl", pinned)
    listed(upstream, "sglang-1-py3-none-any.whl", f"{new}{pinned}Requires-Dist: sgl-kernel==1\n")
    for version in "12":
        listed(upstream, f"sgl_kernel-{version}-cp312-cp312-{linux}", "")
    listed(
        upstream,
        f"bitsandbytes-1-py3-none-{linux}",
        new,
        "b/libbitsandbytes_cuda118.so",
        "b/libbitsandbytes_cuda126.so",
    )
    by_python = "Requires-Dist: numpy<2; python_version < '3.15'\nRequires-Dist: triton<4,>=3.5\n"
    listed(upstream, "mamba_ssm-1.tar.gz", new + by_python)
    assert refresh("packages", upstream.url)[:2] == (
        0,
        {
            "bitsandbytes,1,3.14 3.15,yes,,,,11 12,pypi",
            'mamba-ssm,1,3.14,no,,"<4,>=3.5",<2,,pypi',
            'mamba-ssm,1,3.15,no,,"<4,>=3.5",,,pypi',
            "sgl-kernel,1,3.12,yes,==2.11.0,,,13,pypi",
            "sgl-kernel,2,3.12,yes,?,,,,pypi",
            "sglang,1,3.14 3.15,yes,==2.11.0,,,13,pypi",
            "vllm,1.0 1.1,3.13 3.14,yes,==2.11.0,,,13,pypi",
        },
    )


def test_tags_are_added_and_confirmed_and_never_removed(upstream, refresh, capsys):
    with (refresh.folder / "images.csv").open("a") as images:
        images.write("12.4.9-devel-ubuntu22.04?,none,?,third-party\n")
    upstream.pages |= {
        TAGS: {
            "tags": ["12.4.9-devel-ubuntu22.04", "12.4.9-runtime-ubuntu22.04", "11.0.3-devel-ubuntu20.04"]
        },
        f"{TAGS}?last=1": {"tags": ["12.4.9-cudnn-devel-ubuntu22.04", "19.0.0-devel-ubuntu24.04"]},
    }
    status, added, removed = refresh("docker-hub", upstream.url)
    assert (status, removed) == (0, {"12.4.9-devel-ubuntu22.04?,none,?,third-party"})
    assert added == {
        "12.4.9-devel-ubuntu22.04,none,?,third-party docker-hub",
        "12.4.9-cudnn-devel-ubuntu22.04,9?,?,docker-hub",
        "12.4.9,525.60.13,550,?,13,5.0,9.0,all,yes,cuda-compat nixpkgs spack nvidia-images docker-hub",
    }
    report = capsys.readouterr().out
    assert "needs CUDA 19.0.0" in report
    assert "does not list 12.4.1-devel-ubuntu22.04" in report


def test_a_toolkit_that_conda_forge_has_opens_the_slim_base(refresh, tmp_path):
    record = {"name": "cuda-nvcc-impl", "version": "11.8.89", "build": "0", "build_number": 0, "depends": []}
    (tmp_path / "channel/linux-64").mkdir(parents=True)
    index = {"packages": {"cuda-nvcc-impl-11.8.89-0.tar.bz2": record}}
    (tmp_path / "channel/linux-64/repodata.json").write_text(json.dumps(index))
    _, (added,), (removed,) = refresh("conda-forge", (tmp_path / "channel").as_uri())
    assert added == removed.replace(",no,", ",yes,") + " conda-forge"


def test_an_upstream_that_fails_halfway_changes_nothing(upstream, refresh):
    upstream.pages["/deepspeed/"] = {"files": [{"filename": "deepspeed-0.99.0.tar.gz", "url": "/"}]}
    assert refresh("pypi", upstream.url) == (3, set(), set())
