"""With a GPU the tests of PyTorch use it. Without one, CPU tensors are routed to the emulator."""

import contextlib
import types
import warnings

import macrotile.torch as adapter
import torch
from macrotile import _tensors
from macrotile._framework import open_device

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def emulated(device_name=None):
    """CPU tensors that pose as a GPU's."""
    allocate = torch._C._dynamo.guards._empty_strided_cpu
    return _tensors.GpuTensors(torch.device("cpu"), open_device(device_name), lambda: 0, allocate)


class Spy:
    """A device that lists the products which it completes."""

    def __init__(self, device):
        self.device, self.calls = device, []

    def multiply(self, product, tf32, stream, allocate):
        launches = self.device.multiply(product, tf32, stream, allocate)
        arrays, activation = product[0], product[3]
        call = {"type": arrays["a"][1], "tf32": tf32, "bias": "bias" in arrays, "repeated": False}
        call["epilogue"] = {*arrays, activation} - {"a", "b", "out", None}
        self.calls.append(call)

        def repeat(*arguments):
            launches.repeat(*arguments)
            self.calls.append(call | {"repeated": True})

        return types.SimpleNamespace(repeat=repeat)


@contextlib.contextmanager
def enabled(**mode):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", module="macrotile")
        adapter.enable(**mode) if DEVICE == "cuda" else adapter._enable("cpu", **mode)
        try:
            yield
        finally:
            adapter.disable()


def integers(*shape, dtype=torch.float32):
    parts = torch.randint(-2, 3, (2, *shape), device=DEVICE).float()
    return (torch.complex(*parts) if dtype.is_complex else parts[0]).to(dtype)


def same_with_and_without(compute):
    expected = compute()
    with enabled():
        result = compute()
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_stride=True)
