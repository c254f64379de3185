"""One rank of an all-reduce that verifies its sum and measures bus bandwidth.

Start it with torchrun or deepspeed, or set RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT.
Rank 0 prints one line, `ALLREDUCE {json}`. A rank that knows of a wrong sum exits with 1.
"""

import argparse
import json
import os
import sys
import time
from datetime import timedelta
from importlib import import_module
from importlib.util import find_spec
from typing import Any

MARKER = "ALLREDUCE "
DEFAULT_MEGABYTES = {"nccl": 256, "hccl": 256, "gloo": 4}
TIMED_ROUNDS = 5


def read_report(output: str, marker: str = MARKER) -> dict[str, Any] | None:
    """Rank 0's report, from output in which a launcher may have prefixed each line."""
    _, found, rest = output.partition(marker + "{")
    return json.JSONDecoder().raw_decode("{" + rest)[0] if found else None


def bus_gb_per_s(size: int, seconds: float, ranks: int) -> float:
    """nccl-tests' figure, which can be compared with the speed of the slowest link."""
    return size / seconds * 2 * (ranks - 1) / ranks / 1e9


def _best_backend() -> str:
    import torch

    if find_spec("habana_frameworks") and import_module("habana_frameworks.torch.hpu").is_available():
        return "hccl"
    return "nccl" if torch.cuda.is_available() else "gloo"


def _claim_device(backend: str, local_rank: int) -> str:
    import torch

    if backend == "nccl":
        torch.cuda.set_device(local_rank)
        return f"cuda:{local_rank}"
    if backend == "hccl":
        import_module("habana_frameworks.torch.core")
        import_module("habana_frameworks.torch.distributed.hccl")  # registers the backend
        return "hpu"
    return "cpu"


def _measure(device: str, size: int, rank: int, ranks: int) -> tuple[bool, float]:
    import torch
    import torch.distributed as dist

    # Small whole numbers add exactly in float32, and differ by position and by rank.
    weights = [other % 7 + 1 for other in range(ranks)]
    pattern = torch.arange(1, 1025, dtype=torch.float32).repeat(size // 4096).to(device)
    values = pattern * weights[rank]
    dist.all_reduce(values)
    right_here = bool((values == pattern * sum(weights)).all().item())
    wrong_ranks = torch.tensor([float(not right_here)], device=device)
    dist.all_reduce(wrong_ranks)
    right = wrong_ranks.item() == 0 and right_here

    # Devices work asynchronously; reading an element waits for them.
    values.zero_()[0].item()
    started = time.perf_counter()
    for _ in range(TIMED_ROUNDS):
        dist.all_reduce(values)
    values[0].item()
    return right, (time.perf_counter() - started) / TIMED_ROUNDS


def main() -> int:
    parser = argparse.ArgumentParser(prog="allreduce", description=__doc__)
    parser.add_argument("--backend", choices=list(DEFAULT_MEGABYTES), help="default: the best one here")
    parser.add_argument("--megabytes", type=int, help="default: 256 on a device, 4 with gloo")
    parser.add_argument("--timeout", type=int, default=120, help="seconds to wait for the other ranks")
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help="LOCAL_RANK wins")
    options = parser.parse_args()
    if unset := [
        name for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if not os.getenv(name)
    ]:
        parser.error(f"{', '.join(unset)} must be set; torchrun and deepspeed do that")

    import torch.distributed as dist

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    backend = options.backend or _best_backend()
    size = (options.megabytes or DEFAULT_MEGABYTES[backend]) * 2**20
    device = _claim_device(backend, int(os.environ.get("LOCAL_RANK", options.local_rank)))
    dist.init_process_group(backend, rank=rank, world_size=ranks, timeout=timedelta(seconds=options.timeout))
    right, seconds = _measure(device, size, rank, ranks)
    if rank == 0:
        report = {
            "backend": backend,
            "ranks": ranks,
            "ok": right,
            "bytes": size,
            "seconds": round(seconds, 6),
            "bus_gb_per_s": round(bus_gb_per_s(size, seconds, ranks), 3),
        }
        print(MARKER + json.dumps(report), flush=True)
    dist.barrier()
    # torch 2.3 can deadlock while it destroys a gloo group, whose threads wait for the GIL that it holds.
    if backend != "gloo":
        dist.destroy_process_group()
    if not right:
        print(f"error: rank {rank}: the {backend} all-reduce gave a wrong sum", file=sys.stderr)
    return 0 if right else 1


if __name__ == "__main__":
    status = main()
    sys.stderr.flush()
    os._exit(status)  # a normal exit would destroy that group
