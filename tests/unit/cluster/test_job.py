"""Job files. Here bash runs the sbatch script with stand-ins for Slurm's programs."""

import gzip
import json
import os
import shutil
import subprocess
from compression import zstd
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from imagebuilder.cli.main import main
from imagebuilder.cluster.job.kubernetes import KubernetesOptions, kubernetes_file
from imagebuilder.cluster.job.request import ENTRYPOINT, Job
from imagebuilder.cluster.job.slurm import slurm_file
from imagebuilder.cluster.mounts import Mount
from imagebuilder.keys import make_keys

IMAGE = "127.0.0.1:1/ml:nightly"
DIGEST = "sha256:" + "0" * 64
LONGEST_ARGUMENT = 128 * 1024
TEXT = st.text(st.sampled_from("$(){}'\"`\\ \n\r#;%*!é-:x") | st.characters(exclude_categories=["Cc", "Cs"]))
STAND_INS = """srun() { printf '%s\\0' "$@" END; }; apptainer() { :; }
scontrol() { [[ $1 = show ]] && seq -f %064g "${NODES:-2}" || echo '  JOB_GRES=gpu:t4:8,mps:9,gpu:l4:4'; }
SLURM_JOB_NODELIST=any SLURM_JOB_ID=1\n"""


def job(*arguments):
    return CliRunner().invoke(main, ["job", *arguments], catch_exceptions=False)


def steps(script, stand_ins=""):
    output = subprocess.check_output(["bash", "-c", STAND_INS + stand_ins + "\n" + script]).decode()
    return [step.split("\0")[:-1] for step in output.split("END\0")[:-1]]


def slurm_script(*options):
    return job(IMAGE, "--scheduler=slurm", *options, "--", "train.py").stdout


def pod_containers(*options):
    _, workload = yaml.safe_load_all(job(IMAGE, "--scheduler=kubernetes", *options, "--", "train.py").stdout)
    return [
        *workload["spec"]["template"]["spec"]["initContainers"],
        *workload["spec"]["template"]["spec"]["containers"],
    ]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_keys(tmp_path / "keys")
    return tmp_path


@settings(max_examples=30)
@given(st.lists(TEXT), TEXT)
def test_text_stays_text_in_an_sbatch_script(arguments, value):
    def script(arguments, value):
        request = Job(IMAGE, ["a.py", *arguments], env=[f"A={value}"], checkpoint_dir=f"/{value}")
        return slurm_file(request, None).text

    doctor, training = steps(script(arguments, value))
    assert doctor[-3:] == [f"A={value}", "ml-doctor", f"--checkpoint-dir=/{value}"]
    assert training[training.index("--") + 1 :] == ["a.py", *arguments]
    assert script(arguments, value).count("\n") == script([], "").count("\n")


@given(st.lists(TEXT), TEXT)
def test_text_stays_text_in_a_kubernetes_job(arguments, value):
    request = Job(IMAGE, ["a.py", *arguments], env=[f"A={value}"], mounts=[Mount(Path("/a"), f"/{value}")])
    _, workload = yaml.safe_load_all(kubernetes_file(request, KubernetesOptions()).text)
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    given = [container["env"][0]["value"], *container["args"][container["args"].index("--") + 2 :]]
    assert not any("$" in word.replace("$$", "") for word in given)
    assert [word.replace("$$", "$") for word in given] == [value, *arguments]
    assert container["volumeMounts"][1]["mountPath"] == f"/{value}"


def test_words_that_kubectl_would_take_for_numbers_are_quoted():
    text = job(IMAGE, "--scheduler=kubernetes", "--", "a.py", "1e-5", "y", "0o7", "on").stdout
    assert all(f'- "{word}"' in text or f"- '{word}'" in text for word in ("1e-5", "y", "0o7", "on"))


@pytest.mark.parametrize("version", ["1.30", kubernetes_validate.latest_version()])
def test_the_kubernetes_file_fits_the_published_schema(version):
    flags = "--nodes=2 --gpus-per-node=8 --cpus-per-node=32 --rdma=rdma/hca=4 --secret=hf --keys=keys -e A=1"
    mounts = ["--mount=/data:/data:ro", "--mount=pvc:code:/workspace", "--mount=pvc:code:/again"]
    done = job(IMAGE, "--scheduler=kubernetes", *flags.split(), *mounts, "--", "Fine_Tune.py")
    service, workload = yaml.safe_load_all(done.stdout)
    for document in (service, workload):
        kubernetes_validate.validate(document, version, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(
            workload | {"spec": {**workload["spec"], "nodes": 2}}, version, strict=True
        )

    pod = workload["spec"]["template"]
    (doctor,), (train,) = pod["spec"]["initContainers"], pod["spec"]["containers"]
    assert service["spec"]["selector"] == pod["metadata"]["labels"]
    assert pod["spec"]["subdomain"] == service["metadata"]["name"] == "fine-tune"
    assert "--hosts=fine-tune-0.fine-tune,fine-tune-1.fine-tune" in train["args"]
    assert doctor["command"] == ["ml-doctor"] and doctor["volumeMounts"] == train["volumeMounts"]
    assert train["resources"]["limits"] == {"nvidia.com/gpu": 8, "rdma/hca": 4}
    assert json.dumps(pod).count("claimName") == 1
    assert "kubectl create secret generic fine-tune-keys" in done.stderr
    assert (Path("keys/id_ed25519").read_text().splitlines()[1]) not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["a.sif"], "{folder}/a.sif"),
        (["a.sqsh"], "--container-image={folder}/a.sqsh"),
        ([IMAGE], f"docker://{IMAGE}"),
        ([IMAGE, "--runtime=pyxis"], "--container-image=127.0.0.1:1#ml:nightly"),
        ([f"{IMAGE}@{DIGEST}"], f"docker://127.0.0.1:1/ml@{DIGEST}"),
        ([f"{IMAGE}@{DIGEST}", "--runtime=pyxis"], f"--container-image=127.0.0.1:1#ml:{DIGEST}"),
        ([IMAGE], "PYTHONNOUSERSITE=1"),
        ([IMAGE, "--runtime=pyxis"], "PYTHONNOUSERSITE=1"),
        ([IMAGE, "--gpus-per-node=0"], "DS_ACCELERATOR=cpu"),
        (["imagebuilder/a:b"], "{folder}/a-b.sif"),
        (["a.sqsh", "--mount=/data:/in:ro"], "--container-mounts={folder}:/workspace,/data:/in:ro"),
    ],
)
def test_slurm_runs_the_image_in_the_way_that_its_name_calls_for(folder, arguments, word):
    for name in ("a.sif", "a.sqsh", "a-b.sif"):
        (folder / name).touch()
    for step in steps(job(*arguments, "--scheduler=slurm", "--", "train.py").stdout):
        assert word.format(folder=folder) in step


@pytest.mark.parametrize(
    ("options", "count"),
    [([], 8), (["--accelerator=gaudi"], 3), (["--gpus-per-node=2"], 2), (["--cpus-per-node=4"], 1)],
)
def test_a_whole_node_runs_a_rank_on_each_of_its_devices(folder, options, count):
    for name, script in {"ml-job": 'echo "$1"', "hl-smi": "seq 0 2"}.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}")
        (folder / name).chmod(0o755)
    _, training = steps(slurm_script(*options))
    node = {"PATH": f"{folder}:{os.defpath}", "SLURM_GPUS_ON_NODE": "8"}
    started = subprocess.check_output(training[training.index(ENTRYPOINT) + 1 :], env=node, text=True)
    assert started == f"--gpus-per-node={count}\n"


def test_each_step_asks_for_the_gpus_of_every_type_that_the_whole_nodes_brought():
    assert ["--gpus=12" in step for step in steps(slurm_script())] == [True, True]


def pyxis_step(*options, missing="none"):
    """The variables that enroot gets, and srun's arguments, on nodes that lack the path `missing`."""
    srun = f"""srun() {{ [[ $1 != sh ]] || {{ [[ $3 != *{missing}* ]]; return; }}
    env -0; printf '%s\\0' "$@" END; }}"""
    words = steps(slurm_script("--runtime=pyxis", *options), srun)[0]
    start = words.index("--kill-on-bad-exit=1")
    return dict(word.split("=", 1) for word in words[:start]), " ".join(words[start:])


@pytest.mark.parametrize(
    ("options", "missing", "asked", "mounted"),
    [
        ([], "none", "all", False),
        (["--env=MELLANOX_VISIBLE_DEVICES=0,1"], "none", "0,1", False),
        ([], "mlx", None, True),
        ([], "infiniband_mad", None, True),
        ([], "/dev/infiniband", None, False),
    ],
)
def test_pyxis_asks_for_just_the_rdma_devices_that_the_nodes_have(options, missing, asked, mounted):
    variables, arguments = pyxis_step(*options, missing=missing)
    assert variables.get("MELLANOX_VISIBLE_DEVICES") == asked
    assert (":/workspace,/dev/infiniband:/dev/infiniband " in arguments) == mounted


def test_a_job_without_gpus_keeps_nvidias_hook_away(monkeypatch):
    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)
    assert pyxis_step("--gpus-per-node=0")[0]["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "NVIDIA_VISIBLE_DEVICES" not in pyxis_step()[0]
    for container in pod_containers("--gpus-per-node=0"):
        assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]
        assert {"name": "DS_ACCELERATOR", "value": "cpu"} in container["env"]


@pytest.mark.skipif(not shutil.which("zstd"), reason="enroot needs the zstd program, and so does this")
@pytest.mark.parametrize("compress", [zstd.compress, gzip.compress, bytes])
def test_an_old_enroot_is_given_a_program_that_reads_every_layer(compress):
    as_enroot_3 = ["bash", "-o", "pipefail", "-c", '"${ENROOT_GZIP_PROGRAM:-gzip}" -d -f -c']
    assert subprocess.check_output(as_enroot_3, input=compress(b"layer"), env=pyxis_step()[0]) == b"layer"


@pytest.mark.parametrize(
    ("options", "asks"),
    [([], False), (["--rdma=rdma/hca"], True), (["--mount=/dev/infiniband:/dev/infiniband"], True)],
)
def test_pods_ask_for_a_capability_only_with_rdma(options, asks):
    assert ["IPC_LOCK" in json.dumps(container) for container in pod_containers(*options)] == [asks, asks]


@pytest.mark.parametrize("nodes", [1024, 1025, 2048])
def test_the_list_of_nodes_fits_in_one_argument(nodes):
    in_pod = pod_containers(f"--nodes={nodes}", f"--name={'n' * 50}")[1]["args"]
    _, in_step = steps(slurm_script(), f"NODES={nodes}")
    for words, first in ((in_pod, f"{'n' * 50}-0.{'n' * 50}"), (in_step, f"{1:064}")):
        (argument,) = (word for word in words if word.startswith("--hosts="))
        hosts = argument.removeprefix("--hosts=").split(",")
        assert len(argument) < LONGEST_ARGUMENT
        assert (hosts[0], len(hosts), all(hosts)) == (first, nodes, nodes == 1024)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.sif --scheduler=kubernetes -- a.py", "cannot run the file"),
        ("a.sif --scheduler=slurm --runtime=pyxis -- a.py", "is a file for apptainer"),
        ("a.sqsh --scheduler=slurm --mount=/a,b:/c -- a.py", "Pyxis cannot mount"),
        ("a.sqsh --scheduler=slurm --mount=/$(id):/c -- a.py", "Pyxis cannot mount"),
        ("a;b --scheduler=slurm -- a.py", "not an image"),
        ("a --scheduler=slurm -- torchrun a.py", "needs no torchrun"),
        ("a --scheduler=slurm --nodes=2 --launcher=deepspeed -- a.py", "needs --keys"),
        ("a --scheduler=slurm --keys=none -- a.py", "not a key folder"),
        ("a --scheduler=slurm --env=HF_TOKEN -- a.py", "not NAME=VALUE"),
        ("a --scheduler=slurm --name=A_b -- a.py", "as in a-b"),
        ("a --scheduler=slurm --out=keys/known_hosts -- a.py", "--force"),
        ("a --scheduler=kubernetes --rdma=hca -- a.py", "not a resource"),
        ("a --scheduler=kubernetes --mount=pvc:A:/a -- a.py", "does not name a claim"),
    ],
)
def test_bad_input_is_explained_and_prints_no_job(arguments, message):
    done = job(*arguments.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_file_name_that_is_not_utf_8_survives(folder):
    job("a", "--scheduler=slurm", "--out=job.sh", "--", "a.py", os.fsdecode(b"caf\xe9"))
    assert b"caf\xe9" in (folder / "job.sh").read_bytes()
