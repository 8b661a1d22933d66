"""`torch.compile` under `enable()`: what is fused, what must not be, and that results are right."""

import sys
from pathlib import Path

import macrotile.torch as adapter
import pytest
import torch
import torch.nn.functional as F
from routed import DEVICE, Spy, enabled
from torch._inductor import config


def spelled_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.044715 * torch.pow(x, 3.0))))


def nearly_gelu(x):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608 * (x + 0.0447 * torch.pow(x, 3.0))))


def merged_gate(x, w, bias):
    up, gate = F.linear(x, w, bias).chunk(2, dim=-1)
    return up * F.gelu(gate)


def reused_argument(x, w, bias):
    argument = F.linear(x, w, bias)
    return argument.flip(0), F.gelu(argument)


def reused_factor(x, v, w):
    up = F.linear(x, w)
    return F.silu(F.linear(x, v)) * up, up


# Each with the epilogues of its products. It takes x, two weights, two biases and a residual.
LAYERS = [
    (lambda x, v, w, b, d, r: F.linear(x, w, b).relu(), [{"bias", "relu"}]),
    (lambda x, v, w, b, d, r: F.gelu(x @ w.T + b), [{"bias", "gelu_erf"}]),
    (lambda x, v, w, b, d, r: F.gelu(x[0] @ w.T, approximate="tanh"), [{"gelu"}]),
    (lambda x, v, w, b, d, r: spelled_gelu(F.linear(x, w, b)), [{"bias", "gelu"}]),
    (lambda x, v, w, b, d, r: r + F.linear(x, w, b), [{"bias", "c"}]),
    (lambda x, v, w, b, d, r: F.silu(F.linear(x, w) + r), [{"c", "silu"}]),
    (lambda x, v, w, b, d, r: F.silu(F.linear(x, v)) * F.linear(x, w), [{"gate", "silu"}]),
    (
        lambda x, v, w, b, d, r: F.linear(x, w, b) * F.linear(x, v, d).relu(),
        [{"gate", "relu", "bias", "gate_bias"}],
    ),
    (lambda x, v, w, b, d, r: merged_gate(x, w, b), [{"gate", "gelu_erf", "bias", "gate_bias"}]),
    (lambda x, v, w, b, d, r: reused_argument(x, w, b), [{"bias", "gelu_erf", "aux"}]),
    (lambda x, v, w, b, d, r: r + x @ v.T + x @ w.T, [{"c"}, {"c"}]),
]
LOOKALIKES = [
    (lambda x, v, w, b, d, r: nearly_gelu(F.linear(x, w)), [set()]),
    (lambda x, v, w, b, d, r: F.silu(F.linear(x, w).int().float()).to(x.dtype), [set()]),
    (lambda x, v, w, b, d, r: F.linear(x, w).clamp(0, 1), [set()]),
    (lambda x, v, w, b, d, r: (F.linear(x, w) - 1).relu(), [set()]),
    (lambda x, v, w, b, d, r: torch.add(r, F.linear(x, w), alpha=2), [set()]),
    (lambda x, v, w, b, d, r: F.linear(x, w) + r[:, :1], [set()]),
    (lambda x, v, w, b, d, r: F.linear(x, w).view(2, 16, 12) + b[:12], [set()]),
    (lambda x, v, w, b, d, r: F.linear(x, w).relu() + r, [{"relu"}]),
    (lambda x, v, w, b, d, r: F.silu(F.linear(x, v)) * F.linear(r[..., :8], w), [{"silu"}, set()]),
    (lambda x, v, w, b, d, r: reused_factor(x, v, w), [{"silu"}, set()]),
]
SHAPES = (2, 12, 8), (16, 8), (16, 8), (16,), (16,), (2, 12, 16)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    # On a GPU the compiler would time products, to decide whether to pad them.
    with config.patch(shape_padding=False):
        yield


def draw(shapes, dtype=torch.float32):
    return [(torch.randn(shape, device=DEVICE) / 2).to(dtype) for shape in shapes]


def epilogues(calls):
    return sorted(sorted(call["epilogue"]) for call in calls)


@pytest.mark.parametrize(
    ("layers", "dtype", "is_dynamic"),
    [
        (LAYERS, torch.bfloat16, False),
        (LAYERS, torch.float32, True),
        (LOOKALIKES, torch.float32, False),
    ],
    ids=["bfloat16", "dynamic", "lookalikes"],
)
def test_what_is_fused(calls, layers, dtype, is_dynamic):
    # One graph has them all, since each compilation takes seconds.
    def model(inputs):
        return [layer(*own) for (layer, _), own in zip(layers, inputs, strict=True)]

    inputs = [draw(SHAPES, dtype) for _ in layers]
    expected = model([[tensor.double() for tensor in own] for own in inputs])
    with enabled():
        found = torch.compile(model, fullgraph=True, dynamic=is_dynamic)(inputs)
    tolerance = 2**-7 if dtype is torch.bfloat16 else 1e-5
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_dtype=False)
    assert epilogues(calls) == sorted(sorted(parts) for _, own in layers for parts in own)
    assert adapter.stats()["pytorch"] == {}


def block(x, up, bias, down):
    return x + F.linear(F.gelu(F.linear(x, up, bias)), down)


BLOCK_SHAPES = (2, 12, 8), (16, 8), (16,), (8, 16)


def test_training_keeps_the_activations_argument(calls):
    leaves = [tensor.requires_grad_() for tensor in draw(BLOCK_SHAPES)]

    def step(function):
        result = function(*leaves)
        return result, torch.autograd.grad(result, leaves, torch.ones_like(result))

    expected = step(block)
    with enabled():
        found = step(torch.compile(block, fullgraph=True))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert epilogues(calls[:2]) == [["aux", "bias", "gelu_erf"], ["c"]]
    assert len(calls) == 6 == sum(adapter.stats()["macrotile"].values())


def test_fused_code_outlives_a_failure_and_disable(calls, monkeypatch):
    def fail(*arguments):
        raise RuntimeError("no compiler")

    def model(inputs):
        return [layer(*inputs) for layer, _ in LAYERS[4:5]], merged_gate(*inputs[0:5:2])

    monkeypatch.setattr(Spy, "multiply", fail)
    inputs, compiled = draw(SHAPES), torch.compile(model, fullgraph=True)
    expected = model(inputs)
    with enabled(), pytest.warns(UserWarning, match="no compiler"):
        torch.testing.assert_close(compiled(inputs), expected)
    torch.testing.assert_close(compiled(inputs), expected)
    reasons = {"Macrotile failed, and warned": 2, "it was compiled before disable()": 2}
    assert adapter.stats()["pytorch"]["fused"] == reasons


def test_a_programs_own_pass_still_runs(calls):
    graphs, inputs = [], draw(BLOCK_SHAPES)

    def own_pass(graph):
        graphs.append(graph)

    with config.patch(post_grad_custom_post_pass=own_pass):
        with enabled():
            torch.compile(block, fullgraph=True)(*inputs)
        assert config.post_grad_custom_post_pass is own_pass
    assert len(graphs) == 1 and adapter.stats()["macrotile"] == {"fused": 2}


def test_an_eager_product_inside_compiled_code_is_not_traced(calls):
    graphs, (a,) = [], draw([(4, 4)])

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    @torch.compiler.disable(recursive=False)
    def eager(a):
        return a @ a

    with enabled():
        torch.compile(lambda a: eager(a + 1), backend=backend)(a)
    assert len(graphs) == 1 == len(calls)


def test_enable_does_not_load_the_compiler_and_yet_fuses(run):
    script = """
import sys, routed, torch
from macrotile import _tensors
if routed.DEVICE == "cpu":
    _tensors.on_gpu = lambda index, tensors=routed.emulated(): tensors
with routed.enabled():
    x = routed.integers(4, 4)
    x @ x
    assert "torch._dynamo" not in sys.modules
    torch.compile(lambda x: (x @ x).relu())(x)
print(routed.adapter.stats()["macrotile"])
"""
    done = run(sys.executable, "-c", script, cwd=Path(__file__).parent)
    assert done.stdout == "{'mm': 1, 'fused': 1}\n"
