"""The time that one layer's first calls wait for the compiler, with an empty cache."""

import os
import tempfile
import time

import macrotile
import torch

TOKENS = (1, 2, 5, 8, 16, 33, 64, 100, 128, 256, 512, 1000, 2048, 5000)


def main() -> None:
    weight = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda")
    inputs = torch.randn(max(TOKENS), 4096, dtype=torch.bfloat16, device="cuda")
    torch.cuda.synchronize()
    seconds = []
    for tokens in TOKENS:
        start = time.perf_counter()
        macrotile.matmul(inputs[:tokens], weight.T)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    print(" ".join(f"{tokens}: {each:.2f}" for tokens, each in zip(TOKENS, seconds, strict=True)))
    print(f"{sum(seconds):.2f} s in all, on {len(os.sched_getaffinity(0))} cores")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ["MACROTILE_CACHE"] = cache
        main()
