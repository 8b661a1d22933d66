"""NumPy's arrays, and CuPy's, which behave alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from ._dlpack import HOST_KINDS, as_kind_of, place_of
from ._framework import RESULTS, Framework, open_device
from ._native import LayoutError
from ._transfer import numpy_type
from ._weights import PackedWeight

if TYPE_CHECKING:
    from ._native import Call, Description


class NumPy(Framework):
    def adopt(self, array: Any, name: str) -> Any:
        if isinstance(array, numpy.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array, and its mask would be lost")
        if not isinstance(array, numpy.ndarray | numpy.generic):
            if isinstance(array, PackedWeight):
                return self.adopt_packed(array, name)
            if place_of(array, name)[0] not in HOST_KINDS:
                raise ValueError(f"{name} is on a GPU, and a is on the host")
            array = numpy.from_dlpack(array)
        if name in RESULTS and not array.flags.writeable:
            raise ValueError(f"{name} is read-only")
        return numpy.asarray(array)

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def describe(self, array: Any, name: str) -> Description:
        size = array.itemsize or 1
        if not array.dtype.isnative or any(stride % size for stride in array.strides):
            shape = list(array.shape)
            for axis in range(0 if name in RESULTS else array.ndim - 2):
                shape[axis] = shape[axis] if array.strides[axis] else min(shape[axis], 1)
            raise LayoutError(name, shape)
        strides = [stride // size for stride in array.strides]
        return self.address(array), array.dtype.name, array.shape, strides, False

    def type_of(self, array: Any) -> str:
        return str(array.dtype.name)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        return numpy.empty(shape, numpy_type(dtype))

    def finish(self, result: Any, a: Any, out: Any, written: Sequence[Any]) -> Any:
        if out is not None:
            return out
        return result if isinstance(a, numpy.ndarray) else as_kind_of(a, result)


class CuPy(NumPy):
    def __init__(self, cupy: Any, index: int) -> None:
        self.cupy, self.place = cupy, cupy.cuda.Device(index)
        self.device = open_device(f"{'hip' if cupy.cuda.runtime.is_hip else 'cuda'}:{index}")

    def adopt(self, array: Any, name: str) -> Any:
        if not isinstance(array, self.cupy.ndarray):
            if isinstance(array, PackedWeight):
                return self.adopt_packed(array, name)
            if place_of(array, name)[0] in HOST_KINDS:
                raise ValueError(f"{name} is on the host, and a is on a GPU")
            array = self.cupy.from_dlpack(array)
        if array.device.id != self.place.id:
            raise ValueError(f"{name} is on GPU {array.device.id}, and a is on {self.place.id}")
        return array

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        with self.place:
            return self.cupy.empty(tuple(shape), dtype)

    def assign(self, to: Any, source: Any) -> None:
        with self.place:
            to[...] = source

    def run(self, call: Call) -> None:
        with self.place:
            stream = self.cupy.cuda.get_current_stream().ptr
            self.device.multiply(call, False, stream, self.workspace)

    def workspace(self, size: int) -> tuple[int, object] | None:
        try:
            memory = self.cupy.cuda.alloc(size)
        except MemoryError:
            return None
        return memory.ptr, memory

    def finish(self, result: Any, a: Any, out: Any, written: Sequence[Any]) -> Any:
        return result if out is None else out
