"""PyTorch's product operators. Each takes its namesake's arguments, and gives its result."""

from typing import Any

import torch

from .. import _tensors
from .._framework import named
from .routing import Declined

_ROUTED_TYPES = frozenset(
    (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.cfloat, torch.cdouble)
)
_RANKS = "an operand has the wrong number of axes or entries"


def mm(a: Any, b: Any, *, out: Any = None) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(_RANKS)
    return _product(a, b, out)


def addmm(c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1, out: Any = None) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(_RANKS)
    return _product(a, b, out, c, alpha, beta)


def addmm_activation(
    c: Any,
    a: Any,
    b: Any,
    *,
    beta: complex = 1,
    alpha: complex = 1,
    use_gelu: bool = False,
    out: Any = None,
) -> Any:
    if a.ndim != 2 or b.ndim != 2:
        raise ValueError(_RANKS)
    # On a GPU, this operator's GELU is the tanh form.
    return _product(a, b, out, c, alpha, beta, "gelu" if use_gelu else "relu")


def bmm(a: Any, b: Any, *, out: Any = None) -> Any:
    _check_batches(a, b)
    return _product(a, b, out)


def baddbmm(
    c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1, out: Any = None
) -> Any:
    _check_batches(a, b)
    return _product(a, b, out, c, alpha, beta)


def addbmm(
    c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1, out: Any = None
) -> Any:
    _check_batches(a, b)
    tensors_for(a, b, c, out)
    if a.shape[2] != b.shape[1]:
        raise ValueError("the entries cannot be multiplied")
    # Side by side along k the entries are one product, whose sum is rounded once.
    return _product(a.transpose(0, 1).flatten(1), b.flatten(0, 1), out, c, alpha, beta)


def mv(a: Any, b: Any, *, out: Any = None) -> Any:
    if a.ndim != 2 or b.ndim != 1:
        raise ValueError(_RANKS)
    return _product(a, b, out)


def addmv(c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1, out: Any = None) -> Any:
    if a.ndim != 2 or b.ndim != 1:
        raise ValueError(_RANKS)
    return _product(a, b, out, c, alpha, beta)


def dot(a: Any, b: Any, *, out: Any = None) -> Any:
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(_RANKS)
    return _product(a, b, out)


def vdot(a: Any, b: Any, *, out: Any = None) -> Any:
    return dot(a.conj(), b, out=out)


def grouped_mm(a: Any, b: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    if bias is not None or out_dtype not in (None, a.dtype):
        raise ValueError("PyTorch takes no bias, and no other type of result")
    tensors, arrays = tensors_for(a, b), {"a": a, "b": b}
    if offs is None:
        _check_batches(a, b)
        groups = a.shape[:1]
    elif min(a.ndim, b.ndim) < 2 or offs.device != a.device:
        raise ValueError(_RANKS)
    else:
        arrays["offsets"], groups = offs, offs.shape if a.ndim == b.ndim else ()
    # Compiled code expects PyTorch's own strides, whose rows start on 16 bytes on CUDA.
    columns, step = b.shape[-1], 16 // a.element_size() if torch.version.cuda else 1
    padded = a.new_empty((*groups, a.shape[-2], -(-columns // step) * step))
    arrays["out"] = padded if padded.shape[-1] == columns else padded[..., :columns]
    return tensors.multiply(arrays, 1, 0, None, None)


def tensors_for(a: Any, *others: Any) -> _tensors.GpuTensors:
    """The GPU that multiplies these, which must have one type and one device, or be None."""
    index, dtype = a.get_device(), a.dtype
    if dtype not in _ROUTED_TYPES:
        raise Declined(f"{_tensors.TYPE_NAMES[dtype]} is not routed")
    for other in others:
        # `matmul` takes a wider bias or result, and PyTorch does not.
        if other is not None and (other.dtype is not dtype or other.get_device() != index):
            raise Declined("the operands differ in type or device")
    tensors = _tensors.on_gpu(index)
    # On an MI200, PyTorch keeps small gradients by multiplying float16 as bfloat16. It does so in
    # backward passes, or wherever rocBLAS's environment asks, so it must decide.
    if tensors.flushes_float16 and dtype is torch.float16:
        raise Declined("this GPU flushes float16 subnormals")
    return tensors


def _check_batches(a: Any, b: Any) -> None:
    if a.ndim != 3 or b.ndim != 3 or a.shape[0] != b.shape[0]:
        raise ValueError(_RANKS)


def _product(
    a: Any,
    b: Any,
    out: Any,
    c: Any = None,
    alpha: complex = 1,
    beta: complex = 0,
    activation: str | None = None,
) -> Any:
    tensors, bias = tensors_for(a, b, c, out), None
    if beta == 1 and c.ndim == 1 and b.ndim > 1:
        bias, c, beta = c, None, 0
    if out is None and c is None and alpha == 1:
        return tensors.product(a, b, bias, activation)
    arrays = named(a, b, bias)
    if c is not None:
        arrays["c"] = c
    if out is not None:
        if not out.numel() and out is not c and out is not bias:
            out.resize_((*a.shape[:-1], *b.shape[1:][-1:]))
        arrays["out"] = out
    return tensors.multiply(arrays, alpha, beta, activation, None)
