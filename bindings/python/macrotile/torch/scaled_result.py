"""Products with `scale_out` or `amax`, plain or grouped, as an operator for `torch.compile`."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _tensors
from .._call import multiply
from .._framework import RESULTS
from .routing import untraced

torch.library.define(
    "macrotile::scaled_result",
    "(Tensor[] arrays, str names, SymInt[] shape, Scalar alpha, Scalar beta, str? activation,"
    " ScalarType out_dtype, bool keeps_aux) -> (Tensor, Tensor, Tensor)",
    tags=(torch.Tag.flexible_layout, torch.Tag.pt2_compliant_tag),
)


def record(
    read: dict[str, Any],
    shape: Sequence[int],
    scalars: tuple[complex, complex],
    activation: str | None,
    out_dtype: Any,
    keeps_aux: bool,
) -> Any:
    """The result, aux and amax."""
    return torch.ops.macrotile.scaled_result(
        list(read.values()), " ".join(read), shape, *scalars, activation, out_dtype, keeps_aux
    )


def _allocate(arrays: list[Any], names: str, shape: list[int], *others: Any) -> tuple[Any, ...]:
    *_, out_dtype, keeps_aux = others
    out = arrays[0].new_empty(shape, dtype=out_dtype)
    return out, out.new_empty(shape if keeps_aux else 0), out.new_empty((), dtype=torch.float32)


def _compute(arrays: list[Any], names: str, shape: list[int], *others: Any) -> tuple[Any, ...]:
    alpha, beta, activation, out_dtype, keeps_aux = others
    results = _allocate(arrays, names, shape, *others)
    given = dict(zip((*names.split(), *RESULTS), (*arrays, *results), strict=True))
    if not keeps_aux:
        del given["aux"]
    a, b = given.pop("a"), given.pop("b")
    alpha, beta = given.pop("alpha", alpha), given.pop("beta", beta)
    multiply(_tensors.framework_of(a), a, b, given, alpha, beta, activation, out_dtype)
    return results


torch.library.impl("macrotile::scaled_result", "default", untraced(_compute))
torch.library.register_fake("macrotile::scaled_result", _allocate)
