"""Follows a product through a compiler's graph, to find the work that its kernel can take over."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from . import activations

aten = torch.ops.aten
Node = Any

_VIEWS = (aten.reshape.default, aten.view.default, aten._unsafe_view.default)
_CONVERT = torch.ops.prims.convert_element_type.default


@dataclasses.dataclass
class Epilogue:
    """A product, or half of its columns, and the nodes after it that can be fused."""

    product: Node
    # The last of those nodes. Its value is the fused result, in some shape.
    tip: Node
    bias: Node = None
    c: Node = None
    activation: str | None = None
    # The activation's argument, if other nodes need it too.
    aux: Node = None
    # The node that took one half of the columns.
    half: Node = None
    # The reshapes on the way. Each keeps the rows as they are.
    views: tuple[Node, ...] = ()


def value(node: Node) -> Any:
    """The stand-in for a node's tensor, which has its sizes, strides and type."""
    found = node.meta.get("val") if isinstance(node, torch.fx.Node) else None
    return found if isinstance(found, torch.Tensor) else None


def same(left: Any, right: Any) -> bool:
    """Whether two sizes, or tuples of sizes, are equal whatever values their symbols take."""
    return bool(statically_known_true(sym_eq(left, right)))


def is_product(node: Node) -> bool:
    is_unscaled = all(scalar == 1 for scalar in node.kwargs.values())
    return node.target in (aten.mm.default, aten.addmm.default) and is_unscaled


def sole_user(node: Node) -> Node:
    return next(iter(node.users)) if len(node.users) == 1 else None


def other_operand(node: Node, target: Any) -> Node:
    """The second tensor, of the same type, if `node` only goes into this binary operator."""
    user = sole_user(node)
    if user is None or user.target is not target or user.kwargs or len(user.all_input_nodes) != 2:
        return None
    (other,) = (operand for operand in user.args if operand is not node)
    fits = value(other) is not None and value(other).dtype == value(node).dtype
    return other if fits and value(other).device == value(node).device else None


def is_same_matrix(left: Node, right: Node) -> bool:
    """Whether two nodes are one, or the same views and conversions of one."""
    if left is right:
        return True
    return (
        left.target is right.target
        and left.target in (*_VIEWS, _CONVERT)
        and value(left).dtype == value(right).dtype
        and same(value(left).shape, value(right).shape)
        and is_same_matrix(left.args[0], right.args[0])
    )


def follow(product: Node, takes_c: bool) -> Epilogue | None:
    """A product's bias, its residual if `takes_c`, and its activation."""
    found = Epilogue(product, product)
    if product.target is aten.addmm.default and not _add(found, product.args[0], takes_c):
        return None
    _skip_views(found)
    while (term := other_operand(found.tip, aten.add.Tensor)) and _add(found, term, takes_c):
        found.tip = sole_user(found.tip)
        _skip_views(found)
    _activate(found)
    return found


def halves(whole: Epilogue) -> list[Epilogue]:
    """What follows each half, if the product's columns are cut in two."""
    split = sole_user(whole.tip)
    if whole.activation or split is None or split.target is not aten.split.Tensor:
        return []
    parts = split.meta["val"]
    cuts_columns = len(parts) == 2 and not same(parts[0].shape[-1], value(whole.tip).shape[-1])
    if not cuts_columns or not same(parts[0].shape, parts[1].shape):
        return []
    if sorted(user.args[1] for user in split.users) != [0, 1]:
        return []
    found = [dataclasses.replace(whole, tip=user, half=user) for user in split.users]
    for half in found:
        _activate(half)
    return found


def _add(found: Epilogue, term: Node, takes_c: bool) -> bool:
    """Takes a term as the bias or as c, if it is shaped as one and that place is free."""
    added, result = value(term), value(found.tip)
    if added.dtype != result.dtype:
        return False
    if found.bias is None and same(added.shape, result.shape[-1:]):
        found.bias = term
    elif takes_c and found.c is None and same(added.shape, result.shape) and _is_dense(added):
        found.c = term
    else:
        return False
    return True


def _is_dense(tensor: Any) -> bool:
    """Whether it is row-major, so that neither it nor the sum needs a copy."""
    axes = zip(tensor.shape, tensor.stride(), tensor.new_empty(tensor.shape).stride(), strict=True)
    return all(same(side, 1) or same(stride, dense) for side, stride, dense in axes)


def _keeps_rows(node: Node) -> bool:
    if node is None or node.target not in _VIEWS:
        return False
    after, before = value(node).shape, value(node.args[0]).shape
    return len(after) > 1 and same(after[-1], before[-1])


def _skip_views(found: Epilogue) -> None:
    while _keeps_rows(user := sole_user(found.tip)):
        found.tip, found.views = user, (*found.views, user)


def _activate(found: Epilogue) -> None:
    """Moves the tip past an activation, if there is one and fusing it saves memory traffic."""
    argument = found.tip
    known = {argument: activations.PROBES}
    if (activated := _find_activation(argument, known)) is None:
        return
    node, name = activated
    run = {node}
    for earlier in reversed(known):
        if any(user in run for user in earlier.users):
            run.add(earlier)
    if any(user not in run for earlier in run - {node} for user in earlier.users):
        # The compiler can apply the activation for free as it reads the argument.
        if all(torch.Tag.pointwise in getattr(user.target, "tags", ()) for user in node.users):
            return
        found.aux = argument
    views = (earlier for earlier in known if earlier in run and earlier.target in _VIEWS)
    found.tip, found.activation, found.views = node, name, (*found.views, *views)


def _find_activation(argument: Node, known: dict[Node, Any]) -> tuple[Node, str] | None:
    """The first node that is an activation of `argument`. `known` gets the nodes on the way."""
    dtype, waiting = value(argument).dtype, list(argument.users)
    for node in waiting:
        if node not in known and (values := _evaluate(node, known, dtype)) is not None:
            known[node] = values
            name = activations.name_of(values)
            if name and value(node).dtype == dtype:
                return node, name
            waiting += node.users
    return None


def _evaluate(node: Node, known: dict[Node, Any], dtype: Any) -> Any:
    """The node's values at the probes, or None unless it maps the argument element by element."""
    result = value(node)
    # A narrower type would round what the kernel does not.
    if result is None or result.dtype not in (dtype, torch.float32):
        return None
    if node.target is _CONVERT or _keeps_rows(node):
        return known.get(node.args[0])
    inputs = [value(operand) for operand in node.all_input_nodes]
    if not all(operand is not None and same(operand.shape, result.shape) for operand in inputs):
        return None
    return activations.evaluate(node, known)
