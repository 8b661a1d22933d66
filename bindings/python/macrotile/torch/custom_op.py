"""`matmul` as the operator `macrotile::matmul`, for autograd and for `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _tensors
from .._call import multiply
from .._framework import RESULTS, type_name
from . import gradients, grouped, packed, scaled_result
from .gradients import Inputs
from .routing import untraced

torch.library.define(
    "macrotile::matmul",
    "(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? scale_a, Tensor? scale_b, Tensor? gate,"
    " Tensor? gate_bias, Tensor? gate_scale, Tensor? alpha, Tensor? beta, Scalar host_alpha,"
    " Scalar host_beta, str? activation, ScalarType? out_dtype, bool keeps_aux,"
    " str? packing) -> (Tensor, Tensor)",
    tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag),
)


class Recorded(_tensors.Tensors):
    """Tensors whose products go through the operator, so that PyTorch sees them."""

    def adopt(self, array: Any, name: str) -> Any:
        return array if isinstance(array, torch.Tensor) else super().adopt(array, name)

    def is_on_device(self, array: Any) -> bool:
        # Reading a scalar here would cut it from the graph.
        return isinstance(array, torch.Tensor)

    def multiply(
        self,
        arrays: dict[str, Any],
        alpha: complex,
        beta: complex,
        activation: str | None,
        out_dtype: Any,
    ) -> Any:
        if out_dtype is not None and not isinstance(out_dtype, torch.dtype):
            out_dtype = _tensors.TYPES[type_name(out_dtype)]
        if out_dtype is None and "out" in arrays:
            out_dtype = arrays["out"].dtype
        arrays, packing = packed.unwrap(arrays)
        read = {name: array for name, array in arrays.items() if name not in RESULTS}
        trains = torch.is_grad_enabled() and any(array.requires_grad for array in read.values())
        is_float8 = (
            out_dtype is not None and out_dtype.is_floating_point and out_dtype.itemsize == 1
        )
        if trains and is_float8:
            raise ValueError("a float8 result has no gradient: use torch.no_grad()")
        if "scale_out" in arrays or "amax" in arrays:
            if not is_float8 or packing is not None:
                raise ValueError("scale_out and amax go with float8 factors and a float8 result")
            shape = _result_shape(read["a"], read["b"], read.get("offsets"), read.get("rows"))
            scalars, keeps_aux = (alpha, beta), "aux" in arrays
            results = scaled_result.record(read, shape, scalars, activation, out_dtype, keeps_aux)
            return _store(results, arrays)
        if "offsets" in arrays:
            return grouped.record(arrays, (alpha, beta), activation, out_dtype, packing)
        inputs = Inputs(
            **read,
            host_alpha=alpha,
            host_beta=beta,
            activation=activation,
            out_dtype=out_dtype,
            keeps_aux="aux" in arrays or (trains and activation is not None),
            packing=packing,
        )
        results = _gate_apart(inputs) if trains and "gate" in arrays else inputs.multiply()
        return _store(results, arrays)

    def finish(self, result: Any, a: Any, out: Any, written: Sequence[Any]) -> Any:
        return result if out is None else out


def _gate_apart(inputs: Inputs) -> tuple[Any, Any]:
    """A gated product as two, since the backward pass needs both of their results."""
    if inputs.host_beta != 0:
        raise ValueError("a product with a gate takes no c or beta")
    if inputs.gate.shape != inputs.b.shape:
        raise ValueError("gate must have the shape of b")
    if (inputs.bias is None) != (inputs.gate_bias is None):
        raise ValueError("with a gate, give both bias and gate_bias, or neither")
    scale = inputs.gate_scale
    if scale is None and inputs.scale_b is not None and inputs.scale_b.numel() == 1:
        scale = inputs.scale_b
    if (inputs.scale_b is None) != (scale is None):
        raise ValueError("with a gate, give both scale_b and gate_scale, or neither")
    plain = inputs._replace(gate=None, gate_bias=None, gate_scale=None)
    factor, aux = plain._replace(b=inputs.gate, bias=inputs.gate_bias, scale_b=scale).multiply()
    return factor * plain._replace(activation=None, keeps_aux=False).multiply()[0], aux


def _store(results: Sequence[Any], arrays: dict[str, Any]) -> Any:
    """Copies an operator's results to those of the arrays that take them, and returns the first."""
    for name, result in zip(RESULTS[: len(results)], results, strict=True):
        if (to := arrays.get(name)) is None:
            continue
        if to.shape != result.shape and not (name == "amax" and to.numel() == 1):
            shapes = f"{list(to.shape)}, and must have {list(result.shape)}"
            raise ValueError(f"{name} has shape {shapes}")
        if to.dtype != result.dtype:
            raise TypeError(f"{name} is {to.dtype}, and the result is {result.dtype}")
        to.copy_(result)
    return results[0]


def _result_shape(a: Any, b: Any, offsets: Any = None, rows: Any = None) -> tuple[int, ...]:
    if offsets is not None:
        return grouped.result_shape(a, b, offsets, rows)
    # The sizes may be symbols. The product itself checks that they agree.
    batch = a.shape[:-2] if b.ndim <= 2 else torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def _allocate(*arguments: Any) -> tuple[Any, Any]:
    """The result and aux, which has no elements unless it is kept."""
    inputs = Inputs(*arguments)
    a, b = inputs.a, inputs.b if inputs.packing is None else inputs.b.mT
    out = a.new_empty(_result_shape(a, b), dtype=_tensors.result_type(a, inputs.out_dtype))
    return out, out.new_empty(out.shape if inputs.keeps_aux else 0)


def _compute(*arguments: Any) -> tuple[Any, Any]:
    inputs = Inputs(*arguments)
    a, b = inputs.a, packed.wrap(inputs.b, inputs.packing, inputs.a)
    framework = _tensors.framework_of(a)
    if inputs.keeps_aux:
        out, aux = _allocate(*arguments)
        given = {"out": out, "aux": aux}
    else:
        given = {}
    for name in ("c", "bias", "scale_a", "scale_b", "gate_bias", "gate_scale"):
        given[name] = getattr(inputs, name)
    given["gate"] = packed.wrap(inputs.gate, inputs.packing, a)
    alpha = inputs.host_alpha if inputs.alpha is None else inputs.alpha
    beta = inputs.host_beta if inputs.beta is None else inputs.beta
    out = multiply(framework, a, b, given, alpha, beta, inputs.activation, inputs.out_dtype)
    return out, aux if inputs.keeps_aux else out.new_empty(0)


torch.library.impl("macrotile::matmul", "default", untraced(_compute))
torch.library.register_fake("macrotile::matmul", _allocate)
torch.library.register_autograd(
    "macrotile::matmul", gradients.backward, setup_context=gradients.save
)
