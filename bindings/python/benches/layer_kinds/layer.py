"""What every kind of layer is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

Tensor = Any
# Computes a layer, and returns its result.
Side = Callable[[], Tensor]


@dataclass
class Layer:
    """One copy of a layer's tensors."""

    ours: Side
    # The faster of these counts.
    peers: dict[str, Side]
    # The result of the next call of any side, computed in f32.
    expected: Side
    # For a peer whose result is laid out in its own way, what puts it in ours.
    readers: dict[str, Callable[[Tensor], Tensor]] = field(default_factory=dict)
    # The error that sums may have, where results are near 1.
    sum_error: float = 5e-4


# Makes a layer from its tokens, out and in, and any experts.
Kind = Callable[..., Layer]


def normal(*shape: int, scale: float = 1.0, dtype: Any = torch.bfloat16) -> Tensor:
    return torch.empty(shape, device="cuda", dtype=dtype).normal_(std=scale)


def inputs(tokens: int, out: int, depth: int) -> tuple[Tensor, Tensor]:
    """Weights are scaled as in a model, so that the activation sees values near 1."""
    return normal(tokens, depth), normal(out, depth, scale=depth**-0.5)
