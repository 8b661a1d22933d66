"""Routes PyTorch's `mm`, `addmm` and `bmm` through Macrotile.

The three kernels are replaced in the dispatcher, below autograd and autocast, so `nn.Linear`,
`@`, `einsum` and their backward passes all arrive here with their types settled and any lazy
negation applied.
"""

import warnings
from typing import Any

import torch

from .._framework import named
from .._tensors import on_gpu

__all__ = ["disable", "enable", "is_enabled"]

_ROUTED_TYPES = frozenset(
    (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.cfloat, torch.cdouble)
)

_library: Any = None


def enable() -> None:
    """From now on, Macrotile computes the matrix products of CUDA and ROCm tensors."""
    _register("CUDA")


def disable() -> None:
    """Gives the products back to PyTorch. Graphs that are already captured stay as they are."""
    global _library
    if _library is not None:
        _library._destroy()
        _library = None


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return _library is not None


def _register(dispatch_key: str) -> None:
    global _library
    if _library is None:
        _library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            # PyTorch warns of any kernel that replaces one of its own.
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in (("mm", _mm), ("addmm", _addmm), ("bmm", _bmm)):
                _library.impl(name, kernel, dispatch_key)


# The `out=` overloads are not replaced, which makes them the way back to PyTorch's kernels.


def _mm(a: Any, b: Any) -> Any:
    result = _route(a, b) if a.ndim == 2 == b.ndim else None
    return torch.mm(a, b, out=a.new_empty(0)) if result is None else result


def _bmm(a: Any, b: Any) -> Any:
    result = _route(a, b) if a.ndim == 3 == b.ndim and a.shape[0] == b.shape[0] else None
    return torch.bmm(a, b, out=a.new_empty(0)) if result is None else result


def _addmm(c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1) -> Any:
    result = None
    if a.ndim == 2 == b.ndim and c.get_device() == a.get_device():
        if c.ndim == 1 and beta == 1:
            result = _route(a, b, None, alpha, 0, c)
        else:
            result = _route(a, b, c, alpha, beta)
    if result is None:
        return torch.addmm(c, a, b, beta=beta, alpha=alpha, out=a.new_empty(0))
    return result


def _route(
    a: Any, b: Any, c: Any = None, alpha: complex = 1, beta: complex = 0, bias: Any = None
) -> Any:
    """The product, or None if PyTorch must compute it or raise its own error."""
    index, dtype = a.get_device(), a.dtype
    if dtype not in _ROUTED_TYPES or b.get_device() != index:
        return None
    try:
        tensors = on_gpu(index)
        # On an MI200, PyTorch keeps small gradients by multiplying float16 as bfloat16. It does
        # so in backward passes, or wherever rocBLAS's environment asks, so it must decide.
        if tensors.flushes_float16 and dtype is torch.float16:
            return None
        # `matmul` takes a float32 bias with narrower types, and PyTorch does not.
        if bias is not None and bias.dtype is not dtype:
            return None
        if c is None and alpha == 1:
            return tensors.product(a, b, bias, None)
        arrays = named(a, b, bias) if c is None else {"a": a, "b": b, "c": c}
        return tensors.multiply(arrays, alpha, beta, None, None)
    except (TypeError, ValueError, torch.cuda.OutOfMemoryError):
        return None
    except (RuntimeError, MemoryError) as error:
        warnings.warn(f"Macrotile leaves a product to PyTorch: {error}", stacklevel=1)
        return None
