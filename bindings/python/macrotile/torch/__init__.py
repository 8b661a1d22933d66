"""Runs PyTorch's matrix products on Macrotile, eagerly and under `torch.compile`."""

import contextlib
from types import ModuleType

from .._setup import is_batch_invariant, set_batch_invariant
from . import eight_bit, products, routing
from .conversion import quantize
from .deferred import fusing_once_loaded, once_imported
from .linear import QuantizedLinear
from .routing import Kernel, stats

__all__ = ["QuantizedLinear", "disable", "enable", "is_enabled", "quantize", "stats"]

# ATen's operators. Each is routed with its `out=` and in-place forms, and counted by `stats`.
_OPERATORS: dict[str, Kernel] = {
    "mm": products.mm,
    "addmm": products.addmm,
    "_addmm_activation": products.addmm_activation,
    "bmm": products.bmm,
    "baddbmm": products.baddbmm,
    "addbmm": products.addbmm,
    "mv": products.mv,
    "addmv": products.addmv,
    "dot": products.dot,
    "vdot": products.vdot,
    "_grouped_mm": products.grouped_mm,
    "_int_mm": eight_bit.int_mm,
    "_scaled_mm": eight_bit.scaled_mm,
    "_scaled_mm_v2": eight_bit.scaled_mm_v2,
}

# Closing it undoes `enable`.
_changes: contextlib.ExitStack | None = None
_mode: bool | None = None


def enable(batch_invariant: bool | None = None) -> None:
    """From now on, Macrotile computes the matrix products of CUDA and ROCm tensors.

    `batch_invariant` goes to `macrotile.set_batch_invariant`, and holds until the next `enable`
    or `disable`. Without it the process keeps its own setting, which is off by default.
    """
    _enable("cuda", batch_invariant)


def disable() -> None:
    """Gives the products back to PyTorch. CUDA graphs that are already captured stay as they are."""
    global _changes
    if _changes is not None:
        _changes.close()
        _changes = None


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return _changes is not None


def _offer_experts(moe: ModuleType) -> None:
    from . import experts

    if hasattr(moe, "ALL_EXPERTS_FUNCTIONS"):
        moe.ALL_EXPERTS_FUNCTIONS.register("macrotile", experts.forward)


once_imported("transformers.integrations.moe", _offer_experts)


def _enable(device_type: str, batch_invariant: bool | None = None) -> None:
    global _changes, _mode
    if is_enabled() and batch_invariant is None is _mode:
        return
    disable()
    with contextlib.ExitStack() as changes:
        if batch_invariant is not None:
            changes.callback(set_batch_invariant, is_batch_invariant())
            set_batch_invariant(batch_invariant)
        changes.callback(routing.replace_kernels(_OPERATORS, device_type.upper())._destroy)
        if routing.CAN_REACH_ORIGINALS:
            changes.enter_context(fusing_once_loaded(device_type))
        _changes, _mode = changes.pop_all(), batch_invariant
