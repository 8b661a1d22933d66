"""GPT-2's training step with and without `macrotile.torch.enable()`, and a call's host cost."""

import copy
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import macrotile
import macrotile.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

WARM_UP, TIMED = 3, 15
# bf16 keeps 8 bits, and the two runs round their sums differently.
LOSS_TOLERANCE = 2**-7


def train(initial: Any, tokens: Any) -> tuple[float, list[float]]:
    """Prints where a step's time goes, and returns its median in ms with every step's loss."""
    model = copy.deepcopy(initial)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    # Dropout must draw the same masks in both runs.
    torch.manual_seed(1)

    def step() -> Any:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    losses, enqueued, finished = [], [], []
    for _ in range(WARM_UP + TIMED):
        torch.cuda.synchronize()
        start = time.perf_counter()
        losses.append(step())
        enqueued.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        finished.append(time.perf_counter() - start)
    step_ms, host_ms = (statistics.median(times[WARM_UP:]) * 1e3 for times in (finished, enqueued))
    print(
        f"step {step_ms:.2f} ms, enqueued in {host_ms:.2f} ms; the first took {finished[0]:.1f} s"
    )
    print_profile(step)
    return step_ms, [loss.item() for loss in losses]


def print_profile(step: Callable[[], Any]) -> None:
    kinds = [torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=kinds, record_shapes=True) as profile:
        step()
        torch.cuda.synchronize()
    events = profile.key_averages(group_by_input_shape=True)
    products = [event for event in events if event.key in ("aten::mm", "aten::addmm", "aten::bmm")]
    kernels = [event for event in events if event.device_type == torch.autograd.DeviceType.CUDA]
    for title, rows in (("products", products), ("kernels", kernels)):
        rows.sort(key=lambda row: -row.self_device_time_total)
        print(f"  {title}: {sum(row.self_device_time_total for row in rows) / 1e3:.2f} ms")
        for row in rows[:15]:
            name = f"{row.key} {row.input_shapes[:3] if row.input_shapes else ''}"
            print(f"  {row.self_device_time_total / 1e3:7.2f} ms {row.count:4} x {name[:72]}")


def host_us(matmul: Callable[[Any, Any], Any]) -> float:
    """The time to enqueue a 64 x 64 x 64 bf16 product."""
    a = torch.ones(64, 64, dtype=torch.bfloat16, device="cuda")
    rounds = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            matmul(a, a)
        rounds.append((time.perf_counter() - start) / 200 * 1e6)
    return statistics.median(rounds)


def main() -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config()).bfloat16().train()
        tokens = torch.randint(model.config.vocab_size, (8, 1024))
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    plain_ms, plain_losses = train(model, tokens)
    costs = {"torch.matmul": host_us(torch.matmul), "macrotile.matmul": host_us(macrotile.matmul)}

    print("With macrotile.torch.enable()")
    macrotile.torch.enable()
    routed_ms, routed_losses = train(model, tokens)
    costs["torch.matmul, routed"] = host_us(torch.matmul)

    print("Host cost:", "; ".join(f"{name} {cost:.1f} us" for name, cost in costs.items()))
    gaps = [
        abs(ours / theirs - 1) for ours, theirs in zip(routed_losses, plain_losses, strict=True)
    ]
    print(f"Loss: from {plain_losses[0]:.4f} to {plain_losses[-1]:.4f}, ", end="")
    print(f"routed from {routed_losses[0]:.4f} to {routed_losses[-1]:.4f}; gap {max(gaps):.1e}")
    print(f"Speed-up: {plain_ms:.2f} ms / {routed_ms:.2f} ms = {plain_ms / routed_ms:.3f}")
    if not all(gap <= LOSS_TOLERANCE for gap in gaps):
        sys.exit("the losses differ by more than rounding")


if __name__ == "__main__":
    main()
