"""What a program sets up before it multiplies: the mode, and where kernels come from."""

import os

from . import _native
from ._framework import open_device


def set_batch_invariant(on: bool) -> None:
    """Turns batch-invariant mode on or off, for every device and thread.

    In it, a row of a result has the same bits however many other rows there are, and whatever
    they hold. Until this is called, `MACROTILE_BATCH_INVARIANT` decides.
    """
    _native.set_batch_invariant(bool(on))


def is_batch_invariant() -> bool:
    """Whether batch-invariant mode is on."""
    return _native.is_batch_invariant()


def use_bundle(directory: str | os.PathLike[str]) -> None:
    """Takes kernels from a bundle that `macrotile generate` made, so that none is compiled.

    It must come before the first product, and applies to every device.
    """
    _native.use_bundle(os.fspath(directory))


def warm_up(problems: str | os.PathLike[str], device: str | None = None) -> None:
    """Compiles the kernels of a problem list or trace on every core, and loads them.

    `device` is a name such as `"cuda:0"` or `"hip:0"`. The default is `MACROTILE_DEVICE`, or else
    the first GPU. Other devices of its kind find the kernels in the cache.
    """
    open_device(device).warm_up(os.fspath(problems))
