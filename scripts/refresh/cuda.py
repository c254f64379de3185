"""The CUDA toolkits that conda-forge has, and the tags of nvidia/cuda."""

import asyncio
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urljoin

import rattler
import requests

from imagebuilder.compat.versions import minor_release, numbers
from imagebuilder.spec.platforms import IMAGE_PLATFORM
from scripts.refresh.remote import TIMEOUT, get
from scripts.refresh.table import Table

DEVEL_TAG = re.compile(r"(\d+\.\d+\.\d+)-(cudnn\d*-)?devel-ubuntu[\d.]+")


def from_conda_forge(folder: Path, channel: str) -> list[Table]:
    subdir = rattler.Subdir(IMAGE_PLATFORM.conda_subdir)
    query = rattler.Gateway().query([channel], [subdir], ["cuda-nvcc-impl"], recursive=False)
    releases = {minor_release(str(record.version)) for records in asyncio.run(query) for record in records}
    toolkits = Table(folder / "toolkits.csv")
    for row in toolkits.rows:
        if minor_release(row["cuda"]) in releases:
            # "no" only ever meant that it had not been found.
            row["conda_forge"] = row["conda_forge"].replace("no", "?")
            toolkits.settle(row, "conda-forge", conda_forge="yes")
    return [toolkits]


def registry_tags(registry: str) -> Iterator[str]:
    url: str | None = f"{registry}/v2/nvidia/cuda/tags/list"
    headers = {}
    challenge = requests.get(f"{registry}/v2/", timeout=TIMEOUT).headers.get("WWW-Authenticate", "")
    if where := dict(re.findall(r'(realm|service)="([^"]+)"', challenge)):
        token = get(f"{where['realm']}?service={where['service']}&scope=repository:nvidia/cuda:pull").json()
        headers["Authorization"] = f"Bearer {token['token']}"
    while url:
        page = get(url, headers)
        yield from page.json()["tags"] or ()
        url = urljoin(page.url, page.links["next"]["url"]) if "next" in page.links else None


def from_docker_hub(folder: Path, registry: str) -> list[Table]:
    images, toolkits = Table(folder / "images.csv"), Table(folder / "toolkits.csv")
    listed = {row["tag"].rstrip("?"): row for row in images.rows}
    tags = sorted(registry_tags(registry))
    for match in filter(None, map(DEVEL_TAG.fullmatch, tags)):
        tag, cuda, cudnn = match[0], match[1], match[2]
        if not images.covers(cuda):
            continue
        siblings = {
            row["cuda"]: row for row in toolkits.rows if minor_release(row["cuda"]) == minor_release(cuda)
        }
        if not siblings:
            print(f"REVIEW toolkits.csv needs CUDA {cuda}'s compiler and driver limits before {tag} is added")
            continue
        if cuda not in siblings:
            like = siblings[max(siblings, key=numbers)]
            siblings[cuda] = toolkits.add(**like | {"cuda": cuda, "admits": "?", "tags": "?"})
        siblings[cuda]["tags"] = siblings[cuda]["tags"].replace("cudnn", "?")
        toolkits.settle(siblings[cuda], "docker-hub", tags="all")
        if tag in listed:
            images.settle(listed[tag], "docker-hub", tag=tag)
        else:
            major = (cudnn or "").removeprefix("cudnn").rstrip("-") or "9"
            images.add("docker-hub", tag=tag, cudnn=f"{major}?" if cudnn else "none")
    for tag in sorted(listed.keys() - set(tags)):
        print(f"REVIEW images.csv: the registry does not list {tag}")
    return [images, toolkits]
