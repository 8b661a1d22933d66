"""A packed weight's file: a line that marks it, the header's line, and then the packed lines."""

import math
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

import numpy

from . import _transfer
from ._packing import Packing

_MARK = b"macrotile packed weight\n"
_MOST_HEADER_BYTES = 4096


def write(path: str | os.PathLike[str], lines: Any, packing: Packing) -> None:
    """An existing file is replaced only by a whole new one."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{path} is not a regular file")
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(_MARK + packing.header(lines.shape[:-1]) + b"\n")
            for chunk in packing.chunks(lines.shape[:-1]):
                file.write(_transfer.download(lines[chunk]).tobytes())
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[Any, Packing]:
    """The lines, as a NumPy array, and their packing."""
    with open(path, "rb") as file:
        if file.read(len(_MARK)) != _MARK:
            raise ValueError(f"{path} is not a packed weight")
        try:
            packing, shape = Packing.from_header(file.readline(_MOST_HEADER_BYTES))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
        found, needed = os.fstat(file.fileno()).st_size - file.tell(), math.prod(shape)
        if found != needed:
            fault = "is truncated" if found < needed else "is too long"
            raise ValueError(f"{path} {fault}: it has {found} bytes of lines, and needs {needed}")
        return numpy.fromfile(file, numpy.int8, needed).reshape(shape), packing
