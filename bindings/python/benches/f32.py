"""The accuracy of f32 products beside cuBLAS's, and the GPU time of training BERT-base in f32."""

import sys
from collections.abc import Callable
from typing import Any

import macrotile
import macrotile.torch
import torch
from steps import kernel_times, train
from transformers import BertConfig, BertForMaskedLM

Tensor = Any
# Large enough for bf16 slices to be the fastest way at every depth.
SIDE = 4096
DEPTHS = (256, 1024, 4096, 16384, 65536)
STEPS = 4

DATA: dict[str, Callable[[int, int], Tensor]] = {
    "normal": lambda *shape: torch.randn(shape),
    "uniform in [0, 1)": lambda *shape: torch.rand(shape),
    "normal times exp(6 normal)": lambda *shape: (
        torch.randn(shape) * (6 * torch.randn(shape)).exp()
    ),
}


def ran_on_slices(a: Tensor, b: Tensor) -> bool:
    name, _ = max(kernel_times(lambda: macrotile.matmul(a, b)), key=lambda kernel: kernel[1])
    return "sliced" in name


def print_errors() -> None:
    """RMS errors, in units of 2^-24 of the sum of |a||b|."""
    print(f"{'data':28}{'k':>7}{'ours':>8}{'cuBLAS':>8}")
    for name, draw in DATA.items():
        for depth in DEPTHS:
            a, b = draw(SIDE, depth), draw(depth, SIDE)
            rows, columns = a[:512].double(), b[:, :512].double()
            exact, unit = rows @ columns, rows.abs() @ columns.abs() * 2**-24
            ours, peer = (
                ((result[:512, :512] - exact) / unit).square().mean().sqrt().item()
                for result in (macrotile.matmul(a, b), a @ b)
            )
            note = "" if ran_on_slices(a, b) else "  (the native kernel ran)"
            print(f"{name:28}{depth:7}{ours:8.2f}{peer:8.2f}{note}")


def check_special_values() -> None:
    a, identity = torch.randn(SIDE, SIDE), torch.eye(SIDE)
    assert ran_on_slices(a, identity) and macrotile.matmul(a, identity).equal(a)
    for value in (torch.inf, torch.nan, 1e-42, torch.finfo(torch.float32).max):
        a[5, 7] = value
        expected = (a.double() @ identity.double()).float()
        found = macrotile.matmul(a, identity)
        torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    print(
        "A product with the identity is exact, with Inf, NaN, a subnormal or the largest f32 too."
    )


def time_bert() -> None:
    config = BertConfig()
    model, batches = BertForMaskedLM(config), torch.randint(config.vocab_size, (STEPS, 16, 512))

    def measure() -> tuple[Tensor, float]:
        losses, step = train(model, batches)
        return losses, sum(ms for _, ms in kernel_times(step))

    own_losses, own_ms = measure()
    macrotile.torch.enable()
    losses, ms = measure()
    apart = float((losses / own_losses - 1).abs().max())
    print(f"BERT-base, 16 x 512: {own_ms:.1f} ms, and {ms:.1f} ms with enable(): {own_ms / ms:.2f}")
    print(f"Losses agree within {apart:.1e}")
    if not apart < 1e-5:
        sys.exit("the losses differ by more than rounding")


if __name__ == "__main__":
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print_errors()
    check_special_values()
    time_bert()
