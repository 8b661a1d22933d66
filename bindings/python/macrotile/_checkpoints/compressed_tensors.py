"""Checkpoints of compressed-tensors, as llm-compressor writes them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy

from .._weights import PackedWeight
from .floats import byte_codes
from .layer import Codes, Layer, check_shape, group_length, word_bytes, word_fields

_UNPACKED = ("int-quantized", "float-quantized", "naive-quantized")
_FORMATS = ("pack-quantized", "mxfp4-pack-quantized", *_UNPACKED)


def read(layer: Layer, config: Mapping[str, Any]) -> PackedWeight:
    variant, scheme = _scheme(config)
    bits, is_float = scheme.get("num_bits", 8), scheme.get("type") == "float"
    if variant == "mxfp4-pack-quantized":
        pairs = layer.integers(".weight_packed", "uint8", ranks=[2, 3])
        codes = Codes(pairs, 2 * pairs.shape[-1], are_nibbles=True)
        return layer.pack("mxfp4", codes, layer.tensor(".weight_scale", "uint8"), (1, 32))
    if scheme.get("type") not in ("int", "float") or bits not in ((8,) if is_float else (4, 8)):
        raise ValueError(f"{bits}-bit {scheme.get('type')} weights cannot be represented")
    if variant in _UNPACKED:
        codes = byte_codes(layer, "float8_e4m3fn" if is_float else "int8")
    else:
        words = layer.integers(".weight_packed", "int32", ranks=[2, 3])
        *columns, k = layer.integers(".weight_shape", "int64", "int32", ranks=[1]).tolist()
        check_shape("packed codes", words, (*columns, math.ceil(k * bits / 32)))
        codes = Codes(word_bytes(words), k, are_nibbles=bits == 4)
    block, scales = _block(scheme, codes), layer.tensor(".weight_scale")
    layer.check_order(".weight_g_idx", codes.k, block[1])
    is_symmetric = scheme.get("symmetric", True)
    if is_float:
        if not is_symmetric:
            raise ValueError("float weights with zero points (asymmetric) cannot be represented")
        return layer.pack("f8e4m3", codes, scales, block)
    if variant in _UNPACKED:
        codes = Codes(_unsigned(codes.array, bits), codes.k)
    zeros = None if is_symmetric else _zero_points(layer, bits, codes.shape[-2])
    return layer.pack_integers(bits, codes, scales, block, zeros)


def _scheme(config: Mapping[str, Any]) -> tuple[str, Mapping[str, Any]]:
    """The format, and how the weights are quantised."""
    if config.get("transform_config"):
        raise ValueError("a transform_config, which rotates the inputs, cannot be represented")
    if (sparsity := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise ValueError(f"the sparse format {sparsity!r} is not read")
    groups = (config.get("config_groups") or {}).values()
    schemes: list[tuple[Any, Any]] = [
        (it.get("format") or config.get("format"), it.get("weights")) for it in groups
    ]
    schemes = [it for it in schemes if it[1]]
    if not schemes or any(it != schemes[0] for it in schemes):
        raise ValueError("config_groups must have one scheme for weights: keep only this layer's")
    if schemes[0][0] not in _FORMATS:
        raise ValueError(f"the format {schemes[0][0]!r} is not one of {', '.join(_FORMATS)}")
    return schemes[0]


def _block(scheme: Mapping[str, Any], codes: Codes) -> Sequence[int]:
    """The columns and the k that share a scale."""
    strategy = scheme.get("strategy")
    if strategy == "tensor":
        return codes.shape[-2:]
    if strategy in ("channel", "group"):
        return 1, group_length(scheme.get("group_size"), codes.k)
    if strategy != "block":
        raise ValueError(f"the strategy {strategy!r} cannot be represented")
    sides = scheme["block_structure"]
    return [int(side) for side in (sides.split("x") if isinstance(sides, str) else sides)]


def _zero_points(layer: Layer, bits: int, n: int) -> Any:
    """They are signed bytes, or else are packed along n."""
    stored = layer.integers(".weight_zero_point", "int8", "int32")
    if stored.dtype == numpy.int8:
        return _unsigned(numpy.atleast_2d(stored), bits)
    return word_fields(stored.swapaxes(-1, -2), bits)[..., :n].swapaxes(-1, -2)


def _unsigned(signed: Any, bits: int) -> Any:
    return signed.view(numpy.uint8) + numpy.uint8(1 << (bits - 1))
