"""`grouped_matmul` as the operator `macrotile::grouped_matmul`, for autograd and `torch.compile`."""

from typing import Any

import torch

from .. import _tensors
from .._call import multiply
from . import packed
from .activations import IN_PYTORCH
from .gradients import decoded
from .routing import untraced

_OPTIONAL = ("rows", "out_rows", "bias", "gate", "gate_bias", "scale_a", "scale_b", "gate_scale")

torch.library.define(
    "macrotile::grouped_matmul",
    f"(Tensor a, Tensor b, Tensor offsets, {', '.join(f'Tensor? {name}' for name in _OPTIONAL)},"
    " str? activation, ScalarType? out_dtype, str? packing) -> Tensor",
    tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag),
)


def product(
    a: Any,
    b: Any,
    offsets: Any,
    activation: str | None = None,
    out_dtype: Any = None,
    packing: str | None = None,
    **given: Any,
) -> Any:
    """Calls the operator."""
    optional = (given.get(name) for name in _OPTIONAL)
    return torch.ops.macrotile.grouped_matmul(
        a, b, offsets, *optional, activation, out_dtype, packing
    )


def record(
    arrays: dict[str, Any],
    scalars: tuple[complex, complex],
    activation: str | None,
    out_dtype: Any,
    packing: str | None,
) -> Any:
    """A grouped product that PyTorch can trace, and differentiate if an operand asks for it."""
    trains = torch.is_grad_enabled() and any(array.requires_grad for array in arrays.values())
    taken = ("a", "b", "offsets", *(it for it in _OPTIONAL if not (trains and "scale" in it)))
    refused = [name for name in arrays if name not in taken]
    if refused or scalars != (1, 0):
        name = refused[0] if refused else "alpha or beta"
        raise ValueError(f"grouped_matmul takes no {name} with gradients or under torch.compile")
    if not trains:
        return product(**arrays, activation=activation, out_dtype=out_dtype, packing=packing)
    if activation not in (None, "none", *IN_PYTORCH):
        raise ValueError(f"activation: {activation!r} is not one of {', '.join(IN_PYTORCH)}")
    # The backward pass needs each product's own result, so the rest is left to PyTorch.
    activate = IN_PYTORCH.get(activation or "none", lambda x: x)
    linear = arrays | {"gate": None, "gate_bias": None, "out_dtype": out_dtype, "packing": packing}
    if "gate" not in arrays:
        return activate(product(**linear))
    gate = product(**(linear | {"b": arrays["gate"], "bias": arrays.get("gate_bias")}))
    return activate(gate) * product(**linear)


def weight_gradient(a: Any, gradient: Any, offsets: Any, weight: Any) -> Any:
    """That of (M, K) by (G, K, N), in the weight's own order, so that autograd need not copy it."""
    if weight.stride(-2) == 1 and weight.stride(-1) != 1:
        return product(gradient.T, a, offsets).mT
    return product(a.T, gradient, offsets)


def result_shape(a: Any, b: Any, offsets: Any, rows: Any) -> tuple[int, ...]:
    groups = offsets.shape if a.ndim == b.ndim else ()
    height = a.shape[-2] if rows is None else rows.shape[0]
    return (*groups, height, b.shape[-1])


def _allocate(a: Any, b: Any, offsets: Any, rows: Any, *others: Any) -> Any:
    *_, out_dtype, packing = others
    shape = result_shape(a, b if packing is None else b.mT, offsets, rows)
    return a.new_empty(shape, dtype=_tensors.result_type(a, out_dtype))


def _compute(a: Any, b: Any, offsets: Any, *others: Any) -> Any:
    *optional, activation, out_dtype, packing = others
    given = dict(zip(_OPTIONAL, optional, strict=True), offsets=offsets)
    b, given["gate"] = (packed.wrap(it, packing, a) for it in (b, given["gate"]))
    return multiply(_tensors.framework_of(a), a, b, given, 1, None, activation, out_dtype)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.packing, bias = inputs[-1], inputs[5]
    b = inputs[1] if ctx.packing is None else inputs[1].mT
    if ctx.needs_input_grad[5] and (b.ndim != 3 or bias.shape != (b.shape[0], b.shape[2])):
        raise ValueError("a bias has a gradient only if rows are cut, and its shape is (G, N)")
    ctx.save_for_backward(*inputs[:6])


def _backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
    a, b, offsets, rows, out_rows, bias = ctx.saved_tensors
    wants_a, wants_b, _, _, _, wants_bias, *others = ctx.needs_input_grad
    gradient = (gradient if out_rows is None else gradient.index_select(0, out_rows)).to(a.dtype)
    # Each gradient is a grouped product of one of the three forms.
    of_a = product(gradient, decoded(b, ctx.packing, a).mT, offsets) if wants_a else None
    of_b = of_bias = None
    if wants_a and rows is not None:
        # Unlike `index_add_`, this adds a row's uses in a fixed order.
        of_a = torch.zeros_like(a).index_put_((rows.long(),), of_a, accumulate=True)
    if wants_b and b.ndim == 3:
        of_b = weight_gradient(a if rows is None else a.index_select(0, rows), gradient, offsets, b)
    elif wants_b:
        of_b = product(a.mT, gradient, offsets)
    if wants_bias:
        ones = gradient.new_ones(gradient.shape[0], 8).T
        of_bias = product(ones, gradient, offsets, out_dtype=bias.dtype)[:, 0]
    return of_a, of_b, None, None, None, of_bias, *(None for _ in others)


torch.library.impl("macrotile::grouped_matmul", "default", untraced(_compute))
torch.library.register_fake("macrotile::grouped_matmul", _allocate)
torch.library.register_autograd("macrotile::grouped_matmul", _backward, setup_context=_save)
