"""Packed weights with PyTorch: the cache of launches, gradients and `torch.compile`."""

import io

import pytest
import torch
from macrotile import PackedWeight, grouped_matmul, matmul, quantize
from routed import DEVICE, integers

BF16 = torch.bfloat16


def packed(*shape, format="int4", group_size=None):
    return quantize(torch.randn(shape, device=DEVICE, dtype=BF16), format, group_size)


def close(found, expected):
    bound = 2**-6 * expected.abs().max().item()
    torch.testing.assert_close(found, expected, rtol=0, atol=bound)


def test_a_weight_keeps_its_library_type_and_device(tmp_path):
    b = torch.randn(9, 70, device=DEVICE, dtype=BF16, requires_grad=True).T
    weight = quantize(b, "int8")
    values = weight.dequantize()
    assert (weight.dtype, weight.device) == (values.dtype, values.device) == (b.dtype, b.device)
    close(values, b.detach())
    weight.save(tmp_path / "w")
    assert PackedWeight.load(tmp_path / "w").to(DEVICE).dequantize().equal(values)
    assert weight.to("meta").device.type == "meta"
    with pytest.raises(TypeError, match="keeps its type"):
        weight.to(torch.half)
    torch.save(weight, file := io.BytesIO())
    with torch.serialization.safe_globals([PackedWeight]):
        assert torch.load(io.BytesIO(file.getvalue())).dequantize().equal(values)


@pytest.mark.parametrize("options", [{}, {"out_dtype": torch.float32}], ids=["linear", "general"])
def test_launches_are_repeated_only_for_one_packing(calls, options):
    a = integers(3, 128, dtype=BF16)
    packings = [("int4", 128), ("int4", 32), ("int4_zeros", 128), ("mxfp4", 32)]
    weights = [packed(128, 8, format=name, group_size=size) for name, size in 2 * packings]
    assert len({weight.lines.shape for weight in weights}) == 1
    for weight in weights:
        close(matmul(a, weight, **options).float(), a.float() @ weight.dequantize().float())
    assert [call["repeated"] for call in calls] == 4 * [False] + 4 * [True]
    with pytest.raises(ValueError, match="cannot be multiplied"):
        matmul(a, packed(120, 8), **options)


def plain(a, w, bias):
    return matmul(a, w, bias=bias[0], activation="gelu")


def gated(a, w, bias):
    biases = {"bias": bias[0, 1::2], "gate_bias": bias[0, ::2]}
    return matmul(a, w[:, 1::2], gate=w[:, ::2], activation="silu", **biases)


def grouped(a, w, bias):
    ends = torch.tensor([2, 6], dtype=torch.int32, device=DEVICE)
    biases = {"bias": bias[:, 8:], "gate_bias": bias[:, :8]}
    return grouped_matmul(a, w[..., 8:], ends, gate=w[..., :8], activation="silu", **biases)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("layer", [plain, gated, grouped])
def test_results_and_gradients_are_those_of_the_values(calls, layer, is_compiled):
    weight = packed(2, 70, 16) if layer is grouped else packed(70, 16)
    a, bias = ((integers(*it, dtype=BF16) / 4).requires_grad_() for it in ((6, 70), (2, 16)))
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if is_compiled else layer
    found, expected = run(a, weight, bias), layer(a, weight.dequantize(), bias)
    seed = torch.randn_like(found)
    gradients = (torch.autograd.grad(it, (a, bias), seed) for it in (found, expected))
    for pair in ((found, expected), *zip(*gradients, strict=True)):
        close(*pair)
    with torch.no_grad():
        close(run(a, weight, bias), expected)


def test_a_compiled_function_tells_packings_apart(calls):
    run = torch.compile(matmul, fullgraph=True, backend="aot_eager")
    a = integers(3, 128, dtype=BF16)
    for weight in (packed(128, 8), packed(128, 8, format="mxfp4")):
        close(run(a, weight), a @ weight.dequantize())


def test_the_operator_refuses_what_the_lines_would_hide(calls):
    a, weight = integers(3, 120, dtype=BF16).requires_grad_(), packed(120, 8)
    with pytest.raises(ValueError, match="cannot be multiplied"):
        matmul(a, packed(128, 8))
    with pytest.raises(ValueError, match="packed as it is"):
        matmul(a, weight, gate=packed(120, 8, format="mxfp4"))
    with pytest.raises(TypeError, match="b is bfloat16, and a is float16"):
        matmul(a.half(), weight)
