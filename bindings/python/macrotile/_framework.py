"""What a product needs from an array library, and the product itself."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from ._native import Device, LayoutError, result_of
from ._packed_operand import PackedOperand

if TYPE_CHECKING:
    from ._native import Call, Description, Launches

# The arguments that a product writes.
RESULTS = ("out", "aux", "amax")
# Each of these must lie in the same order as another array. If it is row-major already, the
# other one is copied too.
_LEADERS = {"c": "out", "aux": "out", "gate": "b"}


@functools.cache
def open_device(name: str | None) -> Device:
    """The device of that name; without one, the device that host arrays are sent to."""
    return Device(name)


def named(a: Any, b: Any, bias: Any) -> dict[str, Any]:
    """A linear layer's arrays, as `Framework.multiply` takes them."""
    return {"a": a, "b": b} if bias is None else {"a": a, "b": b, "bias": bias}


class Framework(ABC):
    """One library's arrays on one device."""

    @abstractmethod
    def adopt(self, array: Any, name: str) -> Any:
        """The argument `name` as this library's array, on the same memory."""

    @abstractmethod
    def describe(self, array: Any, name: str) -> Description:
        """Where its elements are. If that cannot be said, raises `LayoutError(name, copy_shape)`."""

    @abstractmethod
    def type_of(self, array: Any) -> str:
        """The name of its element type."""

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        """A new row-major array."""

    def adopt_packed(self, weight: Any, name: str) -> Any:
        """`adopt` for a `PackedWeight`."""
        if name not in ("b", "gate"):
            raise TypeError(f"{name} is a packed weight, which only b and gate can be")
        return PackedOperand(self.adopt(weight.lines, name), weight.shape, weight.packing.name)

    def assign(self, to: Any, source: Any) -> None:
        to[...] = source

    def corner(self, array: Any, shape: Sequence[int]) -> Any:
        """A view of the first indices along each axis, as many as `shape` has at most."""
        return array[(*map(slice, shape), ...)]

    def is_on_device(self, array: Any) -> bool:
        """True if an array is plainly on this GPU, which spares asking DLPack."""
        return False

    def run(self, call: Call) -> Launches | None:
        """Multiplies. This default is for arrays in host memory."""
        open_device(None).multiply_host(call)
        return None

    def multiply(
        self,
        arrays: dict[str, Any],
        alpha: complex,
        beta: complex,
        activation: str | None,
        out_dtype: Any,
    ) -> Any:
        """Multiplies adopted arrays, which are named as `matmul`'s arguments are."""
        return self.work_out(arrays, alpha, beta, activation, out_dtype)[0]

    def product(self, a: Any, b: Any, bias: Any, activation: str | None) -> Any:
        """A linear layer in a new array: the usual call, which a library may have a short way for."""
        return self.multiply(named(a, b, bias), 1, 0, activation, None)

    def work_out(
        self,
        arrays: dict[str, Any],
        alpha: complex,
        beta: complex,
        activation: str | None,
        out_dtype: Any,
    ) -> tuple[Any, Launches | None]:
        """The result, and its launches if they can be repeated, which a copy rules out."""
        operands = _Operands(self, arrays)
        out = operands.add_result(out_dtype)
        while True:
            try:
                launches = self.run((operands.described, alpha, beta, activation))
                break
            except LayoutError as error:
                operands.replace(*error.args)
        for name in RESULTS:
            if name in operands.stand_ins and name in arrays:
                self.assign(arrays[name], operands.stand_ins[name])
        if "out" not in arrays:
            out = operands.stand_ins.get("out", out)
        return out, None if operands.stand_ins else launches

    def finish(self, result: Any, a: Any, out: Any, written: Sequence[Any]) -> Any:
        """What `matmul` returns, given the caller's own `out` and other results, or Nones."""
        return result if out is None else out


class _Operands:
    """A call's arrays, with row-major stand-ins for those that no GEMM can address."""

    def __init__(self, framework: Framework, arrays: dict[str, Any]) -> None:
        self.framework, self.arrays = framework, dict(arrays)
        self.described: dict[str, Description] = {}
        self.stand_ins: dict[str, Any] = {}
        self.complaints: list[str] = []
        for name, array in arrays.items():
            if isinstance(array, PackedOperand):
                self.described[name] = array.description(framework.describe(array.lines, name))
                continue
            try:
                self.described[name] = framework.describe(array, name)
            except LayoutError as error:
                self.copy(*error.args)

    def add_result(self, out_dtype: Any) -> Any:
        """`out`, which is made if the caller gave none."""
        framework, out = self.framework, self.arrays.get("out")
        wanted = None if out_dtype is None else type_name(out_dtype)
        if out is None:
            groups = self.described.get("offsets"), self.described.get("rows")
            shape, dtype = result_of(self.described["a"], self.described["b"], wanted, *groups)
            out = self.arrays["out"] = framework.empty(shape, dtype)
            self.described["out"] = framework.describe(out, "out")
        elif wanted not in (None, framework.type_of(out)):
            raise TypeError(f"out_dtype is {wanted}, and out is {framework.type_of(out)}")
        return out

    def replace(self, name: str, shape: Sequence[int]) -> None:
        """Answers the library's complaint about an array's layout."""
        self.complaints.append(name)
        count = self.complaints.count(name)
        if count > 2:
            raise ValueError(f"{name} has a layout that cannot be used")
        if count == 2 and name in _LEADERS:
            name = _LEADERS[name]
            shape = self.arrays[name].shape
        self.copy(name, shape)

    def copy(self, name: str, shape: Sequence[int]) -> None:
        framework, array = self.framework, self.arrays[name]
        if isinstance(array, PackedOperand):
            raise TypeError(f"{name} is packed, and its lines are in no order that can be read")
        copy = self.stand_ins[name] = framework.empty(shape, framework.type_of(array))
        if name not in RESULTS:
            own = [1] * len(array.shape) + list(shape)
            source = framework.corner(array, own[len(own) - len(array.shape) :])
            framework.assign(copy, source)
        address, dtype, sides, strides, _ = framework.describe(copy, name)
        if name in ("a", "b", "gate"):
            # A factor's shape decides the result's, so its broadcast axes must still show.
            rank = len(array.shape)
            strides = [stride * (side > 1) for side, stride in zip(sides, strides, strict=True)]
            sides, strides = array.shape, strides[len(strides) - rank :]
        self.described[name] = address, dtype, sides, strides, False


def type_name(dtype: Any) -> str:
    if isinstance(dtype, str) and "float" in dtype and dtype != "float":
        # NumPy knows bfloat16 and float8 only once ml_dtypes is loaded.
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return str(numpy.dtype(dtype).name)
