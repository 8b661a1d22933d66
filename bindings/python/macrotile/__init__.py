"""GEMM for AMD and NVIDIA GPUs: `matmul`, and `macrotile.torch.enable()` for PyTorch."""

import importlib
import math
import sys
from types import ModuleType
from typing import Any, TypeVar

import numpy

from . import _arrays, _dlpack
from ._framework import Framework, named
from ._native import __version__
from ._setup import is_batch_invariant, set_batch_invariant, use_bundle

__all__ = ["__version__", "is_batch_invariant", "matmul", "set_batch_invariant", "use_bundle"]

_Array = TypeVar("_Array")
_NUMBERS = (int, float)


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
    """
    framework = _framework_of(a)
    adopt = framework.adopt
    left, right = adopt(a, "a"), adopt(b, "b")
    vector = None if bias is None else adopt(bias, "bias")
    returned: _Array
    is_linear = out is c is gate is aux is scale_a is scale_b is gate_bias is gate_scale is None
    if is_linear and out_dtype is beta is None and type(alpha) is int and alpha == 1:
        returned = framework.finish(
            framework.product(left, right, vector, activation), a, None, None
        )
        return returned

    arrays = named(left, right, vector)
    if out is not None:
        arrays["out"] = adopt(out, "out")
    if c is not None:
        arrays["c"] = arrays["out"] if c is out else adopt(c, "c")
    if gate is not None:
        arrays["gate"] = adopt(gate, "gate")
    if aux is not None:
        arrays["aux"] = adopt(aux, "aux")
    if scale_a is not None:
        arrays["scale_a"] = adopt(scale_a, "scale_a")
    if scale_b is not None:
        arrays["scale_b"] = adopt(scale_b, "scale_b")
    if gate_bias is not None:
        arrays["gate_bias"] = adopt(gate_bias, "gate_bias")
    if gate_scale is not None:
        arrays["gate_scale"] = adopt(gate_scale, "gate_scale")
    if type(alpha) not in _NUMBERS:
        alpha = _scalar(framework, arrays, "alpha", alpha)
    if beta is None:
        beta = 0 if c is None else 1
    else:
        if type(beta) not in _NUMBERS:
            beta = _scalar(framework, arrays, "beta", beta)
        if c is None and beta != 0:
            if out is None:
                raise ValueError("beta is not 0, so c or out is needed")
            arrays["c"] = arrays["out"]
    result = framework.multiply(arrays, alpha, beta, activation, out_dtype)
    returned = framework.finish(result, a, out, aux)
    return returned


def _scalar(framework: Framework, arrays: dict[str, Any], name: str, value: Any) -> Any:
    """The value of alpha or beta. One on the device joins `arrays`, and 1 stands in for it."""
    if not hasattr(value, "__dlpack_device__"):
        return value
    if framework.is_on_device(value) or _dlpack.place_of(value, name)[0] not in _dlpack.HOST_KINDS:
        arrays[name] = framework.adopt(value, name)
        return 1
    array = value if hasattr(value, "item") else numpy.from_dlpack(value)
    if math.prod(array.shape) != 1:
        raise ValueError(f"{name} has shape {list(array.shape)}, and must have one element")
    return array.item()


def _framework_of(a: Any) -> Framework:
    # A framework that is not loaded cannot have made `a`.
    torch = sys.modules.get("torch")
    if torch and isinstance(a, torch.Tensor):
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


def __getattr__(name: str) -> ModuleType:
    # `import macrotile` does not load PyTorch, but `macrotile.torch` works without another import.
    if name == "torch":
        return importlib.import_module("macrotile.torch")
    raise AttributeError(f"module 'macrotile' has no attribute {name!r}")
