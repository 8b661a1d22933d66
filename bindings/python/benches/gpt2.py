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

WARM_UP, TIMED = 3, 20
# bf16 keeps 8 bits, and the two runs round their sums differently.
LOSS_TOLERANCE = 2**-7


def train(initial: Any, batches: Any) -> tuple[float, list[float], Callable[[], Any]]:
    """Returns the mean step in ms, every step's loss, and a function that takes one more."""
    model = copy.deepcopy(initial)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    # Dropout must draw the same masks in both runs.
    torch.manual_seed(1)

    def step(tokens: Any = batches[0]) -> Any:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    losses = [step(tokens) for tokens in batches[:WARM_UP]]
    torch.cuda.synchronize()
    start = time.perf_counter()
    losses += [step(tokens) for tokens in batches[WARM_UP:]]
    torch.cuda.synchronize()
    step_ms = (time.perf_counter() - start) / TIMED * 1e3

    # Waiting for every step leaves the GPU idle while the host enqueues the forward pass.
    enqueued, finished = [], []
    for _ in range(TIMED // 2):
        start = time.perf_counter()
        step()
        enqueued.append(time.perf_counter() - start)
        torch.cuda.synchronize()
        finished.append(time.perf_counter() - start)
    alone_ms, host_ms = (statistics.median(times) * 1e3 for times in (finished, enqueued))
    print(f"step {step_ms:.2f} ms; {alone_ms:.2f} ms if each is awaited; host {host_ms:.2f} ms")
    return step_ms, [loss.item() for loss in losses], step


def largest_gap(ours: list[float], theirs: list[float]) -> float:
    return max(abs(x / y - 1) for x, y in zip(ours, theirs, strict=True))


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
        # Tokens as uneven as a language's give the model something to learn from fresh batches.
        frequencies = 1 / torch.arange(1, model.config.vocab_size + 1)
        count = (WARM_UP + TIMED) * 8 * 1024
        batches = torch.multinomial(frequencies, count, replacement=True).view(-1, 8, 1024)
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    _, control_losses, _ = train(model, batches)
    plain_ms, plain_losses, _ = train(model, batches)
    print("With the vocabulary padded by hand")
    with torch.device("cuda"):
        train(GPT2LMHeadModel(GPT2Config(vocab_size=50304)).bfloat16().train(), batches)
    costs = {"torch.matmul": host_us(torch.matmul), "macrotile.matmul": host_us(macrotile.matmul)}

    print("With macrotile.torch.enable()")
    macrotile.torch.enable()
    routed_ms, routed_losses, step = train(model, batches)
    costs["torch.matmul, routed"] = host_us(torch.matmul)
    # The profiler slows every later launch, so it comes last.
    print_profile(step)

    print("Host cost:", "; ".join(f"{name} {cost:.1f} us" for name, cost in costs.items()))
    for name, losses in (("Losses", plain_losses), ("Routed", routed_losses)):
        print(f"{name}:", " ".join(f"{loss:.4f}" for loss in losses))
    gap, control = (largest_gap(losses, plain_losses) for losses in (routed_losses, control_losses))
    print(f"Largest gap: {gap:.1e}; between two runs of PyTorch alone: {control:.1e}")
    print(f"Speed-up: {plain_ms:.2f} ms / {routed_ms:.2f} ms = {plain_ms / routed_ms:.3f}")
    if not gap <= LOSS_TOLERANCE:
        sys.exit("the losses differ by more than rounding")


if __name__ == "__main__":
    main()
