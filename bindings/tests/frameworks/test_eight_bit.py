"""PyTorch's operators for float8 and int8, under `enable()`."""

import macrotile.torch as adapter
import pytest
import torch
from routed import DEVICE, enabled, integers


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
            recipe = torch.nn.functional.ScalingType(int(scale_a.ndim > 0))
            found = torch.nn.functional.scaled_mm(a, b, scale_a, recipe, scale_b, recipe, bias=bias)
    assert torch.equal(found, expected)
    assert adapter.stats() == {"macrotile": {operator: 1}, "pytorch": {}}


def test_a_float8_result_is_left_to_pytorch(calls):
    (a, b), one = factors(torch.float8_e4m3fn), torch.ones((), device=DEVICE)
    with enabled():
        assert torch._scaled_mm(a, b, one, one).dtype == a.dtype
    assert adapter.stats()["pytorch"] == {"_scaled_mm": {"a float8 result is not routed": 1}}
