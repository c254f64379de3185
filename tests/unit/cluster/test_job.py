"""Job files. Here bash runs the sbatch script with stand-ins for Slurm's programs."""

import json
import os
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from imagebuilder.cli.main import main
from imagebuilder.cluster.job.kubernetes import Extras, kubernetes_file
from imagebuilder.cluster.job.request import Job
from imagebuilder.cluster.job.slurm import slurm_file
from imagebuilder.cluster.mounts import Mount
from imagebuilder.keys import make_keys

IMAGE = "registry.example.com/ml:nightly"
TEXT = st.text(st.sampled_from("$(){}'\"`\\ \n\r#;%*!é-:x") | st.characters(exclude_categories=["Cc", "Cs"]))
STAND_INS = """srun() { printf '%s\\0' "$@" END; }; scontrol() { printf 'a\\nb\\n'; }; apptainer() { :; }
SLURM_JOB_NODELIST=any SLURM_JOB_ID=1\n"""


def job(*arguments):
    return CliRunner().invoke(main, ["job", *arguments], catch_exceptions=False)


def steps(script):
    output = subprocess.check_output(["bash", "-c", STAND_INS + script]).decode()
    return [step.split("\0")[:-1] for step in output.split("END\0")[:-1]]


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
    _, workload = yaml.safe_load_all(kubernetes_file(request, Extras()).text)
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
        ([IMAGE, "--runtime=pyxis"], "--container-image=registry.example.com#ml:nightly"),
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
def test_bad_input(arguments, message):
    done = job(*arguments.split())
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_a_file_name_that_is_not_utf_8_survives(folder):
    job("a", "--scheduler=slurm", "--out=job.sh", "--", "a.py", os.fsdecode(b"caf\xe9"))
    assert b"caf\xe9" in (folder / "job.sh").read_bytes()
