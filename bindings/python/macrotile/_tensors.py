"""PyTorch's tensors, on the host and on a GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ._dlpack import place_of
from ._framework import RESULTS, Framework, named, open_device
from ._native import LayoutError, result_of
from ._weights import PackedWeight

if TYPE_CHECKING:
    from ._native import Call, Description, Device, Launches

TYPE_NAMES = {
    dtype: str(dtype).removeprefix("torch.")
    for dtype in vars(torch).values()
    if isinstance(dtype, torch.dtype)
}
TYPES = {name: dtype for dtype, name in TYPE_NAMES.items()}
# Layouts are forgotten past this many, so ever-changing shapes cannot leak memory.
_MOST_REMEMBERED = 4096


def result_type(a: Any, out_dtype: Any) -> Any:
    """`out_dtype`, or else the type that a product of `a` has by default."""
    if out_dtype is not None:
        return out_dtype
    element = 0, TYPE_NAMES[a.dtype], [1], [1], False
    return TYPES[result_of(element, element, None)[1]]


class Tensors(Framework):
    """PyTorch's tensors in host memory."""

    def __init__(self, place: Any) -> None:
        self.place = place

    def adopt(self, array: Any, name: str) -> Any:
        if not isinstance(array, torch.Tensor):
            if isinstance(array, PackedWeight):
                return self.adopt_packed(array, name)
            place_of(array, name)
            array = torch.from_dlpack(array)
        # `a` chose the place.
        if name != "a" and array.device != self.place:
            raise ValueError(f"{name} is on {array.device}, and a is on {self.place}")
        # As the dispatcher does for a routed product, so only a result can be negated lazily.
        return array.resolve_neg() if array.is_neg() and name not in RESULTS else array

    def describe(self, array: Any, name: str) -> Description:
        if array.is_neg():
            raise LayoutError(name, array.shape)
        dtype = TYPE_NAMES[array.dtype]
        return array.data_ptr(), dtype, array.shape, array.stride(), array.is_conj()

    def type_of(self, array: Any) -> str:
        return TYPE_NAMES[array.dtype]

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return torch.empty(shape, dtype=TYPES[dtype], device=self.place)

    def assign(self, to: Any, source: Any) -> None:
        to.copy_(source)

    def finish(self, result: Any, a: Any, out: Any, written: Sequence[Any]) -> Any:
        for array in written:
            if array is not None and isinstance(array, torch.Tensor):
                torch.autograd.graph.increment_version(array)
        if out is None:
            return result
        torch.autograd.graph.increment_version(result)
        return out


class GpuTensors(Tensors):
    """PyTorch's tensors on one GPU, with its current stream and its allocator."""

    def __init__(
        self,
        place: Any,
        device: Device,
        current_stream: Callable[[], int],
        allocate: Callable[..., Any],
    ) -> None:
        super().__init__(place)
        self.device, self.current_stream, self.allocate = device, current_stream, allocate
        self.flushes_float16 = device.flushes_float16
        # A model repeats a few layouts, and its step waits on the host if each is worked out anew.
        # For each: the shape, strides and type of any result that is to be made, and the launches.
        self.seen: dict[object, tuple[tuple[Any, ...], Launches]] = {}

    def is_on_device(self, array: Any) -> bool:
        return isinstance(array, torch.Tensor) and array.device == self.place

    def run(self, call: Call) -> Launches:
        tf32 = call[0]["a"][1] == "float32" and _allows_tf32()
        return self.device.multiply(call, tf32, self.current_stream(), self.workspace)

    def multiply(
        self,
        arrays: dict[str, Any],
        alpha: complex,
        beta: complex,
        activation: str | None,
        out_dtype: Any,
    ) -> Any:
        key: tuple[object, ...] = activation, out_dtype, beta == 0
        addresses = []
        for name, array in arrays.items():
            key += name, array.shape, array.stride(), array.dtype
            addresses.append(array.data_ptr())
            if name in RESULTS:
                key += (array.is_neg(),)
        dtype = arrays["a"].dtype
        if dtype is torch.float32:
            key += (_allows_tf32(),)
        elif dtype.is_complex:
            key += tuple(array.is_conj() for array in arrays.values())
        if (seen := self.seen.get(key)) is not None:
            layout, launches = seen
            if layout:
                out = self.allocate(*layout)
                addresses.append(out.data_ptr())
            else:
                out = arrays["out"]
            try:
                launches.repeat(addresses, alpha, beta, self.current_stream(), self.workspace)
                return out
            except LayoutError:
                # These tensors overlap, or a gate is no longer interleaved.
                pass
        return self.remember(
            key, arrays, *self.work_out(arrays, alpha, beta, activation, out_dtype)
        )

    def product(self, a: Any, b: Any, bias: Any, activation: str | None) -> Any:
        # This is `multiply` without its loop and its dictionary, which cost a twentieth of a call.
        dtype = a.dtype
        key: tuple[object, ...]
        key = a.shape, a.stride(), dtype, b.shape, b.stride(), b.dtype, activation
        if bias is not None:
            key += bias.shape, bias.stride(), bias.dtype
        if dtype is torch.float32:
            key += (_allows_tf32(),)
        elif dtype.is_complex:
            return super().product(a, b, bias, activation)
        if (seen := self.seen.get(key)) is not None:
            layout, launches = seen
            out = self.allocate(*layout)
            if bias is None:
                addresses = [a.data_ptr(), b.data_ptr(), out.data_ptr()]
            else:
                addresses = [a.data_ptr(), b.data_ptr(), bias.data_ptr(), out.data_ptr()]
            try:
                launches.repeat(addresses, 1, 0, self.current_stream(), self.workspace)
                return out
            except LayoutError:
                # An address is not a multiple of the element's size.
                pass
        arrays = named(a, b, bias)
        return self.remember(key, arrays, *self.work_out(arrays, 1, 0, activation, None))

    def remember(
        self, key: object, arrays: dict[str, Any], out: Any, launches: Launches | None
    ) -> Any:
        """Keeps launches that can be repeated, and returns their result."""
        if launches is not None:
            if len(self.seen) >= _MOST_REMEMBERED:
                self.seen.clear()
            layout = () if "out" in arrays else (tuple(out.shape), out.stride(), out.dtype)
            self.seen[key] = layout, launches
        return out

    def workspace(self, size: int) -> tuple[int, object] | None:
        # The allocator reuses it only on this stream, and keeps it for a graph that is capturing.
        try:
            memory = self.allocate((size,), (1,), torch.uint8)
        except torch.cuda.OutOfMemoryError:
            return None
        return memory.data_ptr(), memory


def _allows_tf32() -> bool:
    settings = torch.backends.cuda.matmul
    # From 2.9, reading the older flag raises once the newer one has been set.
    precision = getattr(settings, "fp32_precision", None)
    return bool(settings.allow_tf32 if precision is None else precision == "tf32")


@functools.cache
def on_gpu(index: int) -> GpuTensors:
    device = open_device(f"{'hip' if torch.version.hip else 'cuda'}:{index}")
    # `torch.cuda.current_stream` builds a Python object, which costs as much as a launch.
    current_stream = functools.partial(torch._C._cuda_getCurrentRawStream, index)
    place, current_index = torch.device("cuda", index), torch._C._cuda_getDevice
    # What `torch.compile`'s code uses. It skips the dispatcher, and knows only the current GPU.
    direct = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)

    def allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> Any:
        if direct and current_index() == index:
            return direct(shape, strides, dtype)
        return torch.empty_strided(shape, strides, dtype=dtype, device=place)

    return GpuTensors(place, device, current_stream, allocate)


def framework_of(tensor: Any) -> Framework:
    if tensor.is_cuda:
        return on_gpu(tensor.get_device())
    if tensor.is_cpu:
        return Tensors(tensor.device)
    raise ValueError(f"a is on {tensor.device}, not on the host or a CUDA or ROCm device")
