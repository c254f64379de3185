"""Faults for the checks of training packages, which only the full-size images have."""

import json

CLAIMS_AN_OLD_GPU = (
    "from imagebuilder.inimage import manifest; real = manifest.Manifest; "
    "manifest.Manifest = lambda **fields: real(**fields | {'gpus': ['3.5']})"
)
NEVER_STEPS = "import torch; torch.Tensor.backward = lambda *_, **__: None"

# Stack -> (a check, Python that spoils its process, what the check then has to say).
FAULTS = {
    "llm-rlhf": [
        ("trl-dpo", NEVER_STEPS, "did not learn"),
        ("trl-grpo", NEVER_STEPS, "did not learn"),
        ("vllm", CLAIMS_AN_OLD_GPU, "vLLM has no code for sm_35"),
        ("bitsandbytes", CLAIMS_AN_OLD_GPU, "has no code for sm_35"),
        (
            "bitsandbytes",
            "from bitsandbytes import functional as f; real = f.dequantize_4bit; "
            "f.dequantize_4bit = lambda *given: real(*given).T",
            "restored from 4 bits differs",
        ),
        (
            "liger",
            "os.environ['TRITON_INTERPRET'] = '1'; import triton.language as tl; tl.log = tl.log2",
            "Liger's loss differs",
        ),
    ],
    "megatron": [
        ("transformer-engine", CLAIMS_AN_OLD_GPU, "libtransformer_engine.so has no code for sm_35"),
        ("megatron", "import torch; torch.distributed.all_reduce = lambda *_, **__: None", "output differs"),
    ],
}


def at_start(fault):
    """A sitecustomize.py. It runs before launch.py has put the checks on the path."""
    return (
        "import os, sys\nif 'checks.runner' in sys.orig_argv:\n"
        f"    sys.path.append(sys.orig_argv[2].partition('/imagebuilder/inimage')[0])\n    {fault}\n"
    )


def run_spoilt(engine, image, check, fault, folder):
    (folder / "sitecustomize.py").write_text(at_start(fault))
    flags = ["--rm", "--network=none", f"--volume={folder}:/fault:ro", "--env=PYTHONPATH=/fault"]
    done = engine.call("run", *flags, image, "ml-test", "--json", f"--only={check}")
    [result] = json.loads(done.stdout)["checks"]
    return result
