"""PyTorch's eager operators under `enable()`, and `matmul` on its tensors."""

import functools
import math

import macrotile
import macrotile.torch as adapter
import pytest
import torch
from macrotile import _tensors
from macrotile.torch import routing
from routed import DEVICE, Spy, emulated, enabled, integers, same_with_and_without


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.complex64], ids=str)
def test_linear_forward_and_backward(calls, dtype):
    leaves = [
        integers(*shape, dtype=dtype).requires_grad_() for shape in ((2, 9, 17), (11, 17), (11,))
    ]
    upstream = integers(2, 9, 11, dtype=dtype)

    def step():
        y = torch.nn.functional.linear(*leaves)
        return y, torch.autograd.grad(y, leaves, upstream)

    same_with_and_without(step)
    assert [call["bias"] for call in calls] == [True, False, False]


def test_views_broadcasts_and_scalars(calls):
    a, b, c, x = integers(6, 4), integers(4, 5), integers(6, 5), integers(3, 6, 4)
    z = integers(4, 4, dtype=torch.complex64)
    products = [
        lambda: a[::2, ::2] @ b[:2],
        lambda: a[1:, 1:] @ b[1:, 1:],
        lambda: a[:1].expand(6, 4) @ b,
        lambda: a[:, :0] @ b[:0],
        lambda: a[:0] @ b,
        lambda: a.flatten().unfold(0, 4, 1) @ b,
        lambda: torch.bmm(x, x.mT),
        lambda: torch.bmm(x.transpose(0, 1), b.expand(6, 4, 5)),
        lambda: torch.addmm(c, a, b, beta=3, alpha=2),
        lambda: torch.addmm(c.T.contiguous().T, a, b),
        lambda: torch.addmm(c[0], a, b, beta=2),
        lambda: torch.addmm(c[:, :1], a, b),
        lambda: torch.addmm(c[0, :1], a, b),
        lambda: torch.addmm(c[:5, 0], a, b),
        lambda: torch.addmm(c[0, 0], a, b),
        lambda: torch.addmm(c[0], a[:, :0], b[:0]),
        lambda: torch.addmm(c * torch.nan, a, b, beta=0),
        lambda: z.mH @ z.conj(),
        lambda: torch.addmm(z[0].conj(), z, z, alpha=1j),
    ]
    for count, product in enumerate(products, 1):
        same_with_and_without(product)
        assert len(calls) == count


FORMS = {
    "mm": [(6, 4), (4, 5)],
    "addmm": [(6, 5), (6, 4), (4, 5)],
    "_addmm_activation": [(5,), (6, 4), (4, 5)],
    "bmm": [(3, 6, 4), (3, 4, 5)],
    "baddbmm": [(3, 6, 5), (3, 6, 4), (3, 4, 5)],
    "addbmm": [(6, 5), (3, 6, 4), (3, 4, 5)],
    "mv": [(6, 4), (4,)],
    "addmv": [(6,), (6, 4), (4,)],
    "dot": [(4,), (4,)],
    "vdot": [(4,), (4,)],
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_an_operator_is_ours(calls, name):
    operator, operands = getattr(torch, name), [integers(*shape) for shape in FORMS[name]]
    scalars = {"alpha": 2, "beta": -3} if len(operands) == 3 else {}
    shape = operator(*operands).shape

    def into(out):
        assert operator(*operands, **scalars, out=out) is out
        return out

    forms = [
        lambda: operator(*operands),
        lambda: operator(*operands, **scalars),
        lambda: into(torch.full(shape, torch.nan, device=DEVICE)),
        lambda: into(torch.empty(0, device=DEVICE)),
        lambda: into(torch.zeros(*shape, 2, device=DEVICE)[..., 0]),
    ]
    if hasattr(torch.Tensor, f"{name}_"):
        forms += [lambda: getattr(operands[0].clone(), f"{name}_")(*operands[1:], **scalars)]
    for form in forms:
        same_with_and_without(form)
    assert adapter.stats() == {"macrotile": {name: len(forms)}, "pytorch": {}}
    assert len(calls) == len(forms)


def test_addmm_activation_has_the_tanh_form_of_gelu(calls):
    bias, a, b = integers(5), integers(6, 4) / 2, integers(4, 5)
    expected = torch.nn.functional.gelu(a @ b + bias, approximate="tanh")
    with enabled():
        torch.testing.assert_close(torch._addmm_activation(bias, a, b, use_gelu=True), expected)
    assert len(calls) == 1


def test_stats_say_why_a_product_was_left(calls):
    a = integers(3, 4)
    with enabled():
        torch.mm(a, a.T)
        for left, right in ((a, a), (a, a.T.double()), (a, a.T.double()), (a.bool(), a.T.bool())):
            with pytest.raises(RuntimeError):
                torch.mm(left, right)
    reasons = {
        "its arguments are invalid or unsupported": 1,
        "the operands differ in type or device": 2,
        "bool is not routed": 1,
    }
    assert adapter.stats(reset=True) == {"macrotile": {"mm": 1}, "pytorch": {"mm": reasons}}
    assert adapter.stats() == {"macrotile": {}, "pytorch": {}}


def test_an_older_pytorch_keeps_out_as_its_way_back(calls, monkeypatch):
    monkeypatch.setattr(routing, "CAN_REACH_ORIGINALS", False)
    a = integers(3, 3)
    same_with_and_without(lambda: (a @ a, torch.mm(a, a, out=a.new_empty(3, 3)), a @ a[0]))
    with enabled(), pytest.raises(RuntimeError, match="cannot be multiplied"):
        torch.mm(a, a[:2])
    assert len(calls) == 1


def test_a_layout_seen_before_runs_on_the_new_tensors(calls):
    def at(offset, *shape):
        return integers(offset + math.prod(shape))[offset:].view(shape)

    for offset in (0, 1, 4):
        a, b, bias = at(offset, 8, 12), at(2 * offset, 12, 16), at(offset, 16)
        same_with_and_without(functools.partial(torch.addmm, bias, a, b))
        # Batch axes that do not merge take several launches.
        x, y = at(offset, 2, 1, 5, 4), at(offset, 3, 4, 6)
        assert torch.equal(macrotile.matmul(x, y), x @ y)
    assert [call["repeated"] for call in calls] == 2 * [False] + 4 * [True]


def test_views_of_one_shape_are_told_apart(calls):
    z = integers(4, 4, dtype=torch.complex64)
    pairs = [(z.T, z), (z.mH, z), (z, z), (z, z.mH), (z, z.T), (z.T, z.T)]
    pairs += [(z.imag[:, :1], z.real[:1]), (z.conj().imag[:, :1], z.real[:1])]
    for a, b in 2 * pairs:
        assert torch.equal(macrotile.matmul(a, b), a @ b)
        same_with_and_without(functools.partial(torch.mm, a, b))


def test_biases_of_one_shape_are_told_apart(calls):
    z = integers(4, 4, dtype=torch.complex64)
    x = z.real.contiguous()
    cases = [(z, bias) for bias in (z[0], z[0].conj(), z[:, 0], z[0, :1])]
    # With one element, a view of either part has the stride that a bias needs.
    one = torch.full((1,), 1 + 2j, device=DEVICE)
    cases += [(x[:1], one.imag), (x[:1], one.conj().imag)]
    for a, bias in 2 * cases:
        assert torch.equal(macrotile.matmul(a, a.T, bias=bias), a @ a.T + bias)
        same_with_and_without(functools.partial(torch.addmm, bias, a, a.T))


def test_a_negated_view_can_be_the_result(calls):
    a, z = integers(3, 3), torch.zeros(3, 3, dtype=torch.complex64, device=DEVICE)
    macrotile.matmul(a, a, out=z.conj().imag)
    assert torch.equal(z.imag, -(a @ a))


def test_what_it_cannot_do_is_left_to_pytorch(calls):
    a = integers(3, 4)
    mistakes = [
        lambda: torch.mm(a, a),
        lambda: torch.mm(a, a.T.double()),
        lambda: torch.mm(a, a[0]),
        lambda: torch.bmm(a.expand(2, 3, 4), a.T[None]),
        lambda: torch.addmm(a, a, a.T),
        lambda: torch.addmm(a[:, 0].double(), a, a.T),
        lambda: torch.addmm(a[:, 0].contiguous(), a.half(), a.T.half()),
        lambda: torch.mm(a.half(), a.T.half(), out=a.new_empty(3, 3)),
        lambda: a[0, :3].clone().addmm_(a, a.T),
        lambda: a.new_empty(0).addmm_(a, a.T),
        lambda: torch.addbmm(a[:, :3], a.expand(2, 3, 4), a.T[:2].expand(4, 2, 3)),
        lambda: torch.baddbmm(a, a[None], a.T[None]),
        lambda: torch.mv(a, a.T),
        lambda: torch.addmv(a[0], a, a[0]),
        lambda: torch.dot(a[0], a[:, 0]),
    ]
    for mistake in mistakes:
        with pytest.raises(RuntimeError) as original:
            mistake()
        with enabled(), pytest.raises(original.type):
            mistake()
    if DEVICE == "cpu":
        same_with_and_without(lambda: a.long() @ a.T.long())
    assert calls == []


def test_a_failure_warns_and_gives_pytorchs_result(calls, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no compiler")

    monkeypatch.setattr(Spy, "multiply", fail)
    a = integers(2, 3, 3).requires_grad_()

    def step():
        y = a[0] @ a[1] + a @ a + torch.addmm(a[0, 0], a[0], a[1], alpha=2)
        y = y + a.detach().clone().baddbmm_(a, a) + a[0] @ a[1, 0] + a[0, 0] @ a[1, 1]
        return y, torch.autograd.grad(y.sum(), a)

    expected = step()
    with enabled(), pytest.warns(UserWarning, match="no compiler"):
        torch.testing.assert_close(step(), expected)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942"])
def test_subnormal_float16_gradients_survive(monkeypatch, arch):
    tensors = emulated(f"emulator:{arch}")
    monkeypatch.setattr(_tensors, "on_gpu", lambda index: tensors)
    x, w = (torch.ones(64, 64, dtype=torch.float16, requires_grad=True) for _ in range(2))
    upstream = torch.full((64, 64), 2**-20, dtype=torch.float16)
    adapter._enable("cpu")
    try:
        gradients = torch.autograd.grad(x @ w, (x, w), upstream)
    finally:
        adapter.disable()
    assert all(torch.equal(gradient, 64 * upstream) for gradient in gradients)
    assert bool(tensors.seen) == (arch != "gfx90a")


def test_it_turns_off_and_on(calls):
    a = integers(3, 3)
    for turn in (1, 2):
        with enabled(), torch.inference_mode():
            assert adapter.is_enabled()
            torch.mm(a, a)
        torch.mm(a, a)
        assert len(calls) == turn and not adapter.is_enabled()


def test_batch_invariance_lasts_as_long_as_enable(calls):
    x, w = torch.randn(70, 300, device=DEVICE), torch.randn(24, 300, device=DEVICE)
    with enabled(batch_invariant=True):
        assert macrotile.is_batch_invariant()
        first_rows = [torch.nn.functional.linear(x[:rows], w)[0] for rows in (1, 5, 70)]
    assert all(torch.equal(row, first_rows[0]) for row in first_rows) and len(calls) == 3
    assert not macrotile.is_batch_invariant()


def test_enable_keeps_the_mode_of_the_process_unless_it_is_given_one():
    macrotile.set_batch_invariant(True)
    try:
        with enabled(batch_invariant=False):
            assert not macrotile.is_batch_invariant()
            with enabled():
                assert macrotile.is_batch_invariant()
    finally:
        macrotile.set_batch_invariant(False)


def test_autocast_chooses_the_type(calls):
    a = integers(9, 17)
    with torch.autocast(DEVICE, torch.bfloat16):
        same_with_and_without(lambda: a @ a.T)
    assert [call["type"] for call in calls] == ["bfloat16"]


def test_tf32_only_when_pytorch_allows_it(calls):
    fine = torch.full((128, 128), 1 + 2**-20, device=DEVICE)
    identity = torch.eye(128, device=DEVICE)
    with enabled():
        assert torch.equal(fine @ identity, fine)
        torch.backends.cuda.matmul.allow_tf32 = True
        try:
            torch.testing.assert_close(fine @ identity, fine, rtol=1e-3, atol=0)
        finally:
            torch.backends.cuda.matmul.allow_tf32 = False
        assert torch.equal(fine @ identity, fine)
    assert [call["tf32"] for call in calls] == [False, True, False]


def test_matmul_takes_tensors():
    a, b, bias = (integers(*shape, dtype=torch.bfloat16) for shape in ((2, 9, 17), (11, 17), (11,)))
    result = macrotile.matmul(a, b.T, bias=bias, activation="relu")
    assert torch.equal(result, (a @ b.T + bias).relu())
    out = torch.zeros(2, 9, 22, dtype=torch.bfloat16, device=DEVICE)
    macrotile.matmul(a, b.T, out=out[..., ::2])
    assert torch.equal(out[..., ::2], a @ b.T) and not out[..., 1::2].any()


def test_fused_calls_are_repeated_on_the_new_tensors(calls):
    for turn in (1, 2, 3):
        x, w, c = integers(2, 6, 8), integers(8, 10), integers(2, 6, 5)
        b, gate = (w[:, 0::2], w[:, 1::2]) if turn % 2 else (w[:, 1::2], w[:, 0::2])
        aux, scale_a, scale_b = torch.empty_like(c), integers(2, 6, 1), integers(1, 5)
        result = macrotile.matmul(x, b, gate=gate, aux=aux, activation="relu", alpha=turn)
        assert torch.equal(aux, turn * x @ gate)
        assert torch.equal(result, aux.relu() * (turn * x @ b))
        b, alpha = b.contiguous(), integers(1)
        expected = alpha * scale_a * scale_b * (x @ b) + turn * c
        macrotile.matmul(x, b, out=c, alpha=alpha, beta=turn, scale_a=scale_a, scale_b=scale_b)
        assert torch.equal(c, expected)
    assert [call["repeated"] for call in calls] == 2 * [False] + 4 * [True]


def test_a_layout_seen_before_may_now_overlap_or_not_interleave(calls):
    a, w, other = integers(4, 4), integers(4, 8), integers(4, 8)
    for gate in (w[:, 1::2], other[:, 1::2], w[:, 1::2]):
        assert torch.equal(macrotile.matmul(a, w[:, ::2], gate=gate), (a @ gate) * (a @ w[:, ::2]))
    for beta, is_input in ((0, False), (0, True), (2, False), (2, True), (0, False)):
        a = integers(4, 4)
        out = a if is_input else integers(4, 4)
        expected = a @ a + beta * out
        assert torch.equal(macrotile.matmul(a, a, out=out, c=out, beta=beta), expected)


def test_float8_with_scales_a_wide_bias_and_a_chosen_result(calls):
    a, b, bias, scale = integers(9, 32), integers(16, 32).T, integers(16), integers(18, 1)[::2]
    narrow = [factor.to(torch.float8_e4m3fn) for factor in (a, b)]
    for out_dtype in (None, torch.float16, None, torch.float16):
        result = macrotile.matmul(*narrow, scale_a=scale, bias=bias, out_dtype=out_dtype)
        assert result.dtype == (out_dtype or torch.bfloat16)
        assert torch.equal(result, (scale * (a @ b) + bias).to(result.dtype))
