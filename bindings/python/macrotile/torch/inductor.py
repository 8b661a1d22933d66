"""Adds our fusion to the passes of `torch.compile`, and defines the operator that it emits."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._inductor import config, custom_graph_pass

from .._setup import is_batch_invariant
from . import activations, fusion, products, routing

# The result, and then aux if it is kept. `a` and `b` are matrices, and `c` has a row for each of
# `a`'s, along any number of axes. Unlike `macrotile::matmul`, it can be left to PyTorch.
torch.library.define(
    "macrotile::fused",
    "(Tensor a, Tensor b, Tensor? c, Tensor? bias, Tensor? gate, Tensor? gate_bias,"
    " str? activation, bool keeps_aux) -> Tensor[]",
    tags=(torch.Tag.flexible_layout,),
)

_is_fusing = False


class _Pass(custom_graph_pass.CustomGraphPass):  # type: ignore[misc]
    """Fuses, after the program's own pass if it has one."""

    def __init__(self, device_type: str, earlier: Any) -> None:
        self.device_type, self.earlier = device_type, earlier

    def __call__(self, graph: Any) -> None:
        if self.earlier is not None:
            self.earlier(graph)
        # Fusion skips some of the eager program's roundings, and its operator needs Python.
        if _is_fusing and not config.emulate_precision_casts and not config.cpp_wrapper:
            fusion.fuse(graph, self.device_type)

    def uuid(self) -> object:
        """What the compiler's cache knows this pass by. None keeps graphs out of the cache."""
        earlier = () if self.earlier is None else getattr(self.earlier, "uuid", lambda: None)()
        sources = tuple(sorted(map(str, Path(__file__).parent.glob("*.py"))))
        ours = custom_graph_pass.get_hash_for_files(sources), self.device_type, _is_fusing
        return None if earlier is None else (ours, earlier)


@contextlib.contextmanager
def fusing(device_type: str) -> Iterator[None]:
    global _is_fusing
    earlier = config.post_grad_custom_post_pass
    passes: Any = _Pass(device_type, earlier)
    if hasattr(custom_graph_pass, "get_custom_graph_passes"):
        # A PyTorch that takes several passes runs the program's own.
        passes = [*custom_graph_pass.get_custom_graph_passes(earlier), _Pass(device_type, None)]
    config.post_grad_custom_post_pass, _is_fusing = passes, True
    try:
        # The compiler pads k at some batch sizes and not at others, which reorders a sum.
        with config.patch({"shape_padding": False} if is_batch_invariant() else {}):
            yield
    finally:
        _is_fusing = False
        if config.post_grad_custom_post_pass is passes:
            config.post_grad_custom_post_pass = earlier


def _ours(
    a: Any, b: Any, c: Any, bias: Any, gate: Any, gate_bias: Any, activation: Any, keeps_aux: bool
) -> list[Any]:
    if not _is_fusing:
        raise routing.Declined("it was compiled before disable()")
    tensors = products.tensors_for(a)
    if c is gate is None and not keeps_aux:
        return [tensors.product(a, b, bias, activation)]
    aux = [a.new_empty(a.shape[0], b.shape[1])] if keeps_aux else []
    given = {"a": a, "b": b, "bias": bias, "gate": gate, "gate_bias": gate_bias}
    arrays = {name: array for name, array in given.items() if array is not None}
    if c is not None:
        arrays["c"] = c.flatten(0, -2)
    if aux:
        arrays["aux"] = aux[0]
    return [tensors.multiply(arrays, 1, 0 if c is None else 1, activation, None), *aux]


def _unfused(
    a: Any, b: Any, c: Any, bias: Any, gate: Any, gate_bias: Any, activation: Any, keeps_aux: bool
) -> list[Any]:
    def linear(weight: Any, vector: Any) -> Any:
        return torch.mm(a, weight) if vector is None else torch.addmm(vector, a, weight)

    argument = linear(b, bias) if gate is None else linear(gate, gate_bias)
    if c is not None:
        argument += c.flatten(0, -2)
    result = argument if activation is None else activations.IN_PYTORCH[activation](argument)
    if gate is not None:
        result *= linear(b, bias)
    return [result, argument] if keeps_aux else [result]


def _allocate(a: Any, b: Any, *epilogue: Any) -> list[Any]:
    *_, keeps_aux = epilogue
    return [a.new_empty(a.shape[0], b.shape[1]) for _ in range(1 + keeps_aux)]


torch.library.impl("macrotile::fused", "default", routing.routed("fused", _ours, _unfused))
torch.library.register_fake("macrotile::fused", _allocate)
