"""Device tensors of any other library. It has no current stream that we know, so calls wait."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._framework import RESULTS, Framework, open_device
from ._native import Memory, read_capsule
from ._weights import PackedWeight

if TYPE_CHECKING:
    from ._native import Call, Description

# DLPack's kinds of memory: plain, and pinned by CUDA or by ROCm.
HOST_KINDS = (1, 3, 11)
# For CUDA, managed CUDA and ROCm: our name, and DLPack's number for the null stream.
_GPU_KINDS = {2: ("cuda", 1), 13: ("cuda", 1), 10: ("hip", 0)}
_BYTES = {"int8": 1, "float16": 2, "bfloat16": 2, "float64": 8, "complex64": 8, "complex128": 16}


def place_of(array: Any, name: str) -> tuple[int, int]:
    """DLPack's kind of memory, and the device's index."""
    if not hasattr(array, "__dlpack_device__"):
        raise TypeError(f"{name} is a {type(array).__name__}, not an array or a DLPack tensor")
    kind, index = array.__dlpack_device__()
    return int(kind), int(index)


def as_kind_of(model: Any, result: Any) -> Any:
    """`result` as an array of `model`'s library, if that follows the array API standard."""
    if hasattr(model, "__array_namespace__"):
        return model.__array_namespace__().from_dlpack(result)
    return result


def _row_major(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@dataclass
class Tensor:
    """A result in device memory. Pass it to a library's `from_dlpack`."""

    _description: Description
    _place: tuple[int, int]
    # Our memory, or the capsule of an operand.
    _owner: object

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._description[2])

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._place

    def __dlpack__(self, *, dl_device: Any = None, copy: bool | None = None, **_: Any) -> object:
        if copy or dl_device not in (None, self._place) or not isinstance(self._owner, Memory):
            raise BufferError("this tensor can only be shared where it is")
        return self._owner.export(self._description, self._place)


class DLPack(Framework):
    def __init__(self, place: tuple[int, int]) -> None:
        if place[0] not in _GPU_KINDS:
            raise ValueError(f"a is in DLPack's memory of kind {place[0]}, not CUDA's or ROCm's")
        vendor, self.null_stream = _GPU_KINDS[place[0]]
        self.place, self.device = place, open_device(f"{vendor}:{place[1]}")
        # Nothing orders these on the stream, so they live as long as the call.
        self.held: list[Memory] = []

    def adopt(self, array: Any, name: str) -> Any:
        if isinstance(array, PackedWeight):
            return self.adopt_packed(array, name)
        if place_of(array, name) != self.place:
            raise ValueError(f"{name} is not on the same device as a")
        try:
            capsule = array.__dlpack__(stream=self.null_stream, max_version=(1, 1))
        except TypeError:
            capsule = array.__dlpack__(stream=self.null_stream)
        address, dtype, shape, strides, writable = read_capsule(capsule)
        if name in RESULTS and not writable:
            raise ValueError(f"{name} is read-only")
        strides = _row_major(shape) if strides is None else strides
        return Tensor((address, dtype, shape, strides, False), self.place, capsule)

    def describe(self, array: Tensor, name: str) -> Description:
        return array._description

    def type_of(self, array: Tensor) -> str:
        return array._description[1]

    def empty(self, shape: Sequence[int], dtype: str) -> Tensor:
        element = 1 if dtype.startswith("float8") else _BYTES.get(dtype, 4)
        memory = self.allocate(math.prod(shape) * element)
        return Tensor((memory.address, dtype, shape, _row_major(shape), False), self.place, memory)

    def allocate(self, size: int) -> Memory:
        self.held.append(self.device.allocate(size))
        return self.held[-1]

    def assign(self, to: Tensor, source: Tensor) -> None:
        self.device.assign(to._description, source._description)
        self.device.synchronize()

    def corner(self, array: Tensor, shape: Sequence[int]) -> Tensor:
        address, dtype, own, strides, conjugate = array._description
        sides = list(map(min, own, shape))
        return Tensor((address, dtype, sides, strides, conjugate), self.place, array._owner)

    def run(self, call: Call) -> None:
        self.device.multiply(call, False, 0, self.workspace)
        self.device.synchronize()

    def workspace(self, size: int) -> tuple[int, object] | None:
        try:
            memory = self.allocate(size)
        except MemoryError:
            return None
        return memory.address, memory

    def finish(self, result: Tensor, a: Any, out: Any, written: Sequence[Any]) -> Any:
        return as_kind_of(a, result) if out is None else out
