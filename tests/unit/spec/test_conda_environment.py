import pytest


@pytest.fixture
def environment(write, stack):
    def environment(text, more=""):
        write("environment.yml", text)
        return stack(f"requirements: ../environment.yml\n{more}")

    return environment


def wishes(stack):
    return [(wish.key, wish.value) for wish in stack.wishes]


def test_python_torch_and_cuda_describe_the_cell(write, environment):
    write("more.txt", "einops")
    text = """
        name: demo
        channels: [pytorch, nvidia, conda-forge, bioconda]
        dependencies:
          - python=3.10
          - pytorch::pytorch=2.1
          - torchvision >=0.16,<0.17
          - pytorch-cuda=12.1
          - nvidia/label/cuda-12.1.0::cuda-nvcc
          - pytorch-scatter
          - conda-forge::ffmpeg>=6
          - PyYAML=6.0
          - h5py=*=mpi_*
          - sel(win): pywin32
          - sel(linux): jq
          - pip
          - pip:
              - timm==0.9.2
              - -r more.txt
        variables: {MODE: fast}
    """
    stack = environment(text)
    assert wishes(stack) == [("python", "==3.10.*"), ("cuda", "==12.1.*")]
    assert stack.pip == ("torch==2.1.*", "torchvision<0.17,>=0.16", "torch-scatter", "timm==0.9.2", "einops")
    assert stack.conda == ("ffmpeg>=6", "pyyaml 6.0.*", "h5py * mpi_*", "jq")
    assert stack.env == {"MODE": "fast"}
    assert (stack.origins["torch==2.1.*"], stack.origins["einops"]) == ("environment.yml:5", "more.txt:1")
    assert [note.partition(" is ")[0] for note in stack.notes] == [
        "environment.yml:2: the channel 'bioconda'"
    ]


def test_an_export_loses_its_builds_and_system_packages(environment):
    text = """
        channels: [pytorch, defaults]
        dependencies:
          - _libgcc_mutex=0.1=main
          - blas=1.0=mkl
          - ffmpeg=4.3=hf484d3e_0
          - libcublas=11.11.3.6=0
          - libffi=3.4.4=h6a678d5_0
          - librosa=0.10.1=pyhd8ed1ab_0
          - mkl_fft=1.3.8=py310h5eee18b_0
          - numpy=1.26.0=py310h5f9d8c6_0
          - numpy-base=1.26.0=py310hb5e798b_0
          - openssl=3.0.12=h7f8727e_0
          - pydantic-core=2.14.6=py310hb02cf49_0
          - python=3.10.13=h955ad1f_0
          - pytorch=2.1.0=py3.10_cuda11.8_cudnn8.7.0_0
          - pytorch-mutex=1.0=cuda
          - torchtriton=2.1.0=py310
        prefix: /home/someone/envs/demo
    """
    stack = environment(text)
    assert stack.conda == ("ffmpeg", "librosa==0.10.1", "numpy==1.26.0", "pydantic-core==2.14.6")
    assert stack.pip == ("torch==2.1.0",)
    assert wishes(stack) == [("python", "==3.10.*"), ("cuda", "==11.8.*")]


def test_a_library_that_was_asked_for_stays(environment):
    assert environment("dependencies: [libaio, openssl]").conda == ("libaio", "openssl")


def test_the_stack_can_take_a_package_from_pip_instead(environment):
    stack = environment("dependencies: [needs_it=1, jq=1.6]", "pip: needs-it\nconda: jq=1.7")
    assert (stack.pip, stack.conda) == (("needs-it",), ("jq=1.7",))


def test_every_mistake_is_reported(environment, refusal):
    text = """
        channels: [pytorch-nightly]
        dependencies:
          - corp::tool
          - https://secret@localhost/linux-64/a-1-0.conda
          - two words
          - pytorch=2.1|2.3
          - [a]
          - pip: [a=1]
    """
    message = refusal(environment, text)
    places = [line.partition(": ")[0] for line in message.splitlines() if line.startswith("environment")]
    assert places == [f"environment.yml:{line}" for line in (1, 3, 4, 5, 6, 7, 8)]
    assert "secret" not in message


def test_a_secret_variable_is_refused(environment, refusal):
    message = refusal(environment, "dependencies: []\nvariables:\n  HF_TOKEN: abc123")
    assert message.startswith("environment.yml:3: HF_TOKEN is a secret")


def test_another_kind_of_yaml(environment, refusal):
    assert "has no `dependencies`" in refusal(environment, "pip: [trl]")
