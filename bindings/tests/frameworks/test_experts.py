"""Grouped products in PyTorch: `_grouped_mm`, gradients, and the experts of `transformers`."""

import macrotile
import macrotile.torch as adapter
import pytest
import torch
from routed import DEVICE, enabled, integers

# The shapes of a and b, where 3 groups cut 24.
FORMS = {
    "rows": ((24, 16), (3, 16, 8)),
    "k": ((8, 24), (24, 16)),
    "columns": ((3, 8, 16), (16, 24)),
}


def by_loop(a, b, ends):
    masks = [(torch.arange(24) >= begin) & (torch.arange(24) < end) for begin, end in ends]
    masks = torch.stack(masks).to(DEVICE, a.dtype)
    if a.ndim == b.ndim:
        return torch.einsum("gk,mk,kn->gmn", masks, a, b)
    return torch.einsum("gm,mk,gkn->mn" if b.ndim == 3 else "gn,gmk,kn->mn", masks, a, b)


def offsets(*ends):
    return torch.tensor(ends, dtype=torch.int32, device=DEVICE)


def with_gradients(result, *inputs):
    torch.manual_seed(1)
    return result, *torch.autograd.grad(result, inputs, integers(*result.shape, dtype=result.dtype))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("multiply", [torch._grouped_mm, macrotile.grouped_matmul])
def test_each_form_with_its_gradients(calls, form, multiply):
    a, b = (integers(*shape, dtype=torch.bfloat16).requires_grad_() for shape in FORMS[form])
    expected = with_gradients(by_loop(a, b, [(0, 5), (5, 5), (5, 21)]), a, b)
    with enabled():
        found = with_gradients(multiply(a, b, offsets(5, 5, 21)), a, b)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert len(calls) == 3
    assert not adapter.stats()["pytorch"]


def test_a_result_has_the_strides_that_compiled_code_expects(calls):
    a, b = integers(24, 16, dtype=torch.bfloat16), integers(3, 5, 16, dtype=torch.bfloat16).mT
    expected = torch._grouped_mm(*(it.to("meta") for it in (a, b, offsets(5, 5, 24))))
    with enabled():
        assert torch._grouped_mm(a, b, offsets(5, 5, 24)).stride() == expected.stride()


def test_what_is_not_recorded_is_refused(calls):
    a, b = integers(24, 16).requires_grad_(), integers(3, 16, 8)
    with pytest.raises(ValueError, match="takes no c with gradients"):
        macrotile.grouped_matmul(a, b, offsets(5, 5, 21), c=integers(24, 8))


def experts_of(architecture, **changed):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 24, "moe_intermediate_size": 24}
    config = getattr(transformers, f"{architecture}Config")(**sizes, num_local_experts=5, **changed)
    module = {"Qwen3Moe": "qwen3_moe", "Mixtral": "mixtral", "GptOss": "gpt_oss"}[architecture]
    models = pytest.importorskip(f"transformers.models.{module}.modeling_{module}")
    experts = getattr(models, f"{architecture}Experts")(config).to(DEVICE)
    for weight in experts.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return experts


@pytest.mark.parametrize(
    ("architecture", "activation", "compiled"),
    [
        ("Qwen3Moe", "silu", False),
        ("Qwen3Moe", "silu", True),
        ("Mixtral", "silu", False),
        ("Mixtral", "gelu_pytorch_tanh", False),
        ("Mixtral", "relu", False),
        ("Mixtral", "mish", False),
        ("GptOss", "silu", False),
    ],
)
def test_experts_agree_with_their_own_loop(calls, architecture, activation, compiled):
    experts = experts_of(architecture, hidden_act=activation)
    x = torch.randn(19, 32, device=DEVICE, requires_grad=True)
    # Nobody chooses the last expert.
    weights, chosen = torch.rand(19, 4, device=DEVICE).topk(2)
    inputs = x, weights.requires_grad_(), *experts.parameters()
    experts.config._experts_implementation = "eager"
    expected = with_gradients(experts(x, chosen, weights), *inputs)

    experts.config._experts_implementation = "macrotile"
    ours = torch.compile(experts, fullgraph=True, backend="aot_eager") if compiled else experts
    found = with_gradients(ours(x, chosen, weights), *inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(ours(x, chosen, weights), expected[0], rtol=1e-4, atol=1e-4)
    is_fused = any("gate" in call["epilogue"] for call in calls)
    assert is_fused == (architecture != "GptOss" and activation != "mish")


def test_a_slot_of_another_devices_expert_adds_nothing(calls):
    experts, x = experts_of("Mixtral"), torch.randn(7, 32, device=DEVICE, requires_grad=True)
    experts.config._experts_implementation = "macrotile"
    chosen, weights = torch.tensor([[2, 5]] * 7, device=DEVICE), torch.rand(7, 2, device=DEVICE)
    expected = with_gradients(experts(x, chosen[:, :1], weights[:, :1]), x, *experts.parameters())
    found = with_gradients(experts(x, chosen, weights), x, *experts.parameters())
    torch.testing.assert_close(found, expected)


@pytest.mark.skipif(DEVICE != "cuda", reason="it needs a GPU's graphs")
def test_one_graph_serves_any_routing_with_the_same_bits():
    experts = experts_of("Qwen3Moe").bfloat16().requires_grad_(False)
    x, weights = (torch.randn(300, size, device=DEVICE).bfloat16() for size in (32, 2))
    chosen = torch.zeros(300, 2, dtype=torch.long, device=DEVICE)
    experts.config._experts_implementation = "macrotile"
    experts(x, chosen, weights)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = experts(x, chosen, weights)
    for busy_experts in (5, 2, 4):
        chosen.copy_(torch.rand(300, busy_experts).topk(2).indices)
        graph.replay()
        experts.config._experts_implementation = "macrotile"
        assert torch.equal(replayed, experts(x, chosen, weights))
        experts.config._experts_implementation = "eager"
        torch.testing.assert_close(replayed, experts(x, chosen, weights), rtol=0.05, atol=0.25)
