"""`matmul` as an operator of PyTorch: its gradients, and `torch.compile` without a graph break."""

import functools
import sys

import macrotile
import pytest
import torch
from macrotile.torch.activations import IN_PYTORCH
from macrotile.torch.custom_op import Inputs
from routed import DEVICE, integers

MATRICES = {"a": (2, 6, 4), "b": (4, 5)}
SCALED = {"scale_a": (6, 1), "scale_b": (1, 5), "alpha": (1,)}
# The shapes of the tensors, and the other arguments.
CASES = {
    "plain": (MATRICES, {}),
    "broadcast": ({"a": (2, 1, 6, 4), "b": (3, 4, 5), "c": (6, 5)}, {"alpha": 2, "beta": -3}),
    "row": ({"a": (4,), "b": (3, 4, 5), "bias": (5,)}, {}),
    "column": ({"a": (3, 6, 4), "b": (4,), "c": (6,), "scale_a": (6, 1)}, {}),
    "dot": ({"a": (4,), "b": (4,), "alpha": (1, 1)}, {}),
    "scaled": (MATRICES | SCALED | {"c": (2, 6, 5), "beta": ()}, {"activation": "relu"}),
    "gated": (MATRICES | SCALED | {"gate": (4, 5), "gate_scale": (1, 5)}, {"activation": "silu"}),
    "gated_bias": (MATRICES | {"gate": (4, 5), "bias": (5,), "gate_bias": (5,), "scale_b": ()}, {}),
    **{name: (MATRICES | {"bias": (5,)}, {"activation": name}) for name in IN_PYTORCH},
}


def reference(a, b, *, c=0, alpha=1, beta=1, activation=None, gate=None, scale_a=1, **vectors):
    def linear(weight, scale, bias):
        product = scale_a * scale * (a @ (weight[:, None] if weight.ndim == 1 else weight))
        product = product[..., 0] if weight.ndim == 1 else product
        return (alpha * product).reshape(product.shape) + bias

    activate, scale_b = IN_PYTORCH.get(activation, lambda x: x), vectors.get("scale_b", 1)
    x = linear(b, scale_b, vectors.get("bias", 0)) + beta * c
    if gate is None:
        return activate(x)
    return x * activate(
        linear(gate, vectors.get("gate_scale", scale_b), vectors.get("gate_bias", 0))
    )


def leaves(shapes, dtype=torch.float32):
    draw = functools.partial(torch.randn, dtype=dtype, device=DEVICE, requires_grad=True)
    return {name: draw(shape) for name, shape in shapes.items()}


def with_gradients(function, tensors, options):
    result = function(**tensors, **options)
    upstream = torch.arange(result.numel(), device=DEVICE).view(result.shape).cos()
    return result, torch.autograd.grad(result, list(tensors.values()), upstream.to(result.dtype))


@pytest.mark.parametrize("is_compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("case", CASES)
def test_gradients(calls, case, is_compiled):
    tensors, options = leaves(CASES[case][0]), CASES[case][1]
    torch.compiler.reset()
    ours = macrotile.matmul
    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    found, expected = (with_gradients(f, tensors, options) for f in (ours, reference))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert len(calls) >= 3


@pytest.mark.parametrize(
    "options", [{"activation": "silu"}, {"alpha": 2 - 1j, "beta": 1j}], ids=str
)
def test_second_gradients(calls, options):
    dtype = torch.double if "activation" in options else torch.cdouble
    tensors = leaves({"a": (2, 3), "b": (2, 3), "c": (2, 2)}, dtype)

    def layer(a, b, c):
        return macrotile.matmul(a, b.T, c=c, **options)

    assert torch.autograd.gradcheck(layer, list(tensors.values()), fast_mode=True)
    assert torch.autograd.gradgradcheck(layer, list(tensors.values()), fast_mode=True)


def test_a_wider_result_and_bias(calls):
    a, w = (integers(*shape, dtype=torch.bfloat16).requires_grad_() for shape in ((6, 4), (5, 4)))
    bias = integers(5).requires_grad_()
    for out_dtype in (None, "float32"):
        result = macrotile.matmul(a, w.T, bias=bias, out_dtype=out_dtype)
        assert result.dtype == (torch.float32 if out_dtype else torch.bfloat16)
        found, expected = (
            torch.autograd.grad(y.sum(), (a, w, bias)) for y in (result, a @ w.T + bias)
        )
        torch.testing.assert_close(found, expected, rtol=0, atol=0)
        assert found[1].is_contiguous()


def test_out_and_aux_carry_gradients(calls):
    a, b = leaves({"a": (6, 4), "b": (4, 5)}).values()
    before = integers(6, 5)
    out, aux = before.clone(), torch.empty_like(before)
    assert macrotile.matmul(a, b, out=out, beta=2, aux=aux, activation="relu") is out
    argument = a @ b + 2 * before
    found, expected = (
        (y, x, torch.autograd.grad((y * x).sum(), (a, b)))
        for y, x in ((out, aux), (argument.relu(), argument))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_mistakes_are_refused_with_gradients_too(calls):
    a, b = leaves({"a": (6, 4), "b": (4, 5)}).values()
    for keywords, message in (
        ({"out": integers(2, 6, 5)}, "out has shape"),
        ({"gate": b, "c": integers(6, 5)}, "takes no c"),
        ({"gate": b[:, :1]}, "shape of b"),
        ({"gate": b, "bias": b[0]}, "gate_bias"),
        ({"gate": b, "scale_b": b[:1]}, "gate_scale"),
        ({"bias": b[0, :3]}, "bias has shape"),
    ):
        with pytest.raises(ValueError, match=message):
            macrotile.matmul(a, b, **keywords)


@pytest.mark.parametrize("activation", [None, "gelu"])
def test_pytorchs_own_checks_of_an_operator(calls, activation):
    tensors = leaves(MATRICES | {"bias": (5,)})
    inputs = Inputs(**tensors, activation=activation, keeps_aux=activation is not None)
    outcomes = torch.library.opcheck(torch.ops.macrotile.matmul.default, tuple(inputs))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_the_default_compiler_with_sizes_that_change(calls):
    @torch.compile(fullgraph=True, dynamic=True)
    def layer(x, w):
        return macrotile.matmul(x, w[5:].T, gate=w[:5].T, activation="relu")

    w = integers(10, 4)
    for rows in (3, 7):
        x = integers(rows, 4)
        assert torch.equal(layer(x, w), (x @ w[:5].T).relu() * (x @ w[5:].T))
    assert [call["epilogue"] for call in calls] == 2 * [{"gate", "relu"}]


def test_a_programs_first_call_can_be_compiled(run):
    script = f"""
import macrotile, torch
x = torch.ones(2, 3, device="{DEVICE}")
print(torch.compile(lambda x: macrotile.matmul(x, x.T), fullgraph=True, backend="eager")(x).tolist())
"""
    assert run(sys.executable, "-c", script).stdout == "[[3.0, 3.0], [3.0, 3.0]]\n"
