"""PyTorch's own samples for each routed operator, against its kernels in double precision."""

import macrotile.torch as adapter
import pytest
import torch
from routed import DEVICE, enabled
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_map_only

# The last two reach the routed operators through PyTorch's own code.
NAMES = {*adapter._OPERATORS, "matmul", "nn.functional.linear"}
OPERATORS = [info for info in op_db if info.name in NAMES and info.supports_autograd]
# The emulator compiles each type's kernels slowly.
TYPES = [torch.float32, torch.complex64]
if DEVICE == "cuda":
    TYPES += [torch.bfloat16, torch.float16, torch.float64, torch.complex128]


def widen(tensor):
    wide = tensor.detach().cpu().to(torch.cdouble if tensor.is_complex() else torch.double)
    return wide.requires_grad_(tensor.requires_grad)


def with_gradients(function, arguments, keywords):
    result = function(*arguments, **keywords)
    leaves = [argument for argument in arguments if isinstance(argument, torch.Tensor)]
    # Every type holds these exactly.
    upstream = (torch.arange(result.numel()) % 5 - 2).view(result.shape).to(result)
    return result.detach(), *torch.autograd.grad(result, leaves, upstream)


def check(found, expected):
    # The samples are at most 9. A gradient that is summed over a batch is rounded more than once.
    epsilon = torch.finfo(found.dtype).eps
    largest = max(1, float(expected.abs().max())) if expected.numel() else 1
    bound = epsilon * (2 * largest if found.dtype.itemsize == 2 else 8 * max(largest, 81))
    torch.testing.assert_close(widen(found), expected, rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize("info", OPERATORS, ids=lambda info: info.full_name)
def test_samples(calls, info, dtype):
    samples = list(info.sample_inputs(DEVICE, dtype, requires_grad=True))
    for sample in [*samples, *(sample.noncontiguous() for sample in samples)]:
        arguments, keywords = (sample.input, *sample.args), sample.kwargs
        expected = with_gradients(info.op, tree_map_only(torch.Tensor, widen, arguments), keywords)
        with enabled():
            found = with_gradients(info.op, arguments, keywords)
            with torch.no_grad():
                others = []
                if info.name in adapter._OPERATORS:
                    out = torch.full_like(found[0], torch.nan)
                    others += [info.op(*arguments, **keywords, out=out)]
                if info.inplace_variant and not sample.broadcasts_input:
                    others += [info.inplace_variant(sample.input.clone(), *sample.args, **keywords)]
        for ours, theirs in zip(found, expected, strict=True):
            check(ours, theirs)
        for ours in others:
            check(ours, expected[0])
    assert len(calls) >= len(samples) > 0 and adapter.stats()["pytorch"] == {}


@pytest.mark.parametrize(
    "info", [info for info in OPERATORS if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_errors(calls, info):
    for mistake in info.error_inputs(DEVICE):
        sample = mistake.sample_input
        with enabled(), pytest.raises(mistake.error_type, match=mistake.error_regex):
            info.op(sample.input, *sample.args, **sample.kwargs)


# Hopper has three more samples, with block scales.
ON_HOPPER = DEVICE == "cuda" and torch.cuda.get_device_capability() == (9, 0)


@pytest.mark.parametrize(
    ("name", "routed"), [("torch._scaled_mm", 3), ("torch._scaled_mm_v2", 5 if ON_HOPPER else 2)]
)
def test_float8_samples(calls, name, routed):
    (info,) = (info for info in op_db if info.name == name)
    for sample in info.sample_inputs(DEVICE, torch.float8_e4m3fn):
        expected = info.op(sample.input, *sample.args, **sample.kwargs)
        with enabled():
            found = info.op(sample.input, *sample.args, **sample.kwargs)
        assert found.dtype == expected.dtype
        # Our float8 results saturate, where the e5m2 of PyTorch's CPU kernel overflows.
        limits = torch.finfo(expected.dtype)
        finite = expected.float().clamp(limits.min, limits.max)
        bound = limits.eps * float(finite.abs().max())
        torch.testing.assert_close(found.float(), finite, rtol=0, atol=bound)
    assert adapter.stats()["macrotile"].get(name.removeprefix("torch."), 0) == routed
