"""GEMM for AMD and NVIDIA GPUs: `matmul`, and `macrotile.torch.enable()` for PyTorch."""

import importlib
import sys
from types import ModuleType
from typing import Any, TypeVar

import numpy

from . import _arrays, _dlpack
from ._call import multiply
from ._checkpoints import from_checkpoint
from ._framework import Framework
from ._native import __version__
from ._setup import is_batch_invariant, set_batch_invariant, use_bundle, warm_up
from ._weights import PackedWeight, quantize

__all__ = [
    "PackedWeight",
    "__version__",
    "from_checkpoint",
    "grouped_matmul",
    "is_batch_invariant",
    "matmul",
    "quantize",
    "set_batch_invariant",
    "use_bundle",
    "warm_up",
]

_Array = TypeVar("_Array")
_OPTIONAL_ARRAYS = {
    "out",
    "c",
    "bias",
    "gate",
    "aux",
    "scale_a",
    "scale_b",
    "gate_bias",
    "gate_scale",
    "scale_out",
    "amax",
}


def matmul(
    a: _Array,
    b: Any,
    *,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = 1,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    gate: Any = None,
    aux: Any = None,
    scale_a: Any = None,
    scale_b: Any = None,
    gate_bias: Any = None,
    gate_scale: Any = None,
    scale_out: Any = None,
    amax: Any = None,
) -> _Array:
    """Returns `activation(alpha * scale_a * scale_b * (a @ b) + beta * c + bias)`.

    The operands are NumPy arrays or DLPack tensors, all on one device, and their shapes follow
    NumPy's rules. The result is `out`, or else a new array of `a`'s kind and of `out_dtype`.

    `alpha` and `beta` are numbers or one-element tensors. `beta` is 1 if `c` is given, and
    otherwise 0. With `beta=0` the values of `c` are not read. Without `c`, `beta` scales what
    `out` holds. `activation` is a name, such as `"relu"` or `"gelu"`.

    With a `gate`, shaped as `b`, the result is `activation(a @ gate) * (a @ b)`. `gate_bias` and
    `gate_scale` are to it what `bias` and `scale_b` are to `b`. `aux` receives the activation's
    argument.

    `b` and `gate` may be weights from `quantize`. float8 factors take scales for blocks too. A
    float8 result is multiplied by `scale_out`, and `amax` gets its largest unscaled magnitude.

    With PyTorch's tensors it records gradients, and `torch.compile` traces it as one operator.
    """
    returned: _Array
    is_linear = out is c is gate is aux is scale_a is scale_b is gate_bias is gate_scale is None
    if (
        is_linear
        and out_dtype is beta is scale_out is amax is None
        and type(alpha) is int
        and alpha == 1
    ):
        framework = _framework_of(a, b, bias)
        adopt = framework.adopt
        left, right = adopt(a, "a"), adopt(b, "b")
        vector = None if bias is None else adopt(bias, "bias")
        result = framework.product(left, right, vector, activation)
        returned = framework.finish(result, a, None, ())
        return returned

    given = {
        "bias": bias,
        "out": out,
        "c": c,
        "gate": gate,
        "aux": aux,
        "scale_a": scale_a,
        "scale_b": scale_b,
        "gate_bias": gate_bias,
        "gate_scale": gate_scale,
        "scale_out": scale_out,
        "amax": amax,
    }
    framework = _framework_of(a, b, alpha, beta, *given.values())
    returned = multiply(framework, a, b, given, alpha, beta, activation, out_dtype)
    return returned


def grouped_matmul(
    a: _Array,
    b: Any,
    offsets: Any,
    *,
    rows: Any = None,
    out_rows: Any = None,
    out_dtype: Any = None,
    alpha: Any = 1,
    beta: Any = None,
    activation: str | None = None,
    **arrays: Any,
) -> _Array:
    """`matmul` for groups of different sizes. `offsets` has each one's end, in int32.

    (M, K) by (G, K, N) cuts the rows, (G, M, K) by (K, N) cuts the columns, and (M, K) by (K, N)
    cuts k and gives (G, M, N). Results past the last end are zero.

    The keywords are `matmul`'s. A bias or a scale may have a first axis of G. Where rows are cut,
    `rows` takes `a[rows]` in place of `a`, and the product's row i goes to `out_rows[i]`.
    """
    if unknown := arrays.keys() - _OPTIONAL_ARRAYS:
        raise TypeError(f"grouped_matmul() got an unexpected keyword argument {unknown.pop()!r}")
    if offsets is None:
        raise TypeError("offsets is None, and must be an array")
    given = arrays | {"offsets": offsets, "rows": rows, "out_rows": out_rows}
    framework = _framework_of(a, b, alpha, beta, *arrays.values())
    returned: _Array = multiply(framework, a, b, given, alpha, beta, activation, out_dtype)
    return returned


def _framework_of(a: Any, *others: Any) -> Framework:
    # A framework that is not loaded cannot have made `a`.
    torch = sys.modules.get("torch")
    if torch and isinstance(a, torch.Tensor):
        if torch.compiler.is_compiling() or (torch.is_grad_enabled() and _trains(a, *others)):
            from .torch.custom_op import Recorded

            return Recorded(a.device)
        name = "macrotile._tensors"
        tensors = sys.modules.get(name) or importlib.import_module(name)
        framework: Framework = tensors.framework_of(a)
        return framework
    cupy = sys.modules.get("cupy")
    if cupy and isinstance(a, cupy.ndarray):
        return _arrays.CuPy(cupy, a.device.id)
    if isinstance(a, numpy.ndarray) or _dlpack.place_of(a, "a")[0] in _dlpack.HOST_KINDS:
        return _arrays.NumPy()
    return _dlpack.DLPack(_dlpack.place_of(a, "a"))


def _trains(*operands: Any) -> bool:
    for operand in operands:
        if operand is not None and getattr(operand, "requires_grad", False):
            return True
    return False


def __getattr__(name: str) -> ModuleType:
    # `import macrotile` does not load PyTorch, but `macrotile.torch` works without another import.
    if name == "torch":
        return importlib.import_module("macrotile.torch")
    raise AttributeError(f"module 'macrotile' has no attribute {name!r}")
