"""Puts off our part of `torch.compile` until a program loads the compiler, which takes seconds."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

_COMPILER = "torch._inductor.compile_fx"


class _Watcher:
    """A finder for the import system that finds nothing, but sees the compiler being asked for."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self.waiting = [on_import]

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == _COMPILER and self.waiting:
            self.waiting.pop()()


@contextlib.contextmanager
def fusing_once_loaded(device_type: str) -> Iterator[None]:
    with contextlib.ExitStack() as changes:

        def start() -> None:
            from . import inductor

            changes.enter_context(inductor.fusing(device_type))

        if _COMPILER in sys.modules:
            start()
        else:
            watcher = _Watcher(start)
            sys.meta_path.insert(0, watcher)
            changes.callback(sys.meta_path.remove, watcher)
        yield
