"""The inputs of `macrotile::matmul`, and their gradients."""

import math
from typing import Any, NamedTuple

import torch

from .packed import identity

_SCALES = ("alpha", "scale_a", "scale_b")
# Their gradients do not pass through the product.
_ADDED = {"bias", "c", "beta"}


class Inputs(NamedTuple):
    """The operator's arguments, in order. A tensor `alpha` or `beta` replaces the host's number."""

    a: Any
    b: Any
    c: Any = None
    bias: Any = None
    scale_a: Any = None
    scale_b: Any = None
    gate: Any = None
    gate_bias: Any = None
    gate_scale: Any = None
    alpha: Any = None
    beta: Any = None
    host_alpha: complex = 1
    host_beta: complex = 0
    activation: str | None = None
    out_dtype: Any = None
    keeps_aux: bool = False
    # With this, `b` and the gate are a packed weight's lines.
    packing: str | None = None

    def multiply(self) -> Any:
        """The result and aux."""
        return torch.ops.macrotile.matmul.default(*self)


def decoded(b: Any, packing: str | None, a: Any) -> Any:
    """The values of a `b` that may be packed."""
    if packing is None:
        return b
    return Inputs(identity(packing, a.shape[-1], a), b, packing=packing).multiply()[0]


def _has_block_scales(given: Inputs) -> bool:
    m = given.a.shape[-2] if given.a.ndim > 1 else 1
    n = given.b.shape[-1] if given.b.ndim > 1 else 1
    return given.a.dtype.itemsize == 1 and any(
        own != 1 and own != side
        for scale, sides in ((given.scale_a, (m, 1)), (given.scale_b, (1, n)))
        if scale is not None
        for own, side in zip(reversed(scale.shape), reversed(sides), strict=False)
    )


def _wanted(ctx: Any) -> set[str]:
    return {
        name for name, wanted in zip(Inputs._fields, ctx.needs_input_grad, strict=False) if wanted
    }


def save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Any, Any]) -> None:
    given = Inputs(*inputs)
    if given.gate is not None or (given.activation is not None and not given.keeps_aux):
        raise ValueError("a gradient needs keeps_aux with an activation, and no gate")
    if _has_block_scales(given) and (refused := _wanted(ctx) - _ADDED):
        raise ValueError(f"with block scales, {min(refused)} has no gradient: detach it")
    ctx.set_materialize_grads(False)
    ctx.packing = given.packing
    ctx.layouts = {
        name: (value.shape, value.device)
        for name, value in given._asdict().items()
        if isinstance(value, torch.Tensor)
    }
    ctx.constants = given.host_alpha, given.host_beta, given.activation, given.keeps_aux
    # `c` may be overwritten as `out`, so it is kept only if it is needed.
    c = given.c if given.beta is not None and given.beta.requires_grad else None
    aux = None if given.activation is None else output[1]
    scales = (getattr(given, name) for name in _SCALES)
    ctx.save_for_backward(given.a, given.b, c, given.beta, aux, *scales)


def backward(ctx: Any, of_result: Any, of_aux: Any) -> tuple[Any, ...]:
    """The gradient of each input. It is made of differentiable operators, so it has its own."""
    a, b, c, beta, aux, *saved_scales = ctx.saved_tensors
    host_alpha, host_beta, activation, keeps_aux = ctx.constants
    wanted = _wanted(ctx)

    terms = [] if of_result is None else [before_activation(of_result, aux, activation)]
    terms += [of_aux] if keeps_aux and of_aux is not None else []
    if not terms:
        return (None,) * len(ctx.needs_input_grad)
    of_argument = sum(terms[1:], terms[0])

    found = {"bias": of_argument}
    if "c" in wanted:
        factor = host_beta.conjugate() if beta is None else beta.reshape(()).conj()
        found["c"] = of_argument * factor
    if "beta" in wanted:
        found["beta"] = (of_argument * c.conj()).sum()
    if wanted - _ADDED:
        factors = a, decoded(b, ctx.packing, a)
        found |= _of_product(factors, saved_scales, host_alpha, of_argument, wanted)
    return tuple(
        _reduce(found[name], *ctx.layouts[name]) if name in wanted else None
        for name in Inputs._fields
    )


def _of_product(
    factors: tuple[Any, Any],
    saved_scales: list[Any],
    host_alpha: complex,
    of_argument: Any,
    wanted: set[str],
) -> dict[str, Any]:
    """The wanted gradients of the factors and their scales."""
    (a, b), found = factors, {}
    # From here on a vector is a matrix of one row or one column, as it is for the scales.
    of_matrix = of_argument.unsqueeze(-1) if b.ndim == 1 else of_argument
    of_matrix = of_matrix.unsqueeze(-2) if a.ndim == 1 else of_matrix
    # No gradient is rounded to float8 or int8 on its way into a product.
    dtype = a.dtype if a.dtype.itemsize > 1 else of_matrix.dtype
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    left, right = left.to(dtype), right.to(dtype)
    scales = {
        name: scale.reshape(()) if scale.numel() == 1 else scale
        for name, scale in zip(_SCALES, saved_scales, strict=True)
        if scale is not None
    }
    conjugate_alpha = host_alpha.conjugate()

    def scaled(gradient: Any, but: str | None = None) -> Any:
        return math.prod((s.conj() for name, s in scales.items() if name != but), start=gradient)

    if wanted.intersection(_SCALES):
        wide = torch.promote_types(dtype, torch.float32)
        product = Inputs(left, right, host_alpha=host_alpha, out_dtype=wide).multiply()[0]
        for name in wanted.intersection(_SCALES):
            found[name] = scaled(of_matrix * product.conj(), but=name)
    of_product = scaled(of_matrix).to(dtype)
    if "a" in wanted:
        found["a"] = Inputs(of_product, right.mH, host_alpha=conjugate_alpha).multiply()[0]
    if "b" in wanted:
        of_right = _of_right(left, right, of_product, conjugate_alpha)
        found["b"] = of_right.squeeze(-1) if b.ndim == 1 else of_right
    return found


def before_activation(gradient: Any, argument: Any, activation: str | None, **out: Any) -> Any:
    """The gradient of an activation's argument. `grad_input` may name the tensor that gets it."""
    if activation is None:
        return gradient
    if activation == "relu":
        return torch.ops.aten.threshold_backward(gradient, argument, 0, **out)
    if activation in ("gelu", "gelu_erf"):
        form = "tanh" if activation == "gelu" else "none"
        return torch.ops.aten.gelu_backward(gradient, argument, approximate=form, **out)
    if activation != "silu":
        raise NotImplementedError(f"{activation} has no derivative")
    if not torch.is_grad_enabled():
        return torch.ops.aten.silu_backward(gradient, argument, **out)
    # That operator has no derivative of its own.
    sigmoid = argument.sigmoid()
    return gradient * sigmoid * (1 + argument * (1 - sigmoid))


def _of_right(left: Any, right: Any, of_product: Any, alpha: complex) -> Any:
    if right.ndim == 2:
        # One product sums over the batch too.
        left, of_product = left.flatten(0, -2), of_product.flatten(0, -2)
    if right.stride(-1) != 1:
        # A transposed weight gets a gradient in its own order, which the optimizer need not copy.
        return Inputs(of_product.mT, left.conj(), host_alpha=alpha).multiply()[0].mT
    return Inputs(left.mH, of_product, host_alpha=alpha).multiply()[0]


def _reduce(gradient: Any, shape: Any, device: Any) -> Any:
    """Sums over the axes along which an input of this shape was broadcast."""
    padded = gradient[(None,) * (len(shape) - gradient.ndim)]
    return padded.sum_to_size(shape).to(device)
