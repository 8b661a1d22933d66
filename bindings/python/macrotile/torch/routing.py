"""Puts our kernels in PyTorch's dispatcher, with a way back to its own, and counts what ran where.

They sit below autograd and autocast, so `nn.Linear`, `@`, `einsum` and their backward passes all
arrive with their types settled and any lazy negation applied.
"""

import functools
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch

Kernel = Callable[..., Any]

# From PyTorch 2.9, a kernel can still be called after it has been replaced.
CAN_REACH_ORIGINALS = hasattr(torch.library, "get_kernel")

_ran: defaultdict[str, int] = defaultdict(int)
_left: defaultdict[str, Counter[str]] = defaultdict(Counter)


class Declined(Exception):
    """A product is left to PyTorch. The message is the reason that `stats` gives."""


def stats(reset: bool = False) -> dict[str, dict[str, Any]]:
    """Counts the routed products: `{"macrotile": {operator: n}, "pytorch": {operator: {why: n}}}`.

    With `reset`, the counts then start again from zero.
    """
    left = {name: dict(reasons) for name, reasons in _left.copy().items()}
    counts: dict[str, dict[str, Any]] = {"macrotile": dict(_ran), "pytorch": left}
    if reset:
        _ran.clear()
        _left.clear()
    return counts


def routed(name: str, ours: Kernel, theirs: Kernel) -> Kernel:
    """A kernel that calls `ours`. If that raises, `theirs` computes or raises PyTorch's own error."""

    def kernel(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = ours(*arguments, **keywords)
            _ran[name] += 1
            return result
        except Declined as declined:
            reason = str(declined)
        except (TypeError, ValueError):
            reason = "its arguments are invalid or unsupported"
        except torch.cuda.OutOfMemoryError:
            reason = "the GPU is out of memory"
        except (RuntimeError, MemoryError) as error:
            warnings.warn(f"Macrotile leaves a product to PyTorch: {error}", stacklevel=1)
            reason = "Macrotile failed, and warned"
        _left[name][reason] += 1
        return theirs(*arguments, **keywords)

    return untraced(kernel)


def untraced(kernel: Kernel) -> Kernel:
    """Keeps `torch.compile` out of a kernel that eager code calls between two of its graphs."""
    # `torch.compiler.disable` would load the compiler, and slow each call.
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel


def replace_kernels(operators: dict[str, Kernel], dispatch_key: str) -> Any:
    """Routes each operator that this PyTorch has, until the returned library is destroyed."""
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        # PyTorch warns of any kernel that replaces one of its own.
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, compute in operators.items():
            for overload, ours, theirs in _forms(name, compute, dispatch_key):
                library.impl(overload, routed(name, ours, theirs), dispatch_key)
    return library


def _forms(name: str, compute: Kernel, dispatch_key: str) -> list[tuple[Any, Kernel, Kernel]]:
    """An operator's plain, `out=` and in-place overloads, each with our kernel and PyTorch's."""
    plain, in_place = (getattr(torch.ops.aten, form, None) for form in (name, f"{name}_"))
    if plain is None:
        return []
    if not CAN_REACH_ORIGINALS:
        # The `out=` form then stays as the way back, which these three are known to allow.
        def by_out(first: Any, *others: Any, **keywords: Any) -> Any:
            return plain.out(first, *others, **keywords, out=first.new_empty(0))

        return [(plain.default, compute, by_out)] if name in ("mm", "addmm", "bmm") else []

    def into_first(first: Any, *others: Any, **keywords: Any) -> Any:
        return compute(first, *others, **keywords, out=first)

    keys = torch.DispatchKeySet(getattr(torch.DispatchKey, dispatch_key))

    def original(overload: Any) -> Kernel:
        return functools.partial(torch.library.get_kernel(overload, dispatch_key).call_boxed, keys)

    forms = [(plain.default, compute)]
    forms += [(plain.out, compute)] if "out" in plain.overloads() else []
    forms += [(in_place.default, into_first)] if in_place else []
    # A build may lack an operator's kernel for a kind of device.
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    return [(it, ours, original(it)) for it, ours in forms if has_kernel(it.name(), dispatch_key)]
