"""Recognises our activations in a compiler's graph, where each is a run of small operators.

Models spell GELU in several ways, and each PyTorch decomposes it in its own. So a run is known by
its values and not by its form. Only analytic operators are followed: a run of those cannot agree
with an activation at every probe, and yet bend away between two as a clamp would.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy
import torch
from torch.nn import functional

aten = torch.ops.aten

IN_PYTORCH: dict[str, Callable[[Any], Any]] = {
    "relu": functional.relu,
    "gelu": functools.partial(functional.gelu, approximate="tanh"),
    "gelu_erf": functional.gelu,
    "silu": functional.silu,
}

_MAGNITUDES = numpy.concatenate([numpy.geomspace(1e-30, 1e30, 61), numpy.linspace(0.1, 9, 67)])
PROBES = numpy.concatenate([-_MAGNITUDES, [0], _MAGNITUDES])
# As a share of the argument: half of float32's rounding. Constants are often cut to ten digits.
_TOLERANCE = 2**-25
# Stands for the values of ReLU, which is not analytic and so is known by its operator alone.
_RECTIFIED = PROBES * numpy.nan

_erf = numpy.vectorize(math.erf)


def _sigmoid(x: Any) -> Any:
    return (1 + numpy.tanh(x / 2)) / 2


_CURVES = {
    "gelu": PROBES * _sigmoid(math.sqrt(8 / math.pi) * (PROBES + 0.044715 * PROBES**3)),
    "gelu_erf": PROBES * (1 + _erf(PROBES / math.sqrt(2))) / 2,
    "silu": PROBES * _sigmoid(PROBES),
}
_ANALYTIC: dict[Any, Callable[..., Any]] = {
    aten.add.Tensor: numpy.add,
    aten.sub.Tensor: numpy.subtract,
    aten.mul.Tensor: numpy.multiply,
    aten.div.Tensor: numpy.divide,
    aten.neg.default: numpy.negative,
    aten.reciprocal.default: numpy.reciprocal,
    aten.exp.default: numpy.exp,
    aten.erf.default: _erf,
    aten.tanh.default: numpy.tanh,
    aten.sigmoid.default: _sigmoid,
    # A fractional power of a square has a corner.
    aten.pow.Tensor_Scalar: lambda x, power: x**power if power % 1 == 0 else x * numpy.nan,
}


def evaluate(node: Any, known: dict[Any, Any]) -> Any:
    """A node's values at the probes, if it is followed and `known` has those of its inputs."""
    if node.target is aten.relu.default and known.get(node.args[0]) is PROBES:
        return _RECTIFIED
    if node.target not in _ANALYTIC or node.kwargs:
        return None
    inputs = [known.get(x) if isinstance(x, torch.fx.Node) else x for x in node.args]
    if any(x is None for x in inputs):
        return None
    with numpy.errstate(all="ignore"):
        return _ANALYTIC[node.target](*inputs)


def name_of(values: Any) -> str | None:
    """The activation that has these values at the probes."""
    if values is _RECTIFIED:
        return "relu"
    for name, curve in _CURVES.items():
        if (abs(values - curve) <= _TOLERANCE * abs(PROBES)).all():
            return name
    return None
