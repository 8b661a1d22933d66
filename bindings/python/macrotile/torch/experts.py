"""A mixture of experts for `transformers`: `experts_implementation="macrotile"`.

A token has a slot for each expert that it chose, and the slots are sorted by expert. The first
product gathers each slot's token, and the second puts its result back in the slot's own place.
A third adds each token's slots, always in the same order.
"""

import sys
from typing import Any, NamedTuple

import torch

from .. import grouped_matmul, matmul
from .gradients import before_activation
from .grouped import weight_gradient

# The modules of PyTorch and `transformers` that are activations of ours.
_ACTIVATIONS = {
    "SiLU": "silu",
    "SiLUActivation": "silu",
    "ReLU": "relu",
    "GELUActivation": "gelu_erf",
    "GELUTanh": "gelu",
    "NewGELUActivation": "gelu",
}


class Routing(NamedTuple):
    """The slots in the order of their experts. One that chose no expert here comes after them."""

    ends: Any
    slots: Any
    tokens: Any

    @classmethod
    def of(cls, chosen: Any, experts: int) -> "Routing":
        # A radix sort makes a pass for each byte of its keys.
        key_type = torch.int16 if experts < 2**15 else torch.int32
        keys, order = torch.sort(chosen.flatten().to(key_type), stable=True)
        numbers = torch.arange(experts, dtype=key_type, device=keys.device)
        ends, slots = torch.searchsorted(keys, numbers, right=True, out_int32=True), order.int()
        return cls(ends, slots, slots // chosen.shape[-1])


def forward(module: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
    """The experts' weighted sum for each token."""
    name = "gate_up_proj" if module.has_gate else "up_proj"
    up, down = getattr(module, name), module.down_proj
    if not module.is_transposed:
        up, down = up.mT, down.mT
    up_bias = getattr(module, f"{name}_bias") if module.has_bias else None
    down_bias = module.down_proj_bias if module.has_bias else None
    x, weights = hidden_states.to(up.dtype), top_k_weights.to(up.dtype)
    routing, activation = Routing.of(top_k_index, up.shape[0]), _gate_activation(module)
    trains = torch.is_grad_enabled() and any(it.requires_grad for it in (x, weights, up, down))

    if activation is None or (trains and torch.compiler.is_compiling()):
        both = grouped_matmul(x, up, routing.ends, rows=routing.tokens, bias=up_bias)
        inner = module._apply_gate(both) if module.has_gate else module.act_fn(both)
        result = _project_down(inner.to(up.dtype), down, down_bias, weights, routing)
    elif trains:
        result = _GatedExperts.apply(x, up, down, weights, routing, activation)
    else:
        gate, value = up.chunk(2, -1)
        inner = grouped_matmul(
            x, value, routing.ends, rows=routing.tokens, gate=gate, activation=activation
        )
        result = _project_down(inner, down, None, weights, routing)
    return result.to(hidden_states.dtype)


def _gate_activation(module: Any) -> str | None:
    """The activation, if the experts have the usual gate and no bias."""
    usual = sys.modules["transformers.integrations.moe"]._default_apply_gate
    if module.has_bias or not module.has_gate or module._apply_gate.__func__ is not usual:
        return None
    return _ACTIVATIONS.get(type(module.act_fn).__name__)


def _project_down(inner: Any, down: Any, bias: Any, weights: Any, routing: Routing) -> Any:
    by_slot = grouped_matmul(inner, down, routing.ends, out_rows=routing.slots, bias=bias)
    return matmul(weights[:, None], by_slot.view(*weights.shape, down.shape[-1]))[:, 0]


class _GatedExperts(torch.autograd.Function):  # type: ignore[misc]
    """The usual experts in training. By hand, their gradients take a third of the passes over
    memory that autograd makes between the products, and the slots' results need not be kept."""

    @staticmethod
    def forward(
        ctx: Any, x: Any, up: Any, down: Any, weights: Any, routing: Routing, activation: str
    ) -> Any:
        gate, value = up.chunk(2, -1)
        argument = x.new_empty(len(routing.slots), gate.shape[-1])
        activated = grouped_matmul(
            x, gate, routing.ends, rows=routing.tokens, activation=activation, aux=argument
        )
        linear = grouped_matmul(x, value, routing.ends, rows=routing.tokens)
        inner = activated * linear
        ctx.save_for_backward(x, up, down, weights, argument, activated, linear, inner)
        ctx.routing, ctx.activation = routing, activation
        return _project_down(inner, down, None, weights, routing)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, gradient: Any) -> tuple[Any, ...]:
        x, up, down, weights, argument, activated, linear, inner = ctx.saved_tensors
        ends, slots, tokens = ctx.routing
        wants_x, wants_up, wants_down, wants_weights, _, _ = ctx.needs_input_grad
        of_x = of_up = of_down = of_weights = None
        slot_weights = weights.flatten().index_select(0, slots)[:, None]

        of_inner = grouped_matmul(gradient, down.mT, ends, rows=tokens)
        if wants_weights:
            dots = matmul(of_inner[:, None], inner[:, :, None]).flatten()
            of_weights = torch.empty_like(dots).index_put_((slots,), dots).view(weights.shape)
        if wants_down:
            gathered = gradient.index_select(0, tokens)
            of_down = weight_gradient(inner * slot_weights, gathered, ends, down)
        of_inner *= slot_weights

        of_both = x.new_empty(len(slots), up.shape[-1])
        of_argument, of_linear = of_both.chunk(2, -1)
        torch.mul(of_inner, activated, out=of_linear)
        before_activation(of_inner.mul_(linear), argument, ctx.activation, grad_input=of_argument)
        if wants_x:
            by_slot = grouped_matmul(of_both, up.mT, ends, out_rows=slots)
            of_x = by_slot.view(*weights.shape, x.shape[-1]).sum(1)
        if wants_up:
            of_up = weight_gradient(x.index_select(0, tokens), of_both, ends, up)
        return of_x, of_up, of_down, of_weights, None, None
