"""Batch-invariant mode on a GPU. The data is inexact, so another order of additions shows."""

import macrotile
import macrotile.torch as adapter
import pytest
import torch
from routed import enabled

E4M3 = torch.float8_e4m3fn
MOST_TOKENS = 8192
SOME_TOKENS = [1, 2, 7, 16, 17, 40, 64, 100, 128, 200, 257, 700, 1024, 3000, MOST_TOKENS]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def noise(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, device="cuda", dtype=dtype if dtype.itemsize > 1 else None).to(dtype)


def distinct_first_rows(layer, counts):
    """How many patterns of bits the first row of `layer(tokens)` has."""
    rows = [layer(tokens)[0].clone().view(torch.uint8) for tokens in counts]
    return len(torch.stack(rows).unique(dim=0))


@torch.no_grad()
def test_a_linear_layer_at_every_token_count():
    x = noise(MOST_TOKENS, 4096)
    linear = torch.nn.Linear(4096, 4096, device="cuda", dtype=x.dtype)
    adapter.stats(reset=True)
    with enabled(batch_invariant=True):
        assert distinct_first_rows(lambda it: linear(x[:it]), range(1, MOST_TOKENS + 1)) == 1
    assert adapter.stats() == {"macrotile": {"addmm": MOST_TOKENS}, "pytorch": {}}
    assert distinct_first_rows(lambda it: linear(x[:it]), SOME_TOKENS) > 1, "the data is too easy"


def plain(dtype, n=1024, k=4096):
    x, w = noise(MOST_TOKENS, k, dtype=dtype), noise(n, k, dtype=dtype)
    return lambda tokens: macrotile.matmul(x[:tokens], w.T)


def gated():
    x, up, gate = noise(MOST_TOKENS, 4096), noise(4096, 4096), noise(4096, 4096)
    return lambda tokens: macrotile.matmul(x[:tokens], up.T, gate=gate.T, activation="silu")


def grouped():
    x, w = noise(MOST_TOKENS, 4096), noise(3, 4096, 4096)

    def layer(tokens):
        ends = torch.tensor([(tokens + 2) // 3, (tokens + 1) // 2, tokens], device="cuda")
        return macrotile.grouped_matmul(x[:tokens], w.mT, ends.int())

    return layer


def scaled(blocks_of_k):
    x, w = noise(MOST_TOKENS, 4096, dtype=E4M3), noise(4096, 4096, dtype=E4M3)
    scale_a, scale_b = (torch.rand(len(it), blocks_of_k, device="cuda") for it in (x, w))
    return lambda tokens: macrotile.matmul(
        x[:tokens], w.T, scale_a=scale_a[:tokens], scale_b=scale_b.T
    )


def packed(format):
    x, weight = noise(MOST_TOKENS, 4096), macrotile.quantize(noise(4096, 4096).T, format)
    return lambda tokens: macrotile.matmul(x[:tokens], weight)


LAYERS = {
    "f16_odd": lambda: plain(torch.float16, 4097, 4095),
    "f32": lambda: plain(torch.float32),
    "f64": lambda: plain(torch.float64),
    "c32": lambda: plain(torch.complex64),
    "gated": gated,
    "grouped": grouped,
    "fp8_rows": lambda: scaled(1),
    "fp8_blocks": lambda: scaled(32),
    "int4": lambda: packed("int4"),
    "int8": lambda: packed("int8"),
    "mxfp4": lambda: packed("mxfp4"),
}


@pytest.mark.parametrize("kind", LAYERS)
def test_each_kind_of_layer(kind):
    layer = LAYERS[kind]()
    with enabled(batch_invariant=True):
        assert distinct_first_rows(layer, SOME_TOKENS) == 1
