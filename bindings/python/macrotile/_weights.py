"""Weights of 4 or 8 bits, which `matmul` and `grouped_matmul` take as `b` and `gate`."""

from __future__ import annotations

import importlib
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from . import _transfer, _weight_file
from ._framework import type_name
from ._packing import LINE_ALIGNMENT, Chunk, Packing


class PackedWeight:
    """A (k, n) or (G, k, n) weight from `quantize`, `from_checkpoint` or `PackedWeight.load`.

    `weight[:, :n]` and other slices along n or G are views.
    """

    def __init__(self, lines: Any, packing: Packing) -> None:
        if lines.shape[-1] != packing.line_bytes or lines.dtype.itemsize != 1:
            raise ValueError(
                f"a line of {packing.name} has {packing.line_bytes} bytes,"
                f" and these have {lines.shape[-1]} of {lines.dtype}"
            )
        # An int8 array of (..., n, line_bytes), in the library that the weight came from.
        self.lines = lines
        self.packing = packing

    @property
    def shape(self) -> tuple[int, ...]:
        *groups, n, _ = self.lines.shape
        return (*groups, self.packing.k, n)

    @property
    def ndim(self) -> int:
        return len(self.lines.shape)

    @property
    def dtype(self) -> Any:
        """The type of its values, which `a` must have too."""
        return _transfer.type_in(self.lines, self.packing.dtype)

    @property
    def device(self) -> Any:
        return getattr(self.lines, "device", "cpu")

    @property
    def format(self) -> str:
        return self.packing.format

    @property
    def group_size(self) -> int:
        return self.packing.group_size

    @property
    def nbytes(self) -> int:
        return int(math.prod(self.lines.shape))

    def dequantize(self) -> Any:
        """The values that products multiply, in the weight's type, library and device."""
        shape, k = self.lines.shape[:-1], self.packing.k
        codec = self.packing.codec()
        columns = _transfer.empty(self.lines, (*shape, k), self.packing.dtype)
        for chunk in self.packing.chunks(shape):
            values = codec.dequantize(_transfer.download(self.lines[chunk]).tobytes())
            _transfer.upload(columns[chunk], numpy.frombuffer(values, "f4").reshape(-1, k))
        return columns.swapaxes(-1, -2)

    def to(self, device: Any) -> PackedWeight:
        """The same weight as PyTorch's, on that device."""
        torch = importlib.import_module("torch")
        if isinstance(device, torch.dtype):
            raise TypeError("a packed weight keeps its type: quantise one of the type you need")
        return PackedWeight(torch.as_tensor(self.lines).to(torch.device(device)), self.packing)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a versioned file, which serves every target."""
        _weight_file.write(path, self.lines, self.packing)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> PackedWeight:
        """Reads what `save` wrote, as NumPy's. `to` then gives PyTorch's."""
        return PackedWeight(*_weight_file.read(path))

    @staticmethod
    def stack(weights: Sequence[PackedWeight]) -> PackedWeight:
        """One (G, k, n) weight from G of (k, n), such as a checkpoint's experts."""
        if len({(it.packing, it.shape) for it in weights}) != 1 or weights[0].ndim != 2:
            raise ValueError("weights must be one or more matrices of one shape, type and format")
        library = _transfer.library_of(weights[0].lines)
        return PackedWeight(library.stack([it.lines for it in weights]), weights[0].packing)

    def __getitem__(self, key: Any) -> PackedWeight:
        parts = list(key) if isinstance(key, tuple) else [key]
        gap = next((at for at, part in enumerate(parts) if part is ...), len(parts))
        before, after = parts[:gap], parts[gap + 1 :]
        if len(before) + len(after) > self.ndim:
            raise IndexError(f"there are too many indices for a weight of {self.ndim} axes")
        whole = [slice(None)] * (self.ndim - len(before) - len(after))
        *groups, along_k, along_n = before + whole + after
        if not isinstance(along_k, slice) or not _is_whole(along_k, self.packing.k):
            raise IndexError("a packed weight cannot be cut along k")
        slices = [along_n, *(it for it in groups if not isinstance(it, int | numpy.integer))]
        if any(not isinstance(it, slice) or (it.step or 1) < 0 for it in slices):
            raise IndexError("a packed weight takes slices that run forwards, or one group's index")
        return PackedWeight(self.lines[(*groups, along_n)], self.packing)

    def __getstate__(self) -> dict[str, Any]:
        return {"header": self.packing.header(self.lines.shape[:-1]).decode(), "lines": self.lines}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.packing, shape = Packing.from_header(state["header"].encode())
        self.lines = _transfer.aligned(state["lines"], LINE_ALIGNMENT)
        if self.lines.shape != shape or self.lines.dtype.itemsize != 1:
            raise ValueError("the packed weight's lines do not fit its header")

    def __repr__(self) -> str:
        return f"PackedWeight({self.packing.name}, shape={self.shape}, device={self.device})"


def quantize(b: Any, format: str, group_size: int | None = None) -> PackedWeight:
    """Rounds a float16 or bfloat16 weight of (k, n) or (G, k, n) to the nearest codes of a format.

    `format` is `"int4"`, `"int4_zeros"`, `"int8"`, `"f8e4m3"` or `"mxfp4"`. Each `group_size`
    values along k share a scale: 32, 64 or by default 128, and always 32 for `"mxfp4"`.
    """
    return quantize_as(type_name(getattr(b, "dtype", "object")), b, format, group_size)


def quantize_as(dtype: str, b: Any, format: str, group_size: int | None) -> PackedWeight:
    """`quantize`, for a `b` that may be wider than the packed weight's type."""
    _transfer.library_of(b, "b")
    if b.ndim not in (2, 3):
        raise ValueError(f"b has shape {list(b.shape)}, and must be (k, n) or (G, k, n)")
    packing, columns = Packing.of(dtype, format, group_size, b.shape[-2]), b.swapaxes(-1, -2)
    codec = packing.codec()

    def pack(chunk: Chunk) -> bytes:
        return codec.quantize(_transfer.download_floats(columns[chunk]).tobytes())

    return assemble(packing, columns.shape[:-1], b, pack)


def _is_whole(part: slice, length: int) -> bool:
    # `torch.compile` in PyTorch 2.11 cannot trace `slice.indices`.
    start, stop = part.start or 0, length if part.stop is None else part.stop
    return bool((start == 0 or start <= -length) and stop >= length and part.step in (None, 1))


def assemble(
    packing: Packing, shape: Sequence[int], like: Any, pack: Callable[[Chunk], bytes]
) -> PackedWeight:
    """A weight beside `like`, whose lines have the axes `shape` and come a chunk at a time."""
    lines = _transfer.empty(like, (*shape, packing.line_bytes), "int8")
    # PyTorch's meta device has only shapes, for a state dict to fill.
    if not getattr(like, "is_meta", False):
        for chunk in packing.chunks(shape):
            packed = numpy.frombuffer(pack(chunk), numpy.int8)
            _transfer.upload(lines[chunk], packed.reshape(-1, packing.line_bytes))
    return PackedWeight(lines, packing)
