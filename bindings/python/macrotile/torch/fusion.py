"""Replaces a product and its bias, residual, activation or gate by one `macrotile::fused`."""

import itertools
import operator
from typing import Any

import torch

from . import epilogues, products
from .epilogues import Epilogue, Node, same, value
from .routing import Declined

aten = torch.ops.aten

# Activations are recognised only to float32's precision.
_FUSED_TYPES = (torch.bfloat16, torch.float16, torch.float32)


def fuse(graph: Any, device_type: str) -> None:
    """Rewrites a functional graph of ATen's operators, whose nodes know their tensors' sizes."""
    # A product may move to its epilogue's end, so it must not meet a write to its factors.
    pure = list(itertools.takewhile(lambda node: not _writes(node), graph.nodes))
    candidates = [node for node in pure if _is_ours(node, device_type)]
    reach = set(pure)

    by_tip: dict[Node, Epilogue] = {}
    for product in candidates:
        if whole := epilogues.follow(product, takes_c=False):
            by_tip |= {part.tip: part for part in epilogues.halves(whole) or [whole]}
    for gate in by_tip.values():
        gated = by_tip.get(epilogues.other_operand(gate.tip, aten.mul.Tensor))
        if gated and _can_gate(gate, gated) and epilogues.sole_user(gate.tip) in reach:
            _replace_gated(gate, gated)

    # A product that was replaced has no users.
    for product in (node for node in candidates if node.users):
        found = epilogues.follow(product, takes_c=True)
        if found and found.tip in reach and found.tip not in (product, *found.views):
            _replace(found)


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _is_ours(node: Node, device_type: str) -> bool:
    if not epilogues.is_product(node) or value(node) is None:
        return False
    if value(node).device.type != device_type or value(node).dtype not in _FUSED_TYPES:
        return False
    try:
        products.tensors_for(value(node))
    except (Declined, RuntimeError):
        # PyTorch will run it, and its compiler fuses the rest better than our way back does.
        return False
    return True


def _can_gate(gate: Epilogue, gated: Epilogue) -> bool:
    if not gate.activation or gate.aux or gated.activation or len(gated.tip.users) != 1:
        return False
    if gate.half or gated.half:
        return gate.product is gated.product
    (gate_a, gate_b), (a, b) = gate.product.args[-2:], gated.product.args[-2:]
    return (
        epilogues.is_same_matrix(gate_a, a)
        and same(value(gate_b).shape, value(b).shape)
        and same(value(gate_b).stride(), value(b).stride())
        and same(value(gate.tip).shape, value(gated.tip).shape)
        and (gate.bias is None) == (gated.bias is None)
    )


def _replace_gated(gate: Epilogue, gated: Epilogue) -> None:
    result = epilogues.sole_user(gate.tip)
    with result.graph.inserting_before(result):
        (gate_b, gate_bias), (b, bias) = _weights(gate), _weights(gated)
        arguments = gated.product.args[-2], b, None, bias, gate_b, gate_bias, gate.activation, False
        _substitute(result, _call(result, torch.ops.macrotile.fused.default, *arguments), 0, gated)


def _replace(found: Epilogue) -> None:
    first = found.aux or found.tip
    with first.graph.inserting_before(first):
        epilogue = found.c, found.bias, None, None, found.activation, found.aux is not None
        fused = _call(first, torch.ops.macrotile.fused.default, *found.product.args[-2:], *epilogue)
    for index, old in enumerate(filter(None, (found.tip, found.aux))):
        with old.graph.inserting_before(old):
            _substitute(old, fused, index, found)


def _weights(found: Epilogue) -> tuple[Node, Node]:
    """The product's `b` and bias, or the halves of them that it needs."""

    def part(whole: Node) -> Node:
        if whole is None or found.half is None:
            return whole
        split, index = found.half.args
        parts = _call(whole, aten.split.Tensor, whole, split.args[1], -1)
        return _call(whole, operator.getitem, parts, index)

    return part(found.product.args[-1]), part(found.bias)


def _substitute(old: Node, fused: Node, index: int, found: Epilogue) -> None:
    """Puts one of the fused results in the place of `old`."""
    new = _call(old, operator.getitem, fused, index)
    if not same(value(new).shape, value(old).shape):
        # The sizes may be symbols, whose nodes a reshape on the way already names.
        rows = value(old).shape[:-1]
        sizes = next(view.args[1] for view in found.views if same(value(view).shape[:-1], rows))
        columns = sizes[-1] if found.half is None else found.half.args[0].args[1]
        new = _call(old, aten.reshape.default, new, [*sizes[:-1], columns])
    old.replace_all_uses_with(new)
    _erase(old)


def _call(origin: Node, target: Any, *arguments: Any) -> Node:
    """A new node, which error messages trace to the source line of `origin`."""
    node = origin.graph.call_function(target, arguments)
    node.stack_trace = origin.stack_trace
    with value(origin).fake_mode:
        node.meta["val"] = target(*torch.fx.map_arg(arguments, lambda input: input.meta["val"]))
    return node


def _erase(node: Node) -> None:
    """Erases an unused node, and then the inputs that only it used."""
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for earlier in inputs:
        if earlier.op == "call_function" and not earlier.users and not earlier._erased:
            _erase(earlier)
