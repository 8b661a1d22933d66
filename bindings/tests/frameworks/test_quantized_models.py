"""`macrotile.torch.quantize`, against twins whose layers hold the dequantised weights."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
import transformers
from macrotile.torch import QuantizedLinear, quantize
from routed import DEVICE
from torch import nn

BF16 = torch.bfloat16


def mlp(dtype=BF16):
    layers = nn.Linear(128, 24), nn.ReLU(), nn.Linear(24, 8, bias=False)
    return nn.Sequential(*layers).to(DEVICE, dtype)


def inputs(*shape, dtype=BF16):
    return torch.randn(shape, device=DEVICE).bfloat16().to(dtype)


def replaced(model):
    return [name for name, it in model.named_modules() if isinstance(it, QuantizedLinear)]


def with_twin(model, *arguments, **options):
    twin = copy.deepcopy(model)
    assert quantize(model, *arguments, **options) is model
    for name in replaced(model):
        values, layer = (
            model.get_submodule(name).packed_weight.dequantize(),
            twin.get_submodule(name),
        )
        layer.weight.data.copy_(values.T if isinstance(layer, nn.Linear) else values)
    return model, twin


def close(found, expected):
    bound = 2**-6 * expected.abs().max().item()
    torch.testing.assert_close(found, expected, rtol=0, atol=bound)


@pytest.fixture(scope="module")
def distilgpt2():
    name = "distilbert/distilgpt2"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.half)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    tokens = tokenizer("The capital of France is").input_ids
    return model.to(DEVICE), torch.tensor([tokens], device=DEVICE)


@pytest.mark.parametrize("format", ["int8", "int4"])
@torch.no_grad()
def test_a_pretrained_model_gives_the_logits_of_its_twin(calls, distilgpt2, format):
    original, tokens = distilgpt2
    model, twin = with_twin(copy.deepcopy(original), format)
    found = model(tokens).logits.float()
    assert len(calls) == len(replaced(model)) == 24
    assert model.lm_head.weight is model.transformer.wte.weight
    # Rounding is measured as the twin's own distance from its result in float32.
    rounded, exact = twin(tokens).logits.float(), twin.float()(tokens).logits
    rounding, quantising = ((it - exact).abs().max() for it in (rounded, original(tokens).logits))
    assert (found - exact).abs().max() < 3 * rounding < quantising


@pytest.mark.parametrize("dtype", [BF16, torch.half, torch.float32, torch.float64])
def test_a_model_keeps_its_type_and_its_gradients(calls, dtype):
    model, twin = with_twin(mlp(dtype), "int4", 64)
    x = inputs(2, 3, 128, dtype=dtype).requires_grad_()
    close(model(x), twin(x))
    gradients = (torch.autograd.grad(it(x).sum(), (x, it[0].bias)) for it in (model, twin))
    for pair in zip(*gradients, strict=True):
        close(*pair)


@torch.no_grad()
def test_conversions_autocast_and_compilation(calls):
    model, twin = with_twin(mlp(), "int8")
    for dtype in (torch.half, torch.float32):
        x = inputs(3, 128, dtype=dtype)
        close(model.to(dtype)(x), twin.to(dtype)(x))
        assert model[0].weight.dtype == dtype
    close(torch.compile(model, fullgraph=True)(x), twin(x))
    with torch.autocast(DEVICE, BF16):
        close(model(x), twin(x))
    assert model.to("meta")[0].packed_weight.device.type == "meta"


def test_what_is_replaced():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    names = "plain", "shares", "head", "hooked", "router"
    model = nn.ModuleDict({name: nn.Linear(32, 8) for name in names})
    model.update({"alias": model.plain, "table": nn.Embedding(8, 32), "own": Doubled(32, 8)})
    model.shares.weight, model.head.weight = model.plain.weight, model.table.weight
    model.hooked.register_forward_hook(lambda *_: None)
    quantize(model.eval(), "int4", skip=["rout*"])
    assert replaced(model) == ["plain", "shares"] and not model.plain.training
    assert model.alias is model.plain and model.shares.lines is model.plain.lines
    assert isinstance(quantize(nn.Linear(32, 8), "int4"), QuantizedLinear)


def test_an_error_leaves_the_model_whole():
    model = mlp()
    with pytest.raises(ValueError, match="skip has 'head'"):
        quantize(model, "int4", skip="head")
    model[2].weight.data[0, 0] = torch.inf
    with pytest.raises(ValueError, match="2: .* holds inf"):
        quantize(model, "int4")
    assert not replaced(model)


@torch.no_grad()
def test_parents_that_read_a_layers_weight(calls):
    encoder = nn.TransformerEncoderLayer(32, 2, 48, batch_first=True, device=DEVICE)
    model, twin = with_twin(encoder.eval(), "int4")
    x = inputs(1, 3, 32, dtype=torch.float32)
    close(model(x), twin(x))
    assert replaced(model) == ["linear1", "linear2"] and len(calls) == 2

    weight = model.linear1.weight
    assert (weight.shape, weight.dtype, len(calls)) == ((48, 32), torch.float32, 2)
    assert torch.equal(weight, twin.linear1.weight)
    close(nn.functional.linear(x, weight), nn.functional.linear(x, twin.linear1.weight))
    with pytest.raises(TypeError, match="read-only"):
        weight.mul_(2)


@torch.no_grad()
def test_state_dicts_pickles_and_copies(calls, tmp_path):
    model, x = quantize(mlp(), "int4"), inputs(3, 128)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model")
    state = safetensors.torch.load_file(tmp_path / "model", DEVICE)
    filled, assigned = quantize(mlp(), "int4"), quantize(mlp().to("meta"), "int4")
    filled.load_state_dict(state)
    lines = state["0.lines"]
    unaligned = torch.cat([lines.new_zeros(8), lines.flatten()])[8:].view_as(lines)
    assigned.load_state_dict(state | {"0.lines": unaligned}, assign=True)
    for other in (filled, assigned, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other(x).equal(model(x))


def test_a_state_dict_is_never_misread():
    model = quantize(mlp(), "int4")
    state, before = quantize(mlp(), "int4").state_dict(), model[0].lines.clone()
    later = bytes(state["0.header"].tolist()).replace(b'"version": 1', b'"version": 2')
    for message, wrong in [
        ("it is bfloat16:mxfp4_g32", quantize(mlp(), "mxfp4").state_dict()),
        ("it is float16:int4_g128", quantize(mlp(torch.half), "int4").state_dict()),
        ("has version 2", state | {"0.header": torch.tensor(list(later), dtype=torch.uint8)}),
        ("header beside them", {"0.lines": state["0.lines"]}),
    ]:
        with pytest.raises(RuntimeError, match=message):
            model.load_state_dict(wrong, strict=False)
        assert model[0].lines.equal(before)
    with pytest.raises(ValueError, match="has version 2"):
        pickle.loads(pickle.dumps(model).replace(b'"version": 1', b'"version": 2'))
