"""GPTQ's and AWQ's checkpoints. Both have `qweight`, `qzeros`, and `scales` of (groups, n)."""

from collections.abc import Mapping
from typing import Any

import numpy

from .._weights import PackedWeight
from .layer import Codes, Layer, group_length, word_bytes, word_fields

# The nibble of AWQ's word that holds each of its eight columns.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def gptq(layer: Layer, config: Mapping[str, Any]) -> PackedWeight:
    bits = config.get("bits")
    if bits not in (4, 8):
        raise ValueError(f"{bits}-bit weights cannot be represented, only 4 or 8 bits")
    variant = config.get("checkpoint_format") or config.get("format") or "gptq"
    variant = "marlin" if config.get("is_marlin_format") else variant
    if variant not in ("gptq", "gptq_v2"):
        raise ValueError(f"the checkpoint_format {variant!r} is not read, only gptq and gptq_v2")
    if rotation := config.get("rotation"):
        raise ValueError(f"the rotation {rotation!r} of the inputs cannot be represented")
    words = layer.integers(".qweight", "int32", ranks=[2])
    codes = Codes(word_bytes(words.T), len(words) * 32 // bits, are_nibbles=bits == 4)
    length = group_length(config.get("group_size"), codes.k)
    layer.check_order(".g_idx", codes.k, length)
    stored = layer.integers(".qzeros", "int32", ranks=[2])
    if variant == "gptq_v2":
        zeros = word_fields(stored, bits)
    elif "gptqmodel" in str((config.get("meta") or {}).get("quantizer")):
        # Version 1 stores each zero point less one. GPTQModel subtracts from whole words, so a zero
        # point of 0 borrows from its neighbour.
        zeros = word_fields(stored + numpy.int32(0x11111111 if bits == 4 else 0x01010101), bits)
    else:
        zeros = (word_fields(stored, bits) + 1) & ((1 << bits) - 1)
    scales = layer.tensor(".scales", ranks=[2])
    return layer.pack_integers(bits, codes, scales.T, (1, length), zeros.T)


def awq(layer: Layer, config: Mapping[str, Any]) -> PackedWeight:
    if (bits := config.get("bits", config.get("w_bit"))) != 4:
        raise ValueError(f"{bits}-bit weights cannot be represented, only 4 bits")
    variant = config.get("version") or config.get("format") or "gemm"
    if variant.lower() != "gemm":
        raise ValueError(f"the version {variant!r} is not read, only gemm")
    if config.get("backend") == "llm-awq":
        raise ValueError("the backend 'llm-awq' is not read, only AutoAWQ's layout")

    def by_columns(suffix: str) -> Any:
        words = layer.integers(suffix, "int32", ranks=[2])
        fields = word_fields(words, 4).reshape(*words.shape, 8)[..., _AWQ_NIBBLES]
        return fields.reshape(len(words), 8 * words.shape[1]).T

    codes, scales = by_columns(".qweight"), layer.tensor(".scales", ranks=[2])
    k = codes.shape[1]
    length = group_length(config.get("group_size", config.get("q_group_size")), k)
    return layer.pack_integers(4, Codes(codes, k), scales.T, (1, length), by_columns(".qzeros"))
