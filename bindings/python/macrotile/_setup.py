"""What a program sets up before it multiplies: the mode, and where kernels come from."""

import os

from . import _native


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
