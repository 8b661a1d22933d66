"""Routes PyTorch's `mm`, `addmm` and `bmm` through Macrotile.

The three kernels are replaced in the dispatcher, below autograd and autocast, so `nn.Linear`,
`@`, `einsum` and their backward passes all arrive here with their types already settled.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ._dlpack import place_of
from ._framework import Framework, multiply, open_device
from ._native import LayoutError, result_of

if TYPE_CHECKING:
    from ._native import Call, Description, Device, Launches

__all__ = ["disable", "enable", "is_enabled"]

_ROUTED_TYPES = frozenset(
    (torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.cfloat, torch.cdouble)
)
_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
_TYPES = {name: dtype for dtype, name in _NAMES.items()}
# Layouts are forgotten past this many, so ever-changing shapes cannot leak memory.
_MOST_REMEMBERED = 4096

_library: Any = None


def enable() -> None:
    """From now on, Macrotile computes the matrix products of CUDA and ROCm tensors."""
    _register("CUDA")


def disable() -> None:
    """Gives the products back to PyTorch. Graphs that are already captured stay as they are."""
    global _library
    if _library is not None:
        _library._destroy()
        _library = None


def is_enabled() -> bool:
    """Whether `enable` is in force."""
    return _library is not None


def _register(dispatch_key: str) -> None:
    global _library
    if _library is None:
        _library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            # PyTorch warns of any kernel that replaces one of its own.
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for name, kernel in (("mm", _mm), ("addmm", _addmm), ("bmm", _bmm)):
                _library.impl(name, kernel, dispatch_key)


# The `out=` overloads are not replaced, which makes them the way back to PyTorch's kernels.


def _mm(a: Any, b: Any) -> Any:
    result = _route(a, b) if a.ndim == 2 == b.ndim else None
    return torch.mm(a, b, out=a.new_empty(0)) if result is None else result


def _bmm(a: Any, b: Any) -> Any:
    result = _route(a, b) if a.ndim == 3 == b.ndim and a.shape[0] == b.shape[0] else None
    return torch.bmm(a, b, out=a.new_empty(0)) if result is None else result


def _addmm(c: Any, a: Any, b: Any, *, beta: complex = 1, alpha: complex = 1) -> Any:
    result = None
    if a.ndim == 2 == b.ndim and c.get_device() == a.get_device():
        if c.ndim == 1 and beta == 1:
            result = _route(a, b, None, alpha, 0, c)
        else:
            result = _route(a, b, c, alpha, beta)
    if result is None:
        return torch.addmm(c, a, b, beta=beta, alpha=alpha, out=a.new_empty(0))
    return result


def _route(
    a: Any, b: Any, c: Any = None, alpha: complex = 1, beta: complex = 0, bias: Any = None
) -> Any:
    """The product, or None if PyTorch must compute it or raise its own error."""
    index = a.get_device()
    if a.dtype not in _ROUTED_TYPES or b.get_device() != index:
        return None
    try:
        if c is None and alpha == 1:
            return _gpu(index).product(a, b, bias)
        return multiply(_gpu(index), a, b, c, None, alpha, beta, bias, None)
    except (TypeError, ValueError, torch.cuda.OutOfMemoryError):
        return None
    except (RuntimeError, MemoryError) as error:
        warnings.warn(f"Macrotile leaves a product to PyTorch: {error}", stacklevel=1)
        return None


class _Tensors(Framework):
    """PyTorch's tensors in host memory."""

    def __init__(self, place: Any) -> None:
        self.place = place

    def adopt(self, array: Any, name: str) -> Any:
        if not isinstance(array, torch.Tensor):
            place_of(array, name)
            array = torch.from_dlpack(array)
        if array.device != self.place:
            raise ValueError(f"{name} is on {array.device}, and a is on {self.place}")
        if array.requires_grad and torch.is_grad_enabled():
            raise ValueError(
                f"{name} requires a gradient, which matmul does not record: "
                "detach it, or use macrotile.torch.enable() with PyTorch's own operators"
            )
        return array

    def describe(self, array: Any, name: str) -> Description:
        if array.is_neg():
            raise LayoutError(name)
        return array.data_ptr(), _NAMES[array.dtype], array.shape, array.stride(), array.is_conj()

    def type_of(self, array: Any) -> str:
        return _NAMES[array.dtype]

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return torch.empty(shape, dtype=_TYPES[dtype], device=self.place)

    def assign(self, to: Any, source: Any) -> None:
        to.copy_(source)

    def finish(self, result: Any, a: Any, out: Any) -> Any:
        if out is None:
            return result
        torch.autograd.graph.increment_version(result)
        return out


class _GpuTensors(_Tensors):
    """PyTorch's tensors on one GPU, with its current stream and its allocator."""

    def __init__(self, place: Any, device: Device, current_stream: Callable[[], int]) -> None:
        super().__init__(place)
        self.device, self.current_stream = device, current_stream
        # By the operands' layouts: the result's shape, strides and type, and the launches.
        self.seen: dict[object, tuple[Sequence[int], Sequence[int], Any, Launches]] = {}

    def run(self, call: Call) -> None:
        self.launch(call)

    def launch(self, call: Call) -> Launches:
        tf32 = call[0][1] == "float32" and _allows_tf32()
        return self.device.multiply(*call, tf32, self.current_stream(), self.workspace)

    def product(self, a: Any, b: Any, bias: Any) -> Any:
        # A model repeats a few layouts, and its step waits on the host if each is worked out anew.
        tf32 = a.dtype is torch.float32 and _allows_tf32()
        key = _layout(a), _layout(b), None if bias is None else _layout(bias), tf32
        if (seen := self.seen.get(key)) is None:
            return self.first_product(key, a, b, bias)
        shape, strides, dtype, launches = seen
        d = torch.empty_strided(shape, strides, dtype=dtype, device=self.place)
        vector, stream = 0 if bias is None else bias.data_ptr(), self.current_stream()
        launches.repeat(a.data_ptr(), b.data_ptr(), d.data_ptr(), vector, stream, self.workspace)
        return d

    def first_product(self, key: object, a: Any, b: Any, bias: Any) -> Any:
        try:
            left, right = self.describe(a, "a"), self.describe(b, "b")
            d = self.empty(*result_of(left, right))
            epilogue = 1, 0, None if bias is None else self.describe(bias, "bias"), None
            launches = self.launch((left, right, None, self.describe(d, "out"), epilogue))
        except LayoutError:
            return super().product(a, b, bias)
        if len(self.seen) >= _MOST_REMEMBERED:
            self.seen.clear()
        self.seen[key] = tuple(d.shape), d.stride(), d.dtype, launches
        return d

    def workspace(self, size: int) -> tuple[int, object] | None:
        # The allocator reuses it only on this stream, and keeps it for a graph that is capturing.
        try:
            memory = torch.empty(size, dtype=torch.uint8, device=self.place)
        except torch.cuda.OutOfMemoryError:
            return None
        return memory.data_ptr(), memory


def _layout(tensor: Any) -> object:
    return tensor.shape, tensor.stride(), tensor.dtype, tensor.is_conj(), tensor.is_neg()


def _allows_tf32() -> bool:
    settings = torch.backends.cuda.matmul
    # From 2.9, reading the older flag raises once the newer one has been set.
    precision = getattr(settings, "fp32_precision", None)
    return bool(settings.allow_tf32 if precision is None else precision == "tf32")


@functools.cache
def _gpu(index: int) -> _GpuTensors:
    device = open_device(f"{'hip' if torch.version.hip else 'cuda'}:{index}")
    # `torch.cuda.current_stream` builds a Python object, which costs as much as a launch.
    current_stream = functools.partial(torch._C._cuda_getCurrentRawStream, index)
    return _GpuTensors(torch.device("cuda", index), device, current_stream)


def _framework_of(tensor: Any) -> Framework:
    if tensor.is_cuda:
        return _gpu(tensor.get_device())
    if tensor.is_cpu:
        return _Tensors(tensor.device)
    raise ValueError(f"a is on {tensor.device}, not on the host or a CUDA or ROCm device")
