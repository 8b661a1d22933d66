"""Reaches the packing code of AutoGPTQ, GPTQModel and AutoAWQ.

Importing one of them whole needs its kernels, and a `transformers` of its own time.
"""

import ast
import importlib
import importlib.util
import sys
from pathlib import Path
from unittest.mock import Mock


def module(name):
    """Imports a module without running the `__init__.py` of the packages around it."""
    parts = name.split(".")
    for package in (".".join(parts[:count]) for count in range(1, len(parts))):
        if package not in sys.modules:
            sys.modules[package] = importlib.util.module_from_spec(
                importlib.util.find_spec(package)
            )
    return importlib.import_module(name)


def gptqmodel_function(name):
    """One of its conversions between versions, without the imports of its file."""
    path = Path(importlib.util.find_spec("gptqmodel").origin).parent / "utils/model.py"
    body = [it for it in ast.parse(path.read_text()).body if getattr(it, "name", None) == name]
    torch = importlib.import_module("torch")
    names = {"torch": torch, "nn": torch.nn, "log": Mock()}
    names |= {"BaseQuantLinear": object, "QuantizeConfig": object}
    exec(compile(ast.Module(body, []), path, "exec"), names)  # noqa: S102
    return names[name]
