"""Dense layers with an epilogue, beside cuBLAS."""

from typing import Any

import macrotile
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

from .layer import Kind, Layer, Tensor, inputs, normal


def biased(activation: Any, tokens: int, out: int, depth: int) -> Layer:
    (x, w), bias, y = inputs(tokens, out, depth), normal(out), normal(tokens, out)
    is_gelu = activation == "gelu"

    def expected() -> Tensor:
        argument = x.float() @ w.float().T + bias
        return F.gelu(argument, approximate="tanh") if is_gelu else argument.relu()

    return Layer(
        lambda: macrotile.matmul(x, w.T, bias=bias, activation=activation, out=y),
        {"cublas": lambda: torch._addmm_activation(bias, x, w.T, use_gelu=is_gelu, out=y)},
        expected,
    )


def residual(tokens: int, out: int, depth: int) -> Layer:
    (x, w), r = inputs(tokens, out, depth), normal(tokens, out)
    return Layer(
        lambda: macrotile.matmul(x, w.T, c=r, out=r),
        {"cublas": lambda: r.addmm_(x, w.T)},
        lambda: r.float() + x.float() @ w.float().T,
    )


def accumulate(tokens: int, out: int, depth: int) -> Layer:
    x, g = normal(tokens, depth), normal(tokens, out, scale=tokens**-0.5)
    dw = normal(out, depth, dtype=torch.float32)
    return Layer(
        lambda: macrotile.matmul(g.T, x, c=dw, out=dw),
        {"cublas": lambda: torch.addmm(dw, g.T, x, torch.float32, out=dw)},
        lambda: dw + g.float().T @ x.float(),
    )


@triton.jit  # type: ignore[untyped-decorator]
def gate_kernel(both: tl.tensor, y: tl.tensor, out: tl.tensor, block: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    live = columns < out
    gate = tl.load(both + 2 * row * out + columns, live).to(tl.float32)
    value = tl.load(both + (2 * row + 1) * out + columns, live).to(tl.float32)
    tl.store(y + row * out + columns, (gate * tl.sigmoid(gate) * value).to(tl.bfloat16), live)


def gated_silu(tokens: int, out: int, depth: int) -> Layer:
    (x, w), both, y = inputs(tokens, 2 * out, depth), normal(tokens, 2 * out), normal(tokens, out)

    def peer() -> Tensor:
        torch.mm(x, w.T, out=both)
        gate_kernel[tokens, triton.cdiv(out, 1024)](both, y, out, 1024)
        return y

    return Layer(
        lambda: macrotile.matmul(x, w[out:].T, gate=w[:out].T, activation="silu", out=y),
        {"cublas+gate": peer},
        lambda: F.silu(x.float() @ w[:out].float().T) * (x.float() @ w[out:].float().T),
    )


KINDS: dict[str, Kind] = {
    "bias_relu": lambda *sizes: biased("relu", *sizes),
    "bias_gelu": lambda *sizes: biased("gelu", *sizes),
    "residual": residual,
    "accumulate": accumulate,
    "gated_silu": gated_silu,
}
