"""Experts' products, beside `torch._grouped_mm` and DeepGEMM. `w` is (experts, out, in)."""

import itertools

import macrotile
import numpy
import torch

from .layer import Kind, Layer, Tensor, normal

# DeepGEMM takes each expert's rows padded to a multiple of this.
PADDING = 128


def deal(tokens: int, experts: int) -> tuple[list[slice], Tensor]:
    """Each expert's rows, with shares from Dirichlet(2), and their ends on the device."""
    random = numpy.random.default_rng(0)
    sizes = random.multinomial(tokens, random.dirichlet([2.0] * experts))
    ends = [int(end) for end in sizes.cumsum()]
    spans = [slice(begin, end) for begin, end in itertools.pairwise([0, *ends])]
    return spans, torch.tensor(ends, dtype=torch.int32, device="cuda")


def by_rows(x: Tensor, w: Tensor) -> Layer:
    """`x` is (tokens, k), and `w` is (experts, k, n)."""
    (spans, ends), y = deal(len(x), len(w)), normal(len(x), w.shape[2])
    return Layer(
        lambda: macrotile.grouped_matmul(x, w, ends, out=y),
        {"torch": lambda: torch._grouped_mm(x, w, ends)},
        lambda: torch.cat([x[it].float() @ own.float() for it, own in zip(spans, w, strict=True)]),
    )


def forward(tokens: int, out: int, depth: int, experts: int) -> Layer:
    import deep_gemm

    x, w = normal(tokens, depth), normal(experts, out, depth, scale=depth**-0.5)
    layer, owners = by_rows(x, w.mT), []
    for expert, span in enumerate(deal(tokens, experts)[0]):
        size = span.stop - span.start
        owners += [expert] * size + [-1] * (-size % PADDING)
    owner = torch.tensor(owners, dtype=torch.int32, device="cuda")
    padded_x, padded_y = x.new_zeros(len(owner), depth), normal(len(owner), out)
    padded_x[owner >= 0] = x

    def padded() -> Tensor:
        deep_gemm.m_grouped_bf16_gemm_nt_contiguous(padded_x, w, padded_y, owner)
        return padded_y

    layer.peers["deepgemm"], layer.readers["deepgemm"] = padded, lambda y: y[owner >= 0]
    return layer


def input_gradient(tokens: int, out: int, depth: int, experts: int) -> Layer:
    return by_rows(normal(tokens, out), normal(experts, out, depth, scale=out**-0.5))


def weight_gradient(tokens: int, out: int, depth: int, experts: int) -> Layer:
    x, g = normal(tokens, depth), normal(tokens, out, scale=(tokens / experts) ** -0.5)
    (spans, ends), dw = deal(tokens, experts), normal(experts, out, depth)
    return Layer(
        lambda: macrotile.grouped_matmul(g.T, x, ends, out=dw),
        {"torch": lambda: torch._grouped_mm(g.T, x, ends)},
        lambda: torch.stack([g[it].float().T @ x[it].float() for it in spans]),
    )


KINDS: dict[str, Kind] = {
    "forward": forward,
    "input_gradient": input_gradient,
    "weight_gradient": weight_gradient,
}
