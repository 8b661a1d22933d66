"""PyTorch's operators for float8 and int8. Each takes its namesake's arguments."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _tensors
from .._framework import named
from .routing import Declined

# `ScalingType`'s values for one scale, and for one in each row or column.
_VECTOR_RECIPES = ([0], [1])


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
    if a.dtype != b.dtype or not a.dtype.is_floating_point or a.element_size() != 1:
        raise Declined("only two factors of one float8 type are routed")
    if out_dtype is None or out_dtype.itemsize == 1 or scale_result is not None:
        raise Declined("a float8 result is not routed")
    if use_fast_accum:
        raise Declined("our sums are always promoted, which use_fast_accum waives")
    for scale, vector in ((scale_a, (a.shape[0], 1)), (scale_b, (1, b.shape[-1]))):
        if scale.dtype is not torch.float32 or (scale.numel() != 1 and scale.shape != vector):
            raise Declined("block scales are not routed")
    arrays = named(a, b, None if bias is None else bias.flatten())
    return _multiply(arrays | {"scale_a": scale_a, "scale_b": scale_b}, out_dtype, out)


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
    if any(list(it) not in _VECTOR_RECIPES for it in (recipe_a, recipe_b)):
        raise Declined("block scales are not routed")
    if any(swizzle_a) or any(swizzle_b) or contraction_dim:
        raise Declined("swizzled scales and contraction_dim are not routed")
    (scale_a,), (scale_b,) = scales_a, scales_b
    return scaled_mm(a, b, scale_a, scale_b, bias, None, out_dtype, use_fast_accum, out=out)


def _multiply(arrays: dict[str, Any], out_dtype: Any, out: Any) -> Any:
    a, b = arrays["a"], arrays["b"]
    if out is not None:
        arrays["out"] = out
    if a.ndim != 2 or b.ndim != 2 or any(it.device != a.device for it in arrays.values()):
        raise ValueError("the factors must be matrices, and all must be on one device")
    return _tensors.on_gpu(a.get_device()).multiply(arrays, 1, 0, None, out_dtype)
