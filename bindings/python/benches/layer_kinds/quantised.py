"""Layers in fp8, beside `torch._scaled_mm`."""

import macrotile
import torch

from .layer import Kind, Layer, normal


def fp8_rows(tokens: int, out: int, depth: int) -> Layer:
    x, w = (normal(rows, depth).to(torch.float8_e4m3fn) for rows in (tokens, out))
    scale_x = torch.rand(tokens, 1, device="cuda") + 0.5
    scale_w = (torch.rand(1, out, device="cuda") + 0.5) * depth**-0.5
    y = normal(tokens, out)
    return Layer(
        lambda: macrotile.matmul(x, w.T, scale_a=scale_x, scale_b=scale_w, out=y),
        {"torch": lambda: torch._scaled_mm(x, w.T, scale_x, scale_w, out_dtype=y.dtype, out=y)},
        lambda: x.float() @ w.float().T * scale_x * scale_w,
        # Hopper keeps about 14 bits while it adds 128 products.
        sum_error=4e-3,
    )


KINDS: dict[str, Kind] = {"fp8_rows": fp8_rows}
