"""bitsandbytes' and Liger's kernels against plain torch, on the CPU and on a GPU."""

import ctypes
import os
from types import SimpleNamespace
from typing import Any

from imagebuilder.inimage.checks.devices import require_gpus
from imagebuilder.inimage.checks.gpu_code import machine_code_in, missing_code, sm_names
from imagebuilder.inimage.checks.outcome import Failed, Skipped, fail_on
from imagebuilder.inimage.manifest import Manifest
from imagebuilder.inimage.packages import numbers

NF4_ERROR = 0.12  # sixteen levels leave about 0.09 of a normal distribution
FLOAT32_ERROR = 1e-4


def require_close(what: str, result: Any, expected: Any, tolerance: float) -> float:
    """The error, as a share of the expected tensor's norm."""
    expected = expected.detach().cpu().float()
    error = float((result.detach().cpu().float() - expected).norm() / expected.norm())
    if not error < tolerance:
        raise Failed(f"{what} differs from torch's by {error:.2g} of its norm; {tolerance:g} is allowed")
    return error


def bitsandbytes_quantises(manifest: Manifest) -> str:
    import torch
    from bitsandbytes.cextension import get_cuda_bnb_library_path

    # It picks a CUDA library only when it sees a GPU, so ask which one that would be.
    major, minor = numbers(torch.version.cuda)[:2]
    cuda = SimpleNamespace(cuda_version_tuple=(major, minor), cuda_version_string=f"{major}{minor}")
    library = get_cuda_bnb_library_path(cuda)
    if not library.exists():
        raise Failed(f"bitsandbytes has no library for torch's CUDA {torch.version.cuda}")
    ctypes.CDLL(str(library))
    fail_on(missing_code(library.name, machine_code_in(library), manifest.gpus))
    return f"{_four_bit_round_trip('cpu')}; {library.name} loads and covers {sm_names(manifest.gpus)}"


def bitsandbytes_quantises_on_gpu(manifest: Manifest) -> str:
    require_gpus(manifest)
    return _four_bit_round_trip("cuda")


def liger_matches_torch(manifest: Manifest) -> str:
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.errors import InterpreterError

    try:
        return f"{_liger_loss('cpu')} in Triton's interpreter"
    except InterpreterError as error:  # it lags behind both NumPy and Triton's compiler
        raise Skipped(f"Triton's interpreter cannot run the kernel, so it takes a GPU: {error}") from None


def liger_matches_torch_on_gpu(manifest: Manifest) -> str:
    require_gpus(manifest)
    return f"{_liger_loss('cuda')} on the GPU"


def _four_bit_round_trip(device: str) -> str:
    import torch
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    torch.manual_seed(0)
    weights = torch.randn(128, 128, device=device)
    packed, state = quantize_4bit(weights, quant_type="nf4")
    if packed.nbytes * 2 != weights.numel():
        raise Failed(f"{weights.numel()} weights were packed into {packed.nbytes} bytes, not 4 bits each")
    error = require_close("a matrix restored from 4 bits", dequantize_4bit(packed, state), weights, NF4_ERROR)
    return f"an NF4 round trip on {device} is within {error:.0%}"


def _liger_loss(device: str) -> str:
    import torch
    from liger_kernel.transformers import LigerCrossEntropyLoss

    torch.manual_seed(0)
    logits, targets = torch.randn(8, 64), torch.randint(64, (8,))
    results = []
    for loss_of, place in ((LigerCrossEntropyLoss(), device), (torch.nn.CrossEntropyLoss(), "cpu")):
        own = logits.to(place, copy=True).requires_grad_()
        loss = loss_of(own * 1, targets.to(place))  # Liger overwrites its input
        loss.backward()
        results.append((loss, own.grad))
    for what, result, expected in zip(("loss", "gradient"), *results, strict=True):
        require_close(f"Liger's {what}", result, expected, FLOAT32_ERROR)
    return "Liger's cross entropy and its gradient match torch's"
