"""The host's time to enqueue a small product, with and without `macrotile.torch.enable()`."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import macrotile
import torch
from steps import routing

ROUNDS, CALLS = 50, 200


def host_us(matmul: Callable[[Any, Any], Any], is_routed: bool) -> float:
    a = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    with routing(is_routed):
        start = time.perf_counter()
        for _ in range(CALLS):
            matmul(a, a)
        return (time.perf_counter() - start) / CALLS * 1e6


if __name__ == "__main__":
    variants = {
        "torch.matmul": (torch.matmul, False),
        "torch.matmul, routed": (torch.matmul, True),
        "macrotile.matmul": (macrotile.matmul, False),
    }
    # They take turns, since a shared host's speed changes from second to second.
    rounds = [[host_us(*variant) for variant in variants.values()] for _ in range(ROUNDS)]
    for name, costs in zip(variants, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.median(costs):.1f} us")
