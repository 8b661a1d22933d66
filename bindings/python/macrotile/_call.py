"""Turns the keywords of a call into adopted arrays and plain scalars, and multiplies those."""

import math
from typing import Any

import numpy

from ._dlpack import HOST_KINDS, place_of
from ._framework import Framework

_NUMBERS = (int, float)


def multiply(
    framework: Framework,
    a: Any,
    b: Any,
    given: dict[str, Any],
    alpha: Any,
    beta: Any,
    activation: str | None,
    out_dtype: Any,
) -> Any:
    """What `matmul` returns. `given` has its other arrays by name, with None for an absent one."""
    adopt = framework.adopt
    arrays = {"a": adopt(a, "a"), "b": adopt(b, "b")}
    for name, array in given.items():
        if array is not None:
            arrays[name] = adopt(array, name)
    if type(alpha) not in _NUMBERS:
        alpha = _scalar(framework, arrays, "alpha", alpha)
    if beta is None:
        beta = 1 if "c" in arrays else 0
    else:
        if type(beta) not in _NUMBERS:
            beta = _scalar(framework, arrays, "beta", beta)
        if "c" not in arrays and beta != 0:
            if "out" not in arrays:
                raise ValueError("beta is not 0, so c or out is needed")
            arrays["c"] = arrays["out"]
    result = framework.multiply(arrays, alpha, beta, activation, out_dtype)
    return framework.finish(result, a, given.get("out"), (given.get("aux"), given.get("amax")))


def _scalar(framework: Framework, arrays: dict[str, Any], name: str, value: Any) -> Any:
    """The value of alpha or beta. One on the device joins `arrays`, and 1 stands in for it."""
    if not hasattr(value, "__dlpack_device__"):
        return value
    if framework.is_on_device(value) or place_of(value, name)[0] not in HOST_KINDS:
        arrays[name] = framework.adopt(value, name)
        return 1
    array = value if hasattr(value, "item") else numpy.from_dlpack(value)
    if math.prod(array.shape) != 1:
        raise ValueError(f"{name} has shape {list(array.shape)}, and must have one element")
    return array.item()
