"""Replaces a model's linear layers with quantised ones."""

import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import torch

from .._framework import type_name
from .._packing import TYPES
from .._weights import PackedWeight, quantize_as
from .linear import QuantizedLinear


def quantize(
    model: Any,
    format: str,
    group_size: int | None = None,
    *,
    dtype: Any = None,
    skip: Iterable[str] = (),
) -> Any:
    """Replaces each `Linear`, and each `Conv1D` of `transformers`, in place. Returns the model.

    `format` and `group_size` are those of `macrotile.quantize`. The products run in `dtype`, which
    by default is the weight's type if that has 16 bits, and otherwise bfloat16.

    These stay: a layer whose name fits a pattern in `skip`, such as `"*.gate"`; a subclass; a layer
    with hooks; and one whose weight something else holds too, such as a tied embedding.
    """
    modules = dict(model.named_modules(remove_duplicate=False))
    skipped = _skipped(modules, [skip] if isinstance(skip, str) else skip)
    layers = {it for it in modules.values() if _is_plain_layer(it)} - skipped
    # Packing a weight that must stay would cost memory, and untie it.
    held = {
        id(parameter)
        for module in modules.values()
        if module not in layers
        for parameter in module.parameters(recurse=False)
    }
    packed: dict[tuple[int, type], PackedWeight] = {}
    replacements = {}
    for name, layer in modules.items():
        if layer in layers and layer not in replacements and id(layer.weight) not in held:
            key = id(layer.weight), type(layer)
            if key not in packed:
                try:
                    packed[key] = _pack(layer, format, group_size, dtype)
                except ValueError as error:
                    raise ValueError(f"{name or 'the layer'}: {error}") from None
            replacements[layer] = _replacement(layer, packed[key])
    # Only now does the model change, so an error leaves it whole.
    for name, layer in modules.items():
        if name and layer in replacements:
            parent, _, child = name.rpartition(".")
            setattr(modules[parent], child, replacements[layer])
    return replacements.get(model, model)


def _skipped(modules: dict[str, Any], patterns: Iterable[str]) -> set[Any]:
    """The modules whose names fit, with all that is inside them."""
    skipped = set()
    for pattern in patterns:
        fitting = [module for name, module in modules.items() if fnmatchcase(name, pattern)]
        if not fitting:
            raise ValueError(f"skip has {pattern!r}, which fits no module's name")
        skipped |= {inner for module in fitting for inner in module.modules()}
    return skipped


def _is_plain_layer(module: Any) -> bool:
    """Whether it only multiplies by a weight of real floats, and adds any bias."""
    conv1d = getattr(sys.modules.get("transformers.pytorch_utils"), "Conv1D", None)
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return (
        type(module) in (torch.nn.Linear, conv1d)
        and "forward" not in vars(module)
        and not any(getattr(module, kind) for kind in hooks)
        and type(module.weight) is torch.nn.Parameter
        and module.weight.is_floating_point()
    )


def _pack(layer: Any, format: str, group_size: int | None, dtype: Any) -> PackedWeight:
    weight, own = layer.weight.detach(), type_name(layer.weight.dtype)
    name = type_name(dtype) if dtype is not None else own if own in TYPES else "bfloat16"
    b = weight.T if isinstance(layer, torch.nn.Linear) else weight
    return quantize_as(name, b, format, group_size)


def _replacement(layer: Any, weight: PackedWeight) -> Any:
    new = QuantizedLinear(weight, layer.bias).train(layer.training)
    new.has_inputs_first = not isinstance(layer, torch.nn.Linear)
    new.type_marker = new.type_marker.to(layer.weight.dtype)
    return new
