"""Packed weights from the tensors of quantised checkpoints, with no value changed."""

from collections.abc import Mapping
from typing import Any

from .._framework import type_name
from .._weights import PackedWeight
from . import compressed_tensors, floats, integers
from .layer import Layer

# By `quant_method`.
_READERS = {
    "gptq": integers.gptq,
    "awq": integers.awq,
    "compressed-tensors": compressed_tensors.read,
    "mxfp4": floats.gpt_oss,
    "fp8": floats.block_fp8,
}


def from_checkpoint(
    tensors: Mapping[str, Any], name: str, config: Mapping[str, Any], dtype: Any = None
) -> PackedWeight:
    """The weight of the layer `name`, as (in, out) or (experts, in, out), beside its tensors.

    `tensors` is a state dict, and `config` is the `quantization_config` in `config.json`. `dtype`
    is that of the activations. By default it is the scales' type if that has 16 bits, and otherwise
    bfloat16. A variant whose values would change raises a `ValueError` that names it.
    """
    if not isinstance(config, Mapping):
        raise TypeError(f"config is a {type(config).__name__}, not a quantization_config's dict")
    method = config.get("quant_method")
    if method not in _READERS:
        raise ValueError(f"quant_method is {method!r}, and must be one of {', '.join(_READERS)}")
    layer = Layer(tensors, name, None if dtype is None else type_name(dtype))
    try:
        return _READERS[method](layer, config)
    except ValueError as error:
        raise ValueError(f"{name} ({method}): {error}") from None
