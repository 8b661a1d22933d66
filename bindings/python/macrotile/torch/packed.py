"""Packed weights in our operators, which take their lines as a tensor and their packing by name."""

from typing import Any

import torch

from .._packed_operand import PackedOperand
from .._packing import Packing
from .._weights import PackedWeight


def unwrap(arrays: dict[str, Any]) -> tuple[dict[str, Any], str | None]:
    """A call's arrays as tensors, and any packing of `b` and the gate."""
    a, b = arrays["a"], arrays["b"]
    gate = arrays.get("gate", b)
    if not isinstance(b, PackedOperand) and not isinstance(gate, PackedOperand):
        return arrays, None
    if gate.dtype != b.dtype or gate.shape != b.shape:
        raise ValueError("gate must have the shape of b, and be packed as it is")
    # The operators take k from `a`.
    if a.ndim == 0 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")
    lines = {name: arrays[name].lines for name in ("b", "gate") if name in arrays}
    return arrays | lines, b.dtype


def wrap(factor: Any, packing: str | None, a: Any) -> Any:
    """An operator's `b` or gate, as `matmul` takes it."""
    if factor is None or packing is None:
        return factor
    return PackedWeight(factor, Packing.named(packing, a.shape[-1]))


def identity(packing: str, k: int, like: Any) -> Any:
    """A weight's product with this is its values, decoded on its own device."""
    return torch.eye(k, dtype=getattr(torch, packing.partition(":")[0]), device=like.device)
