"""Times Qwen3's experts from `transformers`, ours beside its `grouped_mm`, by their GPU time."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import macrotile.torch  # noqa: F401
import torch
import transformers
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

# For each count of tokens, `grouped_mm`'s time over ours: forwards, and with the backward pass.
TARGETS = {4096: (2.2, 2.0), 64: (1.0, 1.0)}
STEPS = 10


def kernel_times(step: Callable[[], object]) -> dict[str, float]:
    """Microseconds in each kernel, for one step. A kernel that starts early waits for the one
    before it, and that wait is not its own."""
    for _ in range(3):
        step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(STEPS):
            step()
        torch.cuda.synchronize()
    kernels = [it for it in profile.events() if it.device_type == torch.autograd.DeviceType.CUDA]
    times: dict[str, float] = {}
    busy_until = 0.0
    for kernel in sorted(kernels, key=lambda it: it.time_range.start):
        start, end = max(kernel.time_range.start, busy_until), kernel.time_range.end
        times[kernel.name] = times.get(kernel.name, 0) + max(end - start, 0) / STEPS
        busy_until = max(busy_until, end)
    return times


def compare(experts: Any, tokens: int, kernels_shown: int) -> None:
    config = experts.config
    x = torch.randn(tokens, config.hidden_size, device="cuda").bfloat16().requires_grad_()
    scores = torch.randn(tokens, config.num_experts, device="cuda").softmax(-1)
    weights, chosen = scores.topk(config.num_experts_per_tok)
    weights, gradient = weights.bfloat16().requires_grad_(), torch.randn_like(x)

    def forwards() -> tuple[Any, ...]:
        with torch.no_grad():
            return (experts(x, chosen, weights),)

    def both_ways() -> tuple[Any, ...]:
        result = experts(x, chosen, weights)
        return result, *torch.autograd.grad(result, (x, weights, *experts.parameters()), gradient)

    for step, target in zip((forwards, both_ways), TARGETS.get(tokens, (0, 0)), strict=True):
        results, times = [], []
        for config._experts_implementation in ("grouped_mm", "macrotile"):
            results.append(step())
            times.append(kernel_times(step))
        error = max(
            (torch.dist(ours.float(), theirs.float()) / theirs.float().norm()).item()
            for theirs, ours in zip(*results, strict=True)
        )
        if not error < 0.01:
            sys.exit(f"the results differ by {error}")
        theirs, ours = (sum(each.values()) for each in times)
        print(
            f"{tokens:6} tokens, {step.__name__:9}: {theirs:7.0f} us to {ours:7.0f} us,"
            f" {theirs / ours:.2f} times{f' (target {target})' if target else ''};"
            f" they differ by {error:.4f}",
            flush=True,
        )
        for name in sorted(times[1], key=times[1].__getitem__, reverse=True)[:kernels_shown]:
            print(f"    {times[1][name]:7.1f} {name[:140]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", nargs="*", type=int, default=list(TARGETS))
    parser.add_argument("--kernels", type=int, default=0, help="list this many of our kernels")
    arguments = parser.parse_args()
    config = transformers.Qwen3MoeConfig(
        hidden_size=2048, moe_intermediate_size=768, num_experts=128, num_experts_per_tok=8
    )
    with torch.device("cuda"):
        experts = Qwen3MoeExperts(config).bfloat16()
    for weight in experts.parameters():
        torch.nn.init.normal_(weight, std=weight.shape[-1] ** -0.5)
    print(f"{torch.cuda.get_device_name()}, transformers {transformers.__version__}")
    for tokens in arguments.tokens:
        compare(experts, tokens, arguments.kernels)


if __name__ == "__main__":
    main()
