"""What a product needs from an array library, and the product itself."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ._native import Device, LayoutError, result_of

if TYPE_CHECKING:
    from ._native import Call, Description


@functools.cache
def open_device(name: str | None) -> Device:
    """The device of that name; without one, the device that host arrays are sent to."""
    return Device(name)


class Framework(ABC):
    """One library's arrays on one device."""

    @abstractmethod
    def adopt(self, array: Any, name: str) -> Any:
        """The argument `name` as this library's array, on the same memory."""

    @abstractmethod
    def describe(self, array: Any, name: str) -> Description:
        """Where its elements are. Raises `LayoutError(name)` if that cannot be said."""

    @abstractmethod
    def type_of(self, array: Any) -> str:
        """The name of its element type."""

    @abstractmethod
    def empty(self, shape: Sequence[int], dtype: str) -> Any:
        """A new row-major array."""

    def assign(self, to: Any, source: Any) -> None:
        to[...] = source

    def run(self, call: Call) -> None:
        """Multiplies. This default is for arrays in host memory."""
        open_device(None).multiply_host(*call)

    def product(self, a: Any, b: Any, bias: Any) -> Any:
        """`a @ b + bias` in a new array: the usual call, which a library may have a short way for."""
        return multiply(self, a, b, None, None, 1, 0, bias, None)

    def finish(self, result: Any, a: Any, out: Any) -> Any:
        """What `matmul` returns, given the caller's own `a` and `out`."""
        return result if out is None else out


def multiply(
    framework: Framework,
    a: Any,
    b: Any,
    c: Any,
    out: Any,
    alpha: complex,
    beta: complex,
    bias: Any,
    activation: str | None,
) -> Any:
    """Multiplies adopted arrays. One that no GEMM can address is copied, where it lives."""
    describe, d = framework.describe, out
    copied: tuple[str, ...] = ()
    while True:
        try:
            left, right = describe(a, "a"), describe(b, "b")
            if d is None:
                d = framework.empty(*result_of(left, right))
            addend = None if c is None else describe(c, "c")
            vector = None if bias is None else describe(bias, "bias")
            epilogue = alpha, beta, vector, activation
            framework.run((left, right, addend, describe(d, "out"), epilogue))
            break
        except LayoutError as error:
            name = error.args[0]
        if name in copied:
            raise ValueError(f"{name} has a layout that cannot be used")
        copied += (name,)
        if name == "a":
            a = _copy(framework, a, a.shape)
        elif name == "b":
            b = _copy(framework, b, b.shape)
        elif name == "bias":
            # A single value becomes one for each column.
            single = all(side == 1 for side in bias.shape)
            bias = _copy(framework, bias, (*bias.shape[:-1], d.shape[-1]) if single else bias.shape)
        elif c is None:
            d = framework.empty(d.shape, framework.type_of(d))
        elif framework.type_of(c) == framework.type_of(d):
            c = d = _copy(framework, c, d.shape)
        else:
            raise TypeError(f"c is {framework.type_of(c)}, and the result {framework.type_of(d)}")
    if out is None or out is d:
        return d
    framework.assign(out, d)
    return out


def _copy(framework: Framework, array: Any, shape: Sequence[int]) -> Any:
    copy = framework.empty(shape, framework.type_of(array))
    framework.assign(copy, array)
    return copy
