"""Layers in fp8 and with 4-bit weights, beside `torch._scaled_mm`, DeepGEMM and Humming."""

import math

import macrotile
import torch

from .layer import Kind, Layer, Tensor, normal

# The side of a block of fp8, and the size of a group of 4-bit weights.
BLOCK = 128
# Hopper keeps about 14 bits while it adds 128 products.
FP8_SUM_ERROR = 4e-3
INT4_WEIGHTS = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": BLOCK}
INT4 = {
    "quant_method": "compressed-tensors",
    "format": "naive-quantized",
    "config_groups": {"all": {"weights": INT4_WEIGHTS}},
}


def fp8_rows(tokens: int, out: int, depth: int) -> Layer:
    x, w = (normal(rows, depth).to(torch.float8_e4m3fn) for rows in (tokens, out))
    scale_x = torch.rand(tokens, 1, device="cuda") + 0.5
    scale_w = (torch.rand(1, out, device="cuda") + 0.5) * depth**-0.5
    y = normal(tokens, out)
    return Layer(
        lambda: macrotile.matmul(x, w.T, scale_a=scale_x, scale_b=scale_w, out=y),
        {"torch": lambda: torch._scaled_mm(x, w.T, scale_x, scale_w, out_dtype=y.dtype, out=y)},
        lambda: x.float() @ w.float().T * scale_x * scale_w,
        sum_error=FP8_SUM_ERROR,
    )


def fp8_blocks(tokens: int, out: int, depth: int) -> Layer:
    import deep_gemm

    x, w = (normal(rows, depth).to(torch.float8_e4m3fn) for rows in (tokens, out))
    # Both peers want the scales of `x` in column-major order.
    scale_x = (torch.rand(depth // BLOCK, tokens, device="cuda") + 0.5).T
    scale_w = (
        torch.rand(math.ceil(out / BLOCK), depth // BLOCK, device="cuda") + 0.5
    ) * depth**-0.5
    y = normal(tokens, out)

    def deepgemm() -> Tensor:
        deep_gemm.fp8_gemm_nt((x, scale_x), (w, scale_w), y)
        return y

    def expected() -> Tensor:
        of_w = scale_w.repeat_interleave(BLOCK, 0)[:out].repeat_interleave(BLOCK, 1)
        return (x.float() * scale_x.repeat_interleave(BLOCK, 1)) @ (w.float() * of_w).T

    return Layer(
        lambda: macrotile.matmul(x, w.T, scale_a=scale_x, scale_b=scale_w.T, out=y),
        {
            "torch": lambda: torch._scaled_mm(x, w.T, scale_x, scale_w.T, out_dtype=y.dtype, out=y),
            "deepgemm": deepgemm,
        },
        expected,
        sum_error=FP8_SUM_ERROR,
    )


def int4(tokens: int, out: int, depth: int) -> Layer:
    from humming.layer import HummingLayer

    x, y = normal(tokens, depth), normal(tokens, out)
    # Each group reaches -7 and 7 times a power of two, so Humming's rounding changes no value.
    codes = torch.randint(-7, 8, (out, depth), device="cuda", dtype=torch.int8)
    codes[:, ::BLOCK], codes[:, 1::BLOCK] = -7, 7
    exponents = torch.randint(-10, -7, (out, depth // BLOCK), device="cuda")
    scales = (2.0**exponents).to(x.dtype)
    w = codes * scales.repeat_interleave(BLOCK, 1)
    packed = macrotile.from_checkpoint({"w.weight": codes, "w.weight_scale": scales}, "w", INT4)
    config = {"dtype": "int4", "group_size": BLOCK}
    peer = HummingLayer(out, depth, weight_config=config, torch_dtype=x.dtype).cuda()
    peer.load_from_unquantized(w)
    peer.transform()
    return Layer(
        lambda: macrotile.matmul(x, packed, out=y),
        {"humming": lambda: peer(x, outputs=y)},
        lambda: x.float() @ w.float().T,
    )


KINDS: dict[str, Kind] = {"fp8_rows": fp8_rows, "fp8_blocks": fp8_blocks, "int4": int4}
