"""PyTorch's operators for float8 and int8. Each takes its namesake's arguments."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from .. import _tensors
from .._framework import named
from .routing import Declined

# Recipes, as lists of `ScalingType`'s values.
_TENSOR, _ROWS, _BLOCK_1X128, _BLOCK_128X128 = [0], [1], [4], [5]
_BLOCK = 128


def int_mm(a: Any, b: Any, *, out: Any = None) -> Any:
    if a.dtype is not torch.int8:
        raise Declined(f"{_tensors.TYPE_NAMES[a.dtype]} is not routed")
    return _multiply(named(a, b, None), torch.int32, out)


def scaled_mm(
    a: Any,
    b: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> Any:
    if any(not it.dtype.is_floating_point or it.element_size() != 1 for it in (a, b)):
        raise Declined("only float8 factors are routed")
    if use_fast_accum:
        raise Declined("our sums are always promoted, which use_fast_accum waives")
    if scale_a.dtype is not torch.float32 or scale_b.dtype is not torch.float32:
        raise Declined("only float32 scales are routed")
    (m, k), n = a.shape, b.shape[-1]
    by_lines = (scale_a.numel() == 1 or scale_a.shape == (m, 1)) and (
        scale_b.numel() == 1 or scale_b.shape == (1, n)
    )
    by_blocks = scale_a.shape in _block_shapes(m, k) and scale_b.shape[::-1] in _block_shapes(n, k)
    # `matmul` would broadcast other shapes, which PyTorch refuses.
    if not (by_lines or by_blocks):
        raise ValueError("the scales fit no recipe")
    if out_dtype is None:
        out_dtype = a.dtype if out is None else out.dtype
    arrays = named(a, b, None if bias is None else bias.flatten())
    arrays |= {"scale_a": scale_a, "scale_b": scale_b}
    if out_dtype.itemsize == 1:
        # For a wider result, every release ignores it.
        if scale_result is not None:
            raise Declined("PyTorch's releases differ on whether scale_result applies")
        if bias is not None:
            arrays["bias"] = arrays["bias"].float()
    return _multiply(arrays, out_dtype, out)


def scaled_mm_v2(
    a: Any,
    b: Any,
    scales_a: Sequence[Any],
    recipe_a: Sequence[int],
    swizzle_a: Sequence[int],
    scales_b: Sequence[Any],
    recipe_b: Sequence[int],
    swizzle_b: Sequence[int],
    bias: Any,
    out_dtype: Any,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> Any:
    if any(swizzle_a) or any(swizzle_b) or contraction_dim:
        raise Declined("swizzled scales and contraction_dim are not routed")
    recipes = list(recipe_a), list(recipe_b)
    if any(it not in (_TENSOR, _ROWS, _BLOCK_1X128, _BLOCK_128X128) for it in recipes):
        raise Declined("only scales by tensor, row or blocks of 128 are routed")
    (scale_a,), (scale_b,), (m, k), n = scales_a, scales_b, a.shape, b.shape[-1]
    if any(it in (_BLOCK_1X128, _BLOCK_128X128) for it in recipes):
        scale_a = _by_lines(scale_a, recipes[0], m, k)
        scale_b = _by_lines(scale_b, recipes[1], n, k).T
    return scaled_mm(a, b, scale_a, scale_b, bias, None, out_dtype, use_fast_accum, out=out)


def _block_shapes(lines: int, k: int) -> list[tuple[int, int]]:
    """Those of a factor's scales for blocks of 1x128 and of 128x128, with k last."""
    return [(count, math.ceil(k / _BLOCK)) for count in (lines, math.ceil(lines / _BLOCK))]


def _by_lines(scale: Any, recipe: list[int], lines: int, k: int) -> Any:
    """Version 2's block scales with k last. Those of 128x128 come with k first, and padded."""
    by_line, (blocks, along_k) = _block_shapes(lines, k)
    if recipe == _BLOCK_1X128 and scale.shape == by_line:
        return scale
    if recipe == _BLOCK_128X128 and scale.shape == (along_k + -along_k % 4, blocks):
        return scale[:along_k].T
    raise ValueError("the scales do not fit their recipe")


def _multiply(arrays: dict[str, Any], out_dtype: Any, out: Any) -> Any:
    a, b = arrays["a"], arrays["b"]
    if out is not None:
        arrays["out"] = out
    if a.ndim != 2 or b.ndim != 2 or any(it.device != a.device for it in arrays.values()):
        raise ValueError("the factors must be matrices, and all must be on one device")
    return _tensors.on_gpu(a.get_device()).multiply(arrays, 1, 0, None, out_dtype)
