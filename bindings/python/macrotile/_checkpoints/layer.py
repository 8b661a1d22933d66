"""One layer's tensors in a checkpoint, and what every kind of checkpoint does with them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from .. import _transfer
from .._framework import type_name
from .._packing import TYPES, Chunk, Packing
from .._weights import PackedWeight, assemble

_GROUP_SIZES = (128, 64, 32)


@dataclass
class Codes:
    """A weight's codes, as uint8 of (..., n, k), or with two in a byte and the low nibble first."""

    array: Any
    k: int
    are_nibbles: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.array.shape[:-1], self.k)

    def read(self, chunk: Chunk) -> Any:
        return (nibbles(self.array[chunk]) if self.are_nibbles else self.array[chunk])[:, : self.k]


def nibbles(pairs: Any) -> Any:
    """Splits each byte along the last axis, low nibble first."""
    split = numpy.stack([pairs & 15, pairs >> 4], axis=-1)
    return split.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1])


def word_bytes(words: Any) -> Any:
    """Splits each 32-bit word along the last axis, low byte first."""
    return numpy.ascontiguousarray(words, "<i4").view(numpy.uint8)


def word_fields(words: Any, bits: int) -> Any:
    """Splits each 32-bit word along the last axis into fields of 4 or 8 bits, lowest first."""
    return nibbles(word_bytes(words)) if bits == 4 else word_bytes(words)


def check_shape(what: str, array: Any, shape: Sequence[int]) -> None:
    if tuple(array.shape) != tuple(shape):
        raise ValueError(
            f"the {what} have shape {list(array.shape)}, and the config implies {list(shape)}"
        )


def group_length(group_size: int | None, k: int) -> int:
    """The values that share a scale. A config says -1 or nothing for all of k."""
    return group_size if group_size is not None and group_size > 0 else max(k, 1)


@dataclass
class Layer:
    tensors: Mapping[str, Any]
    name: str
    dtype: str | None

    def has(self, suffix: str) -> bool:
        return self.name + suffix in self.tensors

    def tensor(self, suffix: str, *types: str, ranks: Sequence[int] = ()) -> Any:
        """A tensor that must be there, and have one of any types and ranks that are given."""
        key = self.name + suffix
        if key not in self.tensors:
            raise ValueError(f"there is no tensor {key}")
        tensor = self.tensors[key]
        _transfer.library_of(tensor, key)
        if types and type_name(tensor.dtype) not in types:
            raise ValueError(f"{key} is {type_name(tensor.dtype)}, not {' or '.join(types)}")
        if ranks and tensor.ndim not in ranks:
            raise ValueError(f"{key} has {tensor.ndim} axes, not {' or '.join(map(str, ranks))}")
        return tensor

    def integers(self, suffix: str, *types: str, ranks: Sequence[int] = ()) -> Any:
        """The same, as NumPy's."""
        return _transfer.download(self.tensor(suffix, *types, ranks=ranks))

    def check_order(self, suffix: str, k: int, length: int) -> None:
        """Any list of each k's group must be the plain one."""
        plain = numpy.arange(k) // length
        if self.has(suffix) and not numpy.array_equal(self.integers(suffix), plain):
            raise ValueError(
                f"act-order (desc_act) cannot be represented: {suffix[1:]} must put each {length}"
                " consecutive inputs in one group"
            )

    def pack_integers(
        self, bits: int, codes: Codes, scales: Any, block: Sequence[int], zeros: Any = None
    ) -> PackedWeight:
        """`pack` for unsigned codes, whose zero point is by default the middle one."""
        if zeros is not None and (zeros == 1 << (bits - 1)).all():
            zeros = None
        if bits == 4:
            return self.pack("int4" if zeros is None else "int4_zeros", codes, scales, block, zeros)
        if zeros is not None:
            raise ValueError("8-bit weights with zero points (asymmetric) cannot be represented")
        return self.pack("int8", Codes(codes.array ^ 128, codes.k), scales, block)

    def pack(
        self, format: str, codes: Codes, scales: Any, block: Sequence[int], zeros: Any = None
    ) -> PackedWeight:
        """`scales` is a checkpoint's tensor, with one for each `block` of columns and k.

        The zero points are NumPy's, and are shaped as the scales.
        """
        *experts, n, k = codes.shape
        counts = (*experts, math.ceil(n / block[0]), math.ceil(k / block[1]))
        if math.prod(scales.shape) == math.prod(counts) == math.prod(experts):
            scales = scales.reshape(counts)
        check_shape("scales", scales, counts)
        if zeros is not None:
            check_shape("zero points", zeros, counts)
        sizes = [32] if format == "mxfp4" else _GROUP_SIZES
        size = next((it for it in sizes if block[1] % it == 0 or block[1] >= k), None)
        if size is None:
            raise ValueError(f"groups of {block[1]} cannot be represented, only multiples of 32")
        own_type = type_name(scales.dtype)
        dtype = self.dtype or (own_type if own_type in TYPES else "bfloat16")
        packing = Packing.of(dtype, format, size, k)
        codec, values = packing.codec(), _scale_values(scales)
        # Each of our groups takes the scale of the block that it lies in.
        rows, columns = numpy.arange(n) // block[0], numpy.arange(0, k, size) // block[1]

        def spread(array: Any, chunk: Chunk) -> bytes:
            return bytes(array[chunk[:-1]][numpy.ix_(rows[chunk[-1]], columns)].tobytes())

        def pack(chunk: Chunk) -> bytes:
            points = b"" if zeros is None else spread(zeros, chunk)
            return codec.pack(codes.read(chunk).tobytes(), spread(values, chunk), points)

        return assemble(packing, (*experts, n), scales, pack)


def _scale_values(scales: Any) -> Any:
    """As NumPy's float32. A uint8 is an e8m0: a power of two, biased by 127."""
    if type_name(scales.dtype) != "uint8":
        return _transfer.download_floats(scales)
    powers = numpy.append(2.0 ** numpy.arange(-127, 128), numpy.nan).astype("f4")
    return powers[_transfer.download(scales)]
