"""A step of a model from `transformers`, and the time that its kernels take."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import macrotile.torch
import torch
from torch.profiler import ProfilerActivity, profile

# What some steps computed, and a function that takes one more.
Run = tuple[Any, Callable[[], Any]]
Prepare = Callable[[Any], Any]


@contextlib.contextmanager
def routing(is_routed: bool) -> Iterator[None]:
    if is_routed:
        macrotile.torch.enable()
    try:
        yield
    finally:
        macrotile.torch.disable()


def eager(model: Any) -> Any:
    return model


def compiled(model: Any) -> Any:
    # This is the default back end. As a new function, it shares no code with another variant.
    return torch.compile(model, backend=lambda *traced: torch._inductor.compile(*traced))


def train(initial: Any, batches: Any, prepare: Prepare = eager) -> Run:
    """Trains a copy of the model with AdamW, and gives each batch's loss."""
    model = copy.deepcopy(initial).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    forward = prepare(model)
    # Dropout must draw the same masks in every run.
    torch.manual_seed(1)

    def step(tokens: Any = batches[0]) -> Any:
        loss = forward(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return torch.stack([step(tokens) for tokens in batches]).double(), step


def infer(model: Any, batches: Any, prepare: Prepare = eager) -> Run:
    """Computes the logits of every token, and gives those of each sequence's last."""
    forward = prepare(model.eval())

    def step(tokens: Any = batches[0]) -> Any:
        with torch.no_grad():
            return forward(tokens).logits

    return torch.stack([step(tokens)[:, -1].double() for tokens in batches]), step


def kernel_times(work: Callable[[], Any]) -> list[tuple[str, float]]:
    """The name and the milliseconds of all that the GPU does, in order."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    on_gpu = [
        event
        for event in profiler.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
    ]
    times, busy_until = [], 0.0
    for event in sorted(on_gpu, key=lambda event: event.time_range.start):
        # A programmatic dependent starts before its predecessor ends, and that time counts once.
        start = max(event.time_range.start, busy_until)
        busy_until = max(event.time_range.end, busy_until)
        times.append((event.name, (busy_until - start) / 1000))
    return times
