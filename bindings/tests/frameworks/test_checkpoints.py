"""`from_checkpoint` against each format's makers: their code packs a weight, and decodes it."""

import math
from types import SimpleNamespace
from unittest.mock import Mock

import macrotile
import makers
import pytest
import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, QuantizationConfig, QuantizationScheme
from transformers import FineGrainedFP8Config
from transformers.integrations import finegrained_fp8, mxfp4

N, K = 32, 512


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(macrotile._packing, "_CHUNK_VALUES", 7 * K)


def convert(tensors, config, **options):
    named = {f"layer.{name}": tensor for name, tensor in tensors.items()}
    return macrotile.from_checkpoint(named, "layer", config, **options)


def check(weight, expected, format):
    assert weight.format == format and expected.abs().sum() > 0
    torch.testing.assert_close(weight.dequantize(), expected, rtol=0, atol=0, equal_nan=True)


def on_a_grid(bits, group_size, is_symmetric, least_zero=0):
    """A layer whose weights have every code, with its scales and zero points as (n, groups)."""
    length = K if group_size == -1 else group_size
    scales = (torch.rand(N, K // length) / 100 + 0.001).half().float()
    zeros = torch.randint(least_zero, 2**bits, scales.shape).float()
    zeros = torch.full_like(zeros, 2 ** (bits - 1)) if is_symmetric else zeros
    codes = torch.randint(2**bits, (N, K // length, length))
    layer = torch.nn.Linear(K, N, bias=False).requires_grad_(False)
    layer.weight.copy_(((codes - zeros[..., None]) * scales[..., None]).flatten(1))
    return layer, scales, zeros


def auto_gptq(bits, group_size, is_symmetric, least_zero=1):
    """A packed layer, its config and its values."""
    maker = makers.module("auto_gptq.nn_modules.qlinear.qlinear_cuda_old")
    layer = maker.QuantLinear(bits, group_size, K, N, bias=False)
    layer.pack(*on_a_grid(bits, group_size, is_symmetric, least_zero), None)
    config = {"quant_method": "gptq", "bits": bits, "group_size": group_size}
    return layer.half(), config, layer(torch.eye(K).half())


@pytest.mark.parametrize("group_size", [32, 64, 128, 256, -1])
@pytest.mark.parametrize("format", ["int4", "int4_zeros", "int8"])
def test_gptq_in_both_versions(format, group_size):
    bits = int(format[3])
    layer, config, expected = auto_gptq(bits, group_size, format != "int4_zeros")
    check(convert(layer.state_dict(), config), expected, format)
    layer.qzero_format = Mock()
    makers.gptqmodel_function("convert_gptq_v1_to_v2_format_module")(layer, bits, torch.int32)
    check(convert(layer.state_dict(), config | {"checkpoint_format": "gptq_v2"}), expected, format)


def test_gptq_zero_points_of_0_which_version_1_stores_in_two_ways():
    layer, config, expected = auto_gptq(4, 32, False, least_zero=0)
    check(convert(layer.state_dict(), config), expected, "int4_zeros")

    layer.qzeros, layer.qzero_format = torch.randint_like(layer.qzeros, -(2**31), 2**31), Mock()
    expected = convert(layer.state_dict(), config | {"checkpoint_format": "gptq_v2"}).dequantize()
    settings = SimpleNamespace(bits=4, pack_dtype=torch.int32)
    makers.gptqmodel_function("convert_gptq_v2_to_v1_format_module")(layer, settings)
    assert not convert(layer.state_dict(), config).dequantize().equal(expected)
    config["meta"] = {"quantizer": ["gptqmodel:7.7.0"]}
    check(convert(layer.state_dict(), config), expected, "int4_zeros")


def test_gptq_refusals():
    layer, config, _ = auto_gptq(4, 64, False)
    tensors = layer.state_dict()
    for message, changes, settings in [
        ("act-order", {"g_idx": layer.g_idx[torch.randperm(K)]}, {}),
        ("3-bit", {}, {"bits": 3}),
        ("'marlin'", {}, {"checkpoint_format": "marlin"}),
        ("quant_method is 'bitsandbytes'", {}, {"quant_method": "bitsandbytes"}),
        ("qweight is int16", {"qweight": layer.qweight.view(torch.int16)}, {}),
        ("the scales have shape", {"g_idx": layer.g_idx // 2}, {"group_size": 128}),
        ("the zero points have shape", {"qzeros": layer.qzeros[1:]}, {}),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(tensors | changes, config | settings)
    with pytest.raises(ValueError, match="cannot hold the scale"):
        convert(tensors, config, dtype=torch.bfloat16)
    with pytest.raises(ValueError, match="no tensor layer.qweight"):
        convert({}, config)
    for message, arguments in [("8-bit .* zero points", (8, 64)), ("groups of 16", (4, 16))]:
        layer, config, _ = auto_gptq(*arguments, False)
        with pytest.raises(ValueError, match=message):
            convert(layer.state_dict(), config)


@pytest.mark.parametrize("group_size", [32, 128, -1])
def test_awq(group_size):
    maker, length = makers.module("awq.modules.linear.gemm"), group_size % (K + 1)
    source, scales, zeros = on_a_grid(4, group_size, False)
    layer = maker.WQLinear_GEMM.from_linear(source, 4, length, scales=scales.T, zeros=zeros.T)
    expected = maker.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, length)
    config = {"quant_method": "awq", "bits": 4, "group_size": group_size, "version": "GEMM"}
    check(convert(layer.state_dict(), config), expected, "int4_zeros")
    in_numpy = convert({name: it.numpy() for name, it in layer.state_dict().items()}, config)
    assert (in_numpy.dequantize() == expected.numpy()).all()
    with pytest.raises(ValueError, match="'gemv'"):
        convert(layer.state_dict(), config | {"version": "gemv"})


def compressed(variant, shape=(N + 3, K), **arguments):
    """A compressed layer's tensors, its config as in `config.json`, and its values."""
    weights = QuantizationArgs(**arguments)
    scheme = QuantizationScheme(targets=["Linear"], weights=weights)
    sides = {"tensor": shape, "channel": (1, shape[1]), "group": (1, weights.group_size)}
    block = weights.block_structure or sides[weights.strategy]
    counts = [math.ceil(side / it) for side, it in zip(shape, block, strict=True)]
    counts = [1] if weights.strategy == "tensor" else counts
    scales = 2.0 ** torch.randint(-3, 3, counts) if "mx" in variant else torch.rand(counts) + 0.5
    half = 2 ** (weights.num_bits - 1)
    tensors = {"weight": (half * torch.randn(shape)).bfloat16(), "weight_scale": scales.bfloat16()}
    if not weights.symmetric:
        tensors["weight_zero_point"] = torch.randint(-half, half, counts, dtype=torch.int8)
        tensors["weight_zero_point"].view(-1)[0] = -3
    compressor = BaseCompressor.get_value_from_registry(variant)
    tensors = compressor.compress(tensors, scheme)
    config = QuantizationConfig(config_groups={"group_0": scheme}, format=variant)
    return (
        tensors,
        config.model_dump(mode="json"),
        compressor.decompress(tensors, scheme)["weight"].T,
    )


INT4, FP8, ZEROS = {"num_bits": 4}, {"type": "float"}, {"num_bits": 4, "symmetric": False}
GROUPS, CHANNELS = {"strategy": "group", "group_size": 64}, {"strategy": "channel"}
BLOCKS = {"strategy": "block", "block_structure": [128, 128], "shape": (200, 300)}


@pytest.mark.parametrize(
    ("format", "variant", "arguments"),
    [
        ("int4", "pack-quantized", INT4 | GROUPS),
        ("int4", "pack-quantized", INT4 | CHANNELS | {"shape": (5, 203)}),
        ("int4_zeros", "pack-quantized", ZEROS | GROUPS),
        ("int4_zeros", "pack-quantized", ZEROS | CHANNELS),
        ("int4_zeros", "pack-quantized", ZEROS | {"strategy": "tensor"}),
        ("int4_zeros", "naive-quantized", ZEROS | GROUPS),
        ("int8", "pack-quantized", GROUPS),
        ("int8", "int-quantized", CHANNELS),
        ("f8e4m3", "float-quantized", FP8 | {"strategy": "tensor"}),
        ("f8e4m3", "float-quantized", FP8 | CHANNELS),
        ("f8e4m3", "float-quantized", FP8 | BLOCKS),
        ("mxfp4", "mxfp4-pack-quantized", FP8 | INT4 | GROUPS | {"group_size": 32}),
    ],
)
def test_compressed_tensors(format, variant, arguments):
    tensors, config, expected = compressed(variant, **arguments)
    check(convert(tensors, config), expected, format)


def test_compressed_tensors_refusals():
    tensors, config, _ = compressed("pack-quantized", **INT4 | GROUPS)
    other = compressed("pack-quantized", **GROUPS)[1]["config_groups"]["group_0"]
    for message, changes, settings in [
        ("act-order", {"weight_g_idx": torch.randperm(K) // 64}, {}),
        ("'nvfp4-pack-quantized'", {}, {"format": "nvfp4-pack-quantized"}),
        ("'sparse-24-bitmask'", {}, {"sparsity_config": {"format": "sparse-24-bitmask"}}),
        ("transform_config", {}, {"transform_config": {"config_groups": {"u": {}}}}),
        ("one scheme", {}, {"config_groups": config["config_groups"] | {"group_1": other}}),
        ("the packed codes have shape", {}, {"config_groups": {"group_1": other}}),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(tensors | changes, config | settings)
    for message, arguments in [
        ("3-bit int", {"num_bits": 3}),
        ("zero points", {"symmetric": False}),
    ]:
        with pytest.raises(ValueError, match=message):
            convert(*compressed("pack-quantized", **GROUPS | arguments)[:2])


def test_gpt_oss():
    blocks = torch.randint(256, (3, N, 8, 16), dtype=torch.uint8)
    # Every scale but 255, which OCP calls NaN and `transformers` takes as a power of two.
    scales = (torch.arange(3 * N * 8) % 255).to(torch.uint8).view(3, N, 8)
    tensors = {"experts.down_proj_blocks": blocks, "experts.down_proj_scales": scales}
    weight = macrotile.from_checkpoint(tensors, "experts.down_proj", {"quant_method": "mxfp4"})
    expected = mxfp4.convert_moe_packed_tensors(blocks, scales)
    assert weight.format == "mxfp4" and weight.dequantize().equal(expected)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((256, 384), {}),
        ((2, 256, 128), {"scale_fmt": "ue8m0"}),
        ((64, 192), {"weight_block_size": (32, 64)}),
        ((40, 200), {"weight_block_size": None}),
    ],
)
def test_block_fp8(shape, options):
    config = FineGrainedFP8Config(**options)
    quantizer, source = SimpleNamespace(quantization_config=config), torch.randn(shape)
    tensors = finegrained_fp8.Fp8Quantize(quantizer).convert({"layer.weight": source})
    expected = finegrained_fp8.Fp8Dequantize(quantizer)._dequantize_one(
        *tensors.values(), torch.half
    )
    weight = macrotile.from_checkpoint(tensors, "layer", config.to_dict(), torch.half)
    check(weight, expected.mT, "f8e4m3")

    if not options:
        # DeepSeek's last blocks are ragged, which `transformers` does not decode.
        tensors["layer.weight"] = tensors["layer.weight"][:200, :300]
        weight = macrotile.from_checkpoint(tensors, "layer", config.to_dict(), torch.half)
        check(weight, expected[:200, :300].T, "f8e4m3")
        tensors["layer.weight"] = source.to(torch.float8_e5m2)
        with pytest.raises(ValueError, match="weight is float8_e5m2"):
            macrotile.from_checkpoint(tensors, "layer", config.to_dict())
