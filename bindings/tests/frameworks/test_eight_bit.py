"""float8 and int8 from PyTorch: its operators under `enable()`, and `matmul`."""

import math

import macrotile
import macrotile.torch as adapter
import pytest
import torch
import torch.nn.functional as F
from routed import DEVICE, enabled, integers, same_with_and_without

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def factors(dtype):
    return integers(32, 64).to(dtype), integers(48, 64).to(dtype).T


def test_int_mm(calls):
    a, b = factors(torch.int8)
    with enabled():
        found = torch._int_mm(a, b)
    assert torch.equal(found, (a.float() @ b.float()).int())
    assert adapter.stats() == {"macrotile": {"_int_mm": 1}, "pytorch": {}}


@pytest.mark.parametrize("shapes", [((), ()), ((32, 1), (1, 48))], ids=["tensor", "rows"])
@pytest.mark.parametrize("operator", ["_scaled_mm", "_scaled_mm_v2"])
def test_scaled_mm(calls, shapes, operator):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", DEVICE.upper()):
        pytest.skip("this PyTorch lacks the operator here")
    (a, b), bias = factors(torch.float8_e4m3fn), integers(48, dtype=torch.bfloat16)
    scale_a, scale_b = (2 ** integers(*shape) for shape in shapes)
    expected = (a.float() @ b.float() * scale_a * scale_b + bias).bfloat16()
    with enabled():
        if operator == "_scaled_mm":
            found = torch._scaled_mm(a, b, scale_a, scale_b, bias, out_dtype=torch.bfloat16)
        else:
            recipe = F.ScalingType(int(scale_a.ndim > 0))
            found = F.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, bias=bias)
    assert torch.equal(found, expected)
    assert adapter.stats() == {"macrotile": {operator: 1}, "pytorch": {}}


@pytest.mark.parametrize(
    "types", [(E4M3, E5M2, None), (E5M2, E4M3, E4M3), (E4M3, E4M3, torch.half)]
)
def test_mixed_factors_and_float8_results(calls, types):
    a, b = factors(types[0])[0], factors(types[1])[1]
    bias, out_dtype = integers(48, dtype=torch.half), types[2] or a.dtype
    two, quarter = (torch.tensor(value, device=DEVICE) for value in (2.0, 0.25))
    exact = 4 * a.float() @ b.float() + bias
    with enabled():
        ignored = None if out_dtype.itemsize == 1 else quarter
        found = torch._scaled_mm(a, b, two, two, bias, ignored, types[2])
    assert found.dtype == out_dtype and torch.equal(found.float(), exact.to(out_dtype).float())
    assert adapter.stats() == {"macrotile": {"_scaled_mm": 1}, "pytorch": {}}


def test_the_scale_of_a_float8_result_is_left_to_pytorch(calls):
    (a, b), two = factors(E4M3), torch.tensor(2.0, device=DEVICE)
    same_with_and_without(lambda: torch._scaled_mm(a, b, two, two, None, two, E4M3).float())
    assert "_scaled_mm" in adapter.stats()["pytorch"]


def block_scaled(operator, heights, m=144, n=272, k=272):
    """A call with its scales laid out as cuBLAS needs them, and its exact result."""
    a, w = integers(m, k).to(E4M3), integers(n, k).to(E4M3)
    sides = zip((m, n), heights, strict=True)
    scales = [2 ** integers(math.ceil(k / 128), math.ceil(side / it)).T for side, it in sides]
    left, right = (
        x.float() * scale.repeat_interleave(it, 0).repeat_interleave(128, 1)[: len(x), :k]
        for x, scale, it in zip((a, w), scales, heights, strict=True)
    )
    if operator == "_scaled_mm":
        given = [
            it if height == 1 else it.contiguous()
            for it, height in zip(scales, heights, strict=True)
        ]
        arguments = a, w.T, given[0], given[1].T
        return lambda: torch._scaled_mm(*arguments, out_dtype=torch.float32), left @ right.T
    kinds, arguments = F.ScalingType, [a, w.T]
    for scale, height in zip(scales, heights, strict=True):
        padded = F.pad(scale, (0, -scale.shape[1] % 4), value=torch.nan).contiguous().T
        arguments += (
            [scale, kinds.BlockWise1x128] if height == 1 else [padded, kinds.BlockWise128x128]
        )
    return lambda: F.scaled_mm(*arguments, output_dtype=torch.float32), left @ right.T


@pytest.mark.parametrize("heights", [(1, 128), (128, 1), (1, 1)], ids=str)
@pytest.mark.parametrize("operator", ["_scaled_mm", "_scaled_mm_v2"])
def test_block_scales(calls, operator, heights):
    call, expected = block_scaled(operator, heights)
    with enabled():
        assert torch.equal(call(), expected)
    assert adapter.stats() == {"macrotile": {operator: 1}, "pytorch": {}}


def test_scales_that_fit_no_recipe_get_pytorchs_error(calls):
    (a, b), scale = factors(E4M3), torch.ones(32, 1, device=DEVICE)
    with enabled(), pytest.raises((RuntimeError, ValueError), match="Invalid scaling"):
        torch._scaled_mm(a, b, scale, torch.ones(48, device=DEVICE), out_dtype=torch.half)
    assert not calls


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("is_grouped", [False, True], ids=["plain", "grouped"])
def test_scale_out_and_amax(calls, is_compiled, is_grouped):
    ends = torch.tensor([5, 32], dtype=torch.int32, device=DEVICE)

    def step(a, b, scale, amax):
        options = {"out_dtype": E5M2, "scale_out": scale, "amax": amax}
        if is_grouped:
            return macrotile.grouped_matmul(a, b.expand(2, -1, -1), ends, **options)
        return macrotile.matmul(a, b, **options)

    run = torch.compile(step, fullgraph=True, backend="aot_eager") if is_compiled else step
    amax = torch.full((1,), 1e9, device=DEVICE)
    for factor in (0.5, 4.0):
        (a, b), version = factors(E4M3), amax._version
        exact = a.float() @ b.float()
        found = run(a, b, torch.tensor(factor, device=DEVICE), amax)
        assert torch.equal(found.float(), (factor * exact).to(E5M2).float())
        assert amax == exact.abs().max() and amax._version > version
    assert [call["repeated"] for call in calls] == [False, True]


def test_gradients_are_given_or_refused(calls):
    a, b = integers(4, 256).to(E4M3), integers(256, 2).to(E4M3)
    # These would broadcast against the result, and so give a wrong gradient silently.
    scales = {"scale_a": 2 ** integers(4, 2), "scale_b": 2 ** integers(2, 1)}
    bias = integers(2).requires_grad_()
    macrotile.matmul(a, b, bias=bias, **scales).sum().backward()
    assert bias.grad.tolist() == [4, 4]
    with pytest.raises(ValueError, match="with block scales, a has no gradient"):
        macrotile.matmul(a.clone().requires_grad_(), b, **scales)
    with pytest.raises(ValueError, match="a float8 result has no gradient"):
        macrotile.matmul(a, b, bias=bias, out_dtype=E4M3)
