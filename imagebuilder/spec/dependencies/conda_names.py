"""The conda packages of an environment.yml that a cell supplies, or that must come from pip."""

import re

CUDA_RELEASE = ("cuda", "cuda-toolkit", "cuda-version", "cudatoolkit", "cudatoolkit-dev", "pytorch-cuda")
# These have conda-forge's packages, or what the cell supplies.
PUBLIC_CHANNELS = re.compile(
    r"conda-forge|defaults|nodefaults|anaconda|main|pkgs/main|pytorch|nvidia(/label/[\w.-]+)?"
    r"|pyg|xformers|huggingface|fastai"
)
SUPPLIED = re.compile(
    r"pip|python_abi|_?pytorch[-_](mutex|select)|torchtriton|libtorch|magma(-cuda\d+)?|cudnn|nccl|nsight-.*"
    r"|cuda-(?!python|bindings|core).*|gds-tools|lib(cu(blas|dnn|fft|file|rand|solver|sparse)|npp|nv[a-z]+)(-\w+)?"
)
# Only the `defaults` channel has these, or has them under these names.
DEFAULTS_ONLY = re.compile(r"_.*|blas|brotlipy|intel-openmp|mkl[-_](service|fft|random)|numpy-base|jpeg")
# An export lists these because another package needed them. conda-forge's packages bring their own.
SYSTEM = re.compile(
    r"lib(?!rosa|cst|tmux|sass).*|ld_impl.*|xorg-.*|aws-c.*|bzip2|c-ares"
    r"|ca-certificates|cairo|dbus|expat|fontconfig|freetype|giflib|glib|gmp|gnutls|icu|keyutils|krb5|lame"
    r"|lcms2|lerc|llvm-openmp|lz4-c|mkl|mpc|mpfr|ncurses|nettle|openh264|openjpeg|openssl|pcre2?"
    r"|pthread-stubs|readline|sqlite|tbb|tk|tzdata|x26[45]|xz|yaml|zeromq|zlib|zlib-ng|zstd"
)
_RENAMED = {
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
    "pyg": "torch-geometric",
    "ignite": "pytorch-ignite",
    **{
        f"pytorch{joiner}{name}": f"torch-{name.replace('_', '-')}"
        for name in ("cluster", "geometric", "scatter", "sparse", "spline-conv", "spline_conv")
        for joiner in "-_"
    },
}
_NEED_TORCH = re.compile(
    r".*torch.*|accelerate|bitsandbytes|captum|causal-conv1d|compressed-tensors|deepspeed|e3nn|fairscale"
    r"|fastai|flash-attn|kornia|lightning|mamba-ssm|mmcv|monai|openai-whisper|optimum|peft|pyro-ppl"
    r"|sentence-transformers|stable-baselines3|tensordict|timm|triton|trl|ultralytics|vllm|xformers"
)


def pip_name_for(name: str) -> str | None:
    """If conda's package would bring a torch of its own."""
    return _RENAMED.get(name) or (name if _NEED_TORCH.fullmatch(name) else None)
