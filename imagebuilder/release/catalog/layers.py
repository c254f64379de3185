"""Names an image's layers after the stages that made them, and sorts them into kinds for the picture."""

import re

# By stage; the first match counts. In the legend's order.
KINDS = {
    "base": ("Base image", r"base"),
    "cuda": ("CUDA libraries and nvcc", r"wheels-(cublas|cudnn|nccl|nvidia|nvidia-more)|toolkit"),
    "torch": ("PyTorch and Triton", r"wheels-(torch|triton)"),
    "conda": ("Python and conda", r"conda|python"),
    "built": ("Compiled ops", r"built-.*"),
    "wheels": ("Other wheels", r"wheels|wheels?-.*"),
    "system": ("System and settings", r".+"),
    "unnamed": ("Unnamed layers", r""),
}
_TITLES = {
    "wheels-cublas": "cuBLAS",
    "wheels-cudnn": "cuDNN",
    "wheels-nccl": "NCCL",
    "wheels-nvidia": "Other NVIDIA libraries",
    "toolkit": "CUDA toolkit",
    "python": "Python",
    "os": "apt packages",
    "apt": "The stack's apt packages",
    "configuration": "Configuration",
    "setup": "Setup",
    "workspace": "Workspace folder",
    "about": "Manifest and checks",
}


def kind_of(stage: str) -> str:
    return next(kind for kind, (_, names) in KINDS.items() if re.fullmatch(names, stage, re.DOTALL))


def title_of(stage: str, number: int) -> str:
    if stage in ("", "base"):
        return f"Base layer {number}" if stage else f"Layer {number}"
    if small := re.fullmatch(r"wheels-small-(\d+)", stage):
        return f"Small wheels, part {small[1]}"
    if stage.startswith("built-"):
        return f"{stage.removeprefix('built-')}, compiled"
    return _TITLES.get(stage) or re.sub(r"^wheels?-", "", stage)
