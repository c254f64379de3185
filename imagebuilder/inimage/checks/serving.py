"""Checks of vLLM, whose wheel is compiled for one torch and a fixed list of GPUs."""

import os
from importlib import import_module, metadata
from pathlib import Path

from imagebuilder.inimage.checks.compiled import load_driver_or_stub
from imagebuilder.inimage.checks.devices import require_gpus
from imagebuilder.inimage.checks.gpu_code import machine_code_in, missing_code, sm_names
from imagebuilder.inimage.checks.outcome import Failed, fail_on
from imagebuilder.inimage.checks.trainer import tiny_llama
from imagebuilder.inimage.manifest import Manifest

PROMPT = [3, 4, 5, 6]
NEW_TOKENS = 8
TOLERANCE = 0.05  # of a log probability, in float16


def vllm_loads(manifest: Manifest) -> str:
    import torch

    load_driver_or_stub()
    # The others serve some GPUs only, and vLLM works without them.
    libraries = [
        Path(file.locate())
        for file in metadata.files("vllm") or ()
        if file.parts[:-1] == ("vllm",) and (file.match("_C*.so") or file.match("_moe_C*.so"))
    ]
    for library in libraries:
        import_module(f"vllm.{library.name.partition('.')[0]}")
    if not hasattr(torch.ops._C, "rms_norm"):
        raise Failed("vLLM's compiled libraries are missing, or registered no rms_norm with torch")
    codes = {code for library in libraries for code in machine_code_in(library)}
    fail_on(missing_code("vLLM", codes, manifest.gpus))
    import_module("vllm.entrypoints.llm")  # `import vllm` puts off most of its imports
    return f"its engine imports; its kernels register with torch and cover {sm_names(manifest.gpus)}"


def vllm_generates(manifest: Manifest) -> str:
    require_gpus(manifest)
    os.environ.update(HF_HUB_OFFLINE="1", VLLM_NO_USAGE_STATS="1", VLLM_ENABLE_V1_MULTIPROCESSING="0")
    os.environ.update(VLLM_HOST_IP="127.0.0.1", GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    import torch
    from vllm import LLM, SamplingParams

    # Attention kernels take heads of 64 at least, and larger weights tell the tokens apart.
    model = tiny_llama(hidden_size=128, initializer_range=0.1)
    model.save_pretrained("model")
    engine = LLM(
        "model", skip_tokenizer_init=True, dtype="float16", enforce_eager=True, gpu_memory_utilization=0.2
    )
    greedy = SamplingParams(
        temperature=0, max_tokens=NEW_TOKENS, ignore_eos=True, logprobs=0, detokenize=False
    )
    answer = engine.generate({"prompt_token_ids": PROMPT}, greedy)[0].outputs[0]
    tokens = list(answer.token_ids)
    expected = model(torch.tensor([PROMPT + tokens])).logits[0, len(PROMPT) - 1 : -1].log_softmax(-1)
    error = max(
        abs(answer.logprobs[step][token].logprob - expected[step, token].item())
        for step, token in enumerate(tokens)
    )
    if not error < TOLERANCE:
        raise Failed(f"vLLM's log probabilities differ from those of transformers by {error:.2g}")
    return f"generated {len(tokens)} tokens, with log probabilities within {error:.1g} of transformers'"
