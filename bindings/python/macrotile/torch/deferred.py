"""Puts off our parts of `torch.compile` and `transformers` until a program loads those, which is slow."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from types import ModuleType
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


def once_imported(module_name: str, action: Callable[[ModuleType], None]) -> None:
    """Calls `action` with a module now, or as soon as it has been imported."""

    class Finder:
        def find_spec(self, name: str, path: Any, *_: Any) -> Any:
            spec: Any = PathFinder.find_spec(name, path) if name == module_name else None
            if spec is not None:
                execute = spec.loader.exec_module

                def execute_and_act(module: ModuleType) -> None:
                    execute(module)
                    action(module)

                spec.loader.exec_module = execute_and_act
            return spec

    if module_name in sys.modules:
        action(sys.modules[module_name])
    else:
        sys.meta_path.insert(0, Finder())
