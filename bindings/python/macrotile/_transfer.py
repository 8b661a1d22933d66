"""Moves values between NumPy and the library that holds a weight: NumPy, CuPy or PyTorch."""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy


def is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def library_of(array: Any, name: str = "the weight") -> Any:
    """The module whose array it is."""
    if isinstance(array, numpy.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, and its mask would be lost")
    for module, kind in (("numpy", "ndarray"), ("torch", "Tensor"), ("cupy", "ndarray")):
        if (library := sys.modules.get(module)) and isinstance(array, getattr(library, kind)):
            return library
    raise TypeError(f"{name} is a {type(array).__name__}, not an array of NumPy, PyTorch or CuPy")


def numpy_type(dtype: str) -> Any:
    if dtype.startswith(("bfloat", "float8")):
        # Importing it teaches NumPy these names.
        importlib.import_module("ml_dtypes")
    return numpy.dtype(dtype)


def type_in(like: Any, dtype: str) -> Any:
    """The type of that name in the library of `like`."""
    return getattr(sys.modules["torch"], dtype) if is_tensor(like) else numpy_type(dtype)


def empty(like: Any, shape: Sequence[int], dtype: str) -> Any:
    """A row-major array in the library of `like`, and on its device."""
    library, element = library_of(like), type_in(like, dtype)
    if library is numpy:
        return numpy.empty(shape, element)
    if is_tensor(like):
        return library.empty(shape, dtype=element, device=like.device)
    with like.device:
        return library.empty(tuple(shape), element)


def download(array: Any) -> Any:
    """As a NumPy array. NumPy must have its type."""
    if is_tensor(array):
        return array.numpy(force=True)
    return array if library_of(array) is numpy else array.get()


def download_floats(array: Any) -> Any:
    """As a NumPy array of float32."""
    return download(array.detach().float() if is_tensor(array) else array).astype("f4", copy=False)


def download_bytes(array: Any) -> Any:
    """An array of any one-byte type, as NumPy's uint8."""
    return download(array.view(type_in(array, "uint8")))


def upload(to: Any, values: Any) -> None:
    """Assigns a NumPy array, and converts its type."""
    library = library_of(to)
    if library is numpy:
        to[...] = values
    elif is_tensor(to):
        # PyTorch warns of a read-only array.
        to.copy_(library.from_numpy(numpy.require(values, requirements="W")))
    else:
        with to.device:
            to[...] = library.asarray(values)


def aligned(array: Any, alignment: int) -> Any:
    """The array, or a copy if it is not contiguous from a multiple of `alignment` bytes."""
    if is_tensor(array):
        fits = array.is_contiguous() and array.data_ptr() % alignment == 0
        return array if fits else array.clone(memory_format=library_of(array).contiguous_format)
    address = array.ctypes.data if library_of(array) is numpy else array.data.ptr
    return array if array.flags.c_contiguous and address % alignment == 0 else array.copy("C")
