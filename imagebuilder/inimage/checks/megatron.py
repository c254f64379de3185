"""Checks of Megatron-Core and of Transformer Engine, which supplies its layers on a GPU."""

import os
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from imagebuilder.inimage.checks.collectives import local_group
from imagebuilder.inimage.checks.compiled import load_driver_or_stub
from imagebuilder.inimage.checks.devices import usable_gpus
from imagebuilder.inimage.checks.gpu_code import machine_code_in, missing_code, sm_names
from imagebuilder.inimage.checks.kernels import FLOAT32_ERROR, require_close
from imagebuilder.inimage.checks.outcome import Failed, Skipped, fail_on, key_lines
from imagebuilder.inimage.manifest import Manifest

RANKS = 2
WIDTH = 128
TOKENS = 32
STEPS = 30
BFLOAT16_ERROR = 0.02
FP8_ERROR = 0.1


def transformer_engine_loads(manifest: Manifest) -> str:
    load_driver_or_stub()
    # `import transformer_engine` hides a binding that does not load.
    import_module("transformer_engine.pytorch")
    core = next(Path(import_module("transformer_engine").__path__[0]).rglob("libtransformer_engine.so"))
    fail_on(missing_code(core.name, machine_code_in(core), manifest.gpus))
    release = metadata.version("transformer-engine")
    return f"{release} and its torch binding load; its kernels cover {sm_names(manifest.gpus)}"


def transformer_engine_computes(manifest: Manifest) -> str:
    _require_bfloat16(manifest)
    import torch
    import transformer_engine.pytorch as te

    torch.manual_seed(0)
    layer = te.Linear(WIDTH, WIDTH, bias=False, params_dtype=torch.bfloat16)
    inputs = torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.bfloat16)
    expected = inputs.float() @ layer.weight.float().T
    require_close("a bfloat16 product", layer(inputs), expected, BFLOAT16_ERROR)
    if torch.cuda.get_device_capability() < (8, 9):
        return "a linear layer matches torch in bfloat16; this GPU has no FP8"
    with (getattr(te, "autocast", None) or te.fp8_autocast)():  # renamed in 2.9
        result = layer(inputs)
    require_close("an FP8 product", result, expected, FP8_ERROR)
    return "a linear layer matches torch in bfloat16 and in FP8"


def megatron_shards_and_saves(manifest: Manifest) -> str:
    from torch import multiprocessing

    load_driver_or_stub()  # it imports Transformer Engine
    import_module("megatron.core")
    os.environ.update(local_group(RANKS))
    Path("checkpoint").mkdir()
    try:
        multiprocessing.start_processes(_compare_with_whole_layers, nprocs=RANKS, start_method="fork")
    except multiprocessing.ProcessRaisedException as error:
        raise Failed(key_lines(str(error))) from None
    return f"an MLP split over {RANKS} processes equals the whole one, loaded from its distributed checkpoint"


def megatron_trains(manifest: Manifest) -> str:
    _require_bfloat16(manifest)
    os.environ.update(local_group(1))
    import torch
    from megatron.core.models.gpt import GPTModel, gpt_layer_specs
    from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed

    _join("nccl", rank=0)
    model_parallel_cuda_manual_seed(0)
    config = _config(bf16=True, params_dtype=torch.bfloat16, hidden_dropout=0.0, attention_dropout=0.0)
    layers = gpt_layer_specs.get_gpt_layer_with_transformer_engine_spec()
    model = GPTModel(config, layers, vocab_size=WIDTH, max_sequence_length=TOKENS).cuda().bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.003)
    tokens = torch.arange(TOKENS, device="cuda")[None]
    losses = []
    for _ in range(STEPS):
        loss = model(tokens, tokens, None, labels=tokens + 1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    torch.distributed.destroy_process_group()
    if not losses[-1] < losses[0] / 2:
        raise Failed(f"the loss did not halve: {losses}")
    return (
        f"a GPT of Transformer Engine's layers trains in bfloat16: loss {losses[0]:.2f} to {losses[-1]:.2f}"
    )


def _require_bfloat16(manifest: Manifest) -> None:
    if float(usable_gpus(manifest)[0]["capability"]) < 8:
        raise Skipped("the first GPU has no bfloat16")


def _join(backend: str, rank: int) -> None:
    from megatron.core import parallel_state
    from torch import distributed

    distributed.init_process_group(backend, rank=rank)
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=distributed.get_world_size())


def _config(**settings: Any) -> Any:
    from megatron.core.transformer import TransformerConfig

    return TransformerConfig(num_layers=1, hidden_size=WIDTH, num_attention_heads=RANKS, **settings)


def _compare_with_whole_layers(rank: int) -> None:
    import torch
    from megatron.core import dist_checkpointing, parallel_state, tensor_parallel

    _join("gloo", rank)
    torch.manual_seed(0)
    config = _config(tensor_model_parallel_size=RANKS, use_cpu_initialization=True)
    shared = {"config": config, "init_method": config.init_method, "bias": False, "skip_bias_add": False}
    up = tensor_parallel.ColumnParallelLinear(WIDTH, WIDTH, **shared)
    down = tensor_parallel.RowParallelLinear(WIDTH, WIDTH, input_is_parallel=True, **shared)
    inputs = torch.randn(TOKENS, 1, WIDTH, requires_grad=True)
    result = down(up(inputs)[0].relu())[0]

    replicas = {"dp_cp_group": parallel_state.get_data_parallel_group(with_context_parallel=True)}
    shards = up.sharded_state_dict("up.", (), replicas) | down.sharded_state_dict("down.", (), replicas)
    dist_checkpointing.save(shards, "checkpoint")
    unsplit = {
        name: dist_checkpointing.ShardedTensor.from_rank_offsets(
            name, torch.zeros(WIDTH, WIDTH), replica_id=rank
        )
        for name in ("up.weight", "down.weight")
    }
    whole = dist_checkpointing.load(unsplit, "checkpoint")
    expected = (inputs @ whole["up.weight"].T).relu() @ whole["down.weight"].T
    require_close("the split MLP's output", result, expected, FLOAT32_ERROR)
    gradients = [torch.autograd.grad(output.sum(), inputs)[0] for output in (result, expected)]
    require_close("the split MLP's gradient", gradients[0], gradients[1], FLOAT32_ERROR)
