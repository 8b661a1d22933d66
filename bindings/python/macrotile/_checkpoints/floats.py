"""Checkpoints whose codes are floats: gpt-oss's MXFP4, and fp8 as DeepSeek and Qwen have it."""

from collections.abc import Mapping
from typing import Any

from .. import _transfer
from .._weights import PackedWeight
from .layer import Codes, Layer, check_shape


def gpt_oss(layer: Layer, config: Mapping[str, Any]) -> PackedWeight:
    # OpenAI's own files have a dot where those of `transformers` have an underscore.
    joint = "." if layer.has(".blocks") else "_"
    blocks = layer.integers(f"{joint}blocks", "uint8", ranks=[3, 4])
    *columns, groups, _ = blocks.shape
    check_shape("blocks", blocks, (*columns, groups, 16))
    codes = Codes(blocks.reshape(*columns, 16 * groups), 32 * groups, are_nibbles=True)
    return layer.pack("mxfp4", codes, layer.tensor(f"{joint}scales", "uint8"), (1, 32))


def block_fp8(layer: Layer, config: Mapping[str, Any]) -> PackedWeight:
    codes = byte_codes(layer, "float8_e4m3fn")
    # Whatever its name, the scale multiplies the codes.
    scales = layer.tensor(".weight_scale" if layer.has(".weight_scale") else ".weight_scale_inv")
    return layer.pack("f8e4m3", codes, scales, config.get("weight_block_size") or codes.shape[-2:])


def byte_codes(layer: Layer, dtype: str) -> Codes:
    weight = layer.tensor(".weight", dtype, ranks=[2, 3])
    return Codes(_transfer.download_bytes(weight), weight.shape[-1])
