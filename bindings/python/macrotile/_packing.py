"""How a packed weight's lines are laid out, and the versioned header that says so when saved."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from ._native import Lines

# It rises with any change to the header or to the layout of a line.
VERSION = 1
LINE_ALIGNMENT = 16
TYPES = ("float16", "bfloat16")
# The host converts this many values at a time, whatever the weight's size.
_CHUNK_VALUES = 1 << 21

# Some lines of one matrix: its index among any others, and then a slice along n.
Chunk = tuple[Any, ...]


@dataclass(frozen=True)
class Packing:
    """Says how to read a line, which has the k values of one column."""

    dtype: str
    format: str
    group_size: int
    k: int
    line_bytes: int
    # The type in an array's description, such as "bfloat16:int4_g128".
    name: str

    @staticmethod
    def of(dtype: str, format: str, group_size: int | None, k: int) -> Packing:
        if dtype not in TYPES:
            raise TypeError(f"a packed weight's type is float16 or bfloat16, not {dtype}")
        if group_size is not None and not 0 < group_size < 2**32:
            raise ValueError(f"group_size is {group_size}, and must be 32, 64 or 128")
        lines = Lines(dtype, format, group_size, k)
        name = f"{dtype}:{lines.packing}"
        return Packing(dtype, lines.format, lines.group_size, k, lines.line_bytes, name)

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def named(name: str, k: int) -> Packing:
        dtype, _, packing = name.partition(":")
        format, _, group_size = packing.rpartition("_g")
        return Packing.of(dtype, format, int(group_size), k)

    def codec(self) -> Lines:
        return Lines(self.dtype, self.format, self.group_size, self.k)

    def chunks(self, shape: Sequence[int]) -> Iterator[Chunk]:
        """Covers lines whose axes are `shape`, which ends in n."""
        if self.k == 0:
            return
        count = math.ceil(_CHUNK_VALUES / self.k)
        for matrix in numpy.ndindex(*shape[:-1]):
            for first in range(0, shape[-1], count):
                yield (*matrix, slice(first, first + count))

    def header(self, shape: Sequence[int]) -> bytes:
        """One line of JSON, for lines whose axes are `shape`."""
        fields = {"version": VERSION, "dtype": self.dtype, "format": self.format}
        fields |= {"group_size": self.group_size, "shape": [*shape[:-1], self.k, shape[-1]]}
        return json.dumps(fields).encode()

    @staticmethod
    def from_header(header: bytes) -> tuple[Packing, tuple[int, ...]]:
        """The packing, and the shape of the array of lines."""
        try:
            fields = json.loads(header)
            if (version := fields["version"]) == VERSION:
                *groups, k, n = shape = fields["shape"]
                if len(groups) > 1 or any(type(side) is not int or side < 0 for side in shape):
                    raise ValueError(f"its shape is {shape}")
                packing = Packing.of(fields["dtype"], fields["format"], fields["group_size"], k)
                return packing, (*groups, n, packing.line_bytes)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            raise ValueError(f"the packed weight's header is damaged: {error!r}") from None
        raise ValueError(
            f"the packed weight has version {version}, and this Macrotile reads version {VERSION}:"
            " upgrade Macrotile, or quantise the weight again"
        )
