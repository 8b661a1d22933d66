import macrotile.torch as adapter
import pytest
import torch
from macrotile import _tensors
from routed import DEVICE, Spy, emulated


@pytest.fixture
def calls(monkeypatch):
    """The products that our device has completed in this test."""
    if DEVICE == "cuda":
        tensors = _tensors.on_gpu(0)
    else:
        tensors = emulated()
        monkeypatch.setattr(_tensors, "framework_of", lambda tensor: tensors)
        monkeypatch.setattr(_tensors, "on_gpu", lambda index: tensors)
    spy = Spy(tensors.device)
    monkeypatch.setattr(tensors, "device", spy)
    monkeypatch.setattr(tensors, "seen", {})
    torch.manual_seed(0)
    adapter.stats(reset=True)
    return spy.calls
