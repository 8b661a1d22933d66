"""The GPU time of one token in the linear layers of an 8B Llama, in bf16 and quantised."""

import argparse
import statistics
from typing import Any

import macrotile.torch
import torch
from steps import kernel_times

# In and out of a block's q, k, v, o, gate, up and down.
SIZES = [(4096, out) for out in (4096, 1024, 1024, 4096, 14336, 14336)] + [(14336, 4096)]
# Enough that even their 4-bit weights are many times the size of the cache.
BLOCKS = 4
STEPS = 12


def block_us(layers: Any) -> float:
    inputs = [torch.randn(1, it.in_features, device="cuda").bfloat16() for it in layers]

    def step() -> list[Any]:
        return [layer(x) for layer, x in zip(layers, inputs, strict=True)]

    step()
    times: list[float] = [sum(ms for _, ms in kernel_times(step)) for _ in range(STEPS)]
    return 1000 * statistics.median(times) / BLOCKS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("format", nargs="?", default="int4")
    format = parser.parse_args().format
    torch.set_grad_enabled(False)
    options = {"bias": False, "device": "cuda", "dtype": torch.bfloat16}
    layers = torch.nn.ModuleList(torch.nn.Linear(*sizes, **options) for sizes in BLOCKS * SIZES)
    theirs = block_us(layers)
    ours = block_us(macrotile.torch.quantize(layers, format))
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"A block: {theirs:.1f} us in bf16, {ours:.1f} us in {format}, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
