"""An indexed Job with one pod for each node, and the headless Service that gives the pods their names."""

import os
import re
import shlex
from dataclasses import dataclass
from typing import Any

import yaml

from imagebuilder.cluster.job.request import ENTRYPOINT, MOST_NAMED_NODES, Job, JobFile
from imagebuilder.cluster.mounts import WORKSPACE, Mount
from imagebuilder.errors import BadInput
from imagebuilder.inimage.entrypoint.settings import KEYS
from imagebuilder.registry.reference import Reference, is_local_name

PORT = 29500
CLAIM_PREFIX = "pvc:"
OBJECT_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"


@dataclass(frozen=True)
class KubernetesOptions:
    rdma: str | None = None  # a device plugin's resource, as NAME or NAME=COUNT
    secret: str | None = None  # whose keys become variables

    def __post_init__(self) -> None:
        if self.rdma is not None and not re.fullmatch(rf"(?a){OBJECT_NAME}/\w[\w.-]*(=[1-9]\d*)?", self.rdma):
            raise BadInput(
                f"--rdma {self.rdma} is not a resource, such as rdma/hca or rdma/hca=8.",
                "`kubectl describe node` lists them under Allocatable.",
            )
        if self.secret is not None and not re.fullmatch(OBJECT_NAME, self.secret):
            raise BadInput(f"--secret {self.secret} is not a Secret's name.", "See `kubectl get secrets`.")


def kubernetes_file(job: Job, options: KubernetesOptions) -> JobFile:
    if job.image.endswith((".sif", ".sqsh")):
        raise BadInput(f"Kubernetes cannot run the file {job.image}.", "Give the image's name in a registry.")
    labels = {"app.kubernetes.io/name": job.name, "app.kubernetes.io/managed-by": "imagebuilder"}
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": labels}
    workload = {
        "completionMode": "Indexed",
        "completions": job.nodes,
        "parallelism": job.nodes,
        "backoffLimit": 0,  # a rank that starts again alone would wait for the others for ever
        "template": {"metadata": {"labels": labels}, "spec": _pod(job, options)},
    }
    documents = [
        {"apiVersion": version, "kind": kind, "metadata": {"name": job.name, "labels": labels}, "spec": spec}
        for version, kind, spec in (("v1", "Service", service), ("batch/v1", "Job", workload))
    ]
    return JobFile(yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False), _notes(job, options))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """kubectl takes more words for numbers and booleans than PyYAML does, such as 1e-5 and y."""
        is_plain = re.fullmatch(r"(?a)(--|[A-Za-z/])[\w./=-]+", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _pod(job: Job, options: KubernetesOptions) -> dict[str, Any]:
    volumes: list[dict[str, Any]] = [{"name": "shm", "emptyDir": {"medium": "Memory"}}]
    places: list[dict[str, Any]] = [{"name": "shm", "mountPath": "/dev/shm"}]
    sources = {
        source: f"mount-{number}" for number, source in enumerate(dict.fromkeys(m.source for m in job.mounts))
    }
    for mount in job.mounts:
        volume = {"name": sources[mount.source], **_source(mount)}
        volumes += [volume] * (volume not in volumes)  # a pod hangs on a claim that it lists twice
        places.append({"name": volume["name"], "mountPath": mount.target, "readOnly": mount.read_only})
    if job.keys:
        volumes.append({"name": "keys", "secret": {"secretName": f"{job.name}-keys", "defaultMode": 0o440}})
        places.append({"name": "keys", "mountPath": str(KEYS), "readOnly": True})

    targets = [mount.target for mount in job.mounts]
    has_rdma = options.rdma or "/dev/infiniband" in targets
    shared = {
        "image": job.image,
        "imagePullPolicy": _pull_policy(job.image),
        "workingDir": WORKSPACE if WORKSPACE in targets else next(iter(targets), None),
        "env": [{"name": name, "value": _literal(value)} for name, value in job.variables.items()],
        "envFrom": [{"secretRef": {"name": options.secret}}] if options.secret else [],
        "resources": _resources(job, options),
        # Pods have no memlock setting, but the baseline security level forbids this capability.
        "securityContext": {"capabilities": {"add": ["IPC_LOCK"]}} if has_rdma else {},
        "volumeMounts": places,
    }
    shared = {name: value for name, value in shared.items() if value}
    named = job.nodes if job.nodes <= MOST_NAMED_NODES else 1
    hosts = ",".join(f"{job.name}-{number}.{job.name}" for number in range(named)) + "," * (job.nodes - named)
    flags = [f"--port={PORT}", f"--launcher={job.launcher}", f"--gpus-per-node={job.least_gpus}"]
    launch = ["ml-job", f"--hosts={hosts}", *flags, "--", *job.command]
    return {
        "subdomain": job.name,
        "restartPolicy": "Never",
        "initContainers": [{"name": "doctor", "command": list(map(_literal, job.doctor)), **shared}],
        "containers": [
            {"name": "train", "command": [ENTRYPOINT], "args": list(map(_literal, launch)), **shared}
        ],
        "volumes": volumes,
    }


def _source(mount: Mount) -> dict[str, Any]:
    if not str(mount.source).startswith(CLAIM_PREFIX):
        # With a type, a path that a node lacks stops the pod; without, it would become an empty folder.
        kind = "File" if mount.source.is_file() else "Directory"
        return {"hostPath": {"path": os.path.abspath(mount.source), "type": kind}}  # noqa: PTH100
    claim = str(mount.source).removeprefix(CLAIM_PREFIX)
    if not re.fullmatch(OBJECT_NAME, claim):
        raise BadInput(f"--mount {mount.source} does not name a claim.", "See `kubectl get pvc`.")
    return {"persistentVolumeClaim": {"claimName": claim}}


def _resources(job: Job, options: KubernetesOptions) -> dict[str, Any]:
    limits = {job.hardware.kubernetes_resource: job.least_gpus}
    if options.rdma:
        name, _, count = options.rdma.partition("=")
        limits[name] = int(count or 1)
    return {"limits": limits} | ({"requests": {"cpu": job.cpus_per_node}} if job.cpus_per_node else {})


def _pull_policy(image: str) -> str:
    """Nodes that had kept different images under one moving tag would train together."""
    if Reference.parse(image).digest:
        return "IfNotPresent"
    return "Never" if is_local_name(image) else "Always"


def _literal(text: str) -> str:
    """Kubernetes fills in $(NAME), and reads $$ as $."""
    return text.replace("$", "$$")


def _notes(job: Job, options: KubernetesOptions) -> tuple[str, ...]:
    notes = []
    if is_local_name(job.image):
        notes.append("No registry has this name, so the nodes must hold the image. `publish` gives it one.")
    if job.keys:
        create = ["kubectl", "create", "secret", "generic", f"{job.name}-keys", f"--from-file={job.keys}"]
        notes.append(f"The file holds no keys. First run: {shlex.join(create)}")
    if job.nodes > 1 and job.least_gpus and not options.rdma:
        notes.append("Without --rdma the pods talk over TCP.")
    return tuple(notes)
