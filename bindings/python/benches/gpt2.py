"""GPT-2's training step with and without `macrotile.torch.enable()`, and a call's host cost."""

import contextlib
import copy
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import macrotile
import macrotile.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

STEPS, ROUNDS, STEPS_IN_ROUND = 20, 9, 8
# bf16 keeps 8 bits, and the two runs round their sums differently.
LOSS_TOLERANCE = 2**-7


Run = tuple[list[float], Callable[..., Any]]


def train(initial: Any, batches: Any, capturable: bool = False) -> Run:
    """Returns every step's loss, and a function that takes one more."""
    model = copy.deepcopy(initial)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True, capturable=capturable)
    # Dropout must draw the same masks in both runs.
    torch.manual_seed(1)

    def step(tokens: Any = batches[0]) -> Any:
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return [step(tokens).item() for tokens in batches], step


def train_by_graph(initial: Any, batches: Any) -> Run:
    """As `train`, but the losses and further steps come from a graph, which the host cannot slow."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        _, step = train(initial, batches[:3], capturable=True)
    tokens = batches[0].clone()
    with torch.cuda.graph(graph, stream=stream):
        loss = step(tokens)

    # `step` owns the weights that the graph works on.
    def replay(batch: Any = batches[0], _owner: object = step) -> Any:
        tokens.copy_(batch)
        graph.replay()
        return loss

    return [replay(batch).item() for batch in batches[3:]], replay


def step_ms(step: Callable[[], Any]) -> tuple[float, float]:
    """A step's time when they run back to back, and the host's time to enqueue one alone."""
    torch.cuda.synchronize()
    start = time.perf_counter()
    step()
    host = time.perf_counter() - start
    begin, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    begin.record()
    for _ in range(STEPS_IN_ROUND):
        step()
    end.record()
    end.synchronize()
    return begin.elapsed_time(end) / STEPS_IN_ROUND, host * 1e3


def summarise(name: str, times: Sequence[tuple[float, float]]) -> float:
    """Prints what `step_ms` gave for one variant, and returns its median step."""
    steps, hosts = zip(*times, strict=True)
    median: float = statistics.median(steps)
    spread = f"{min(steps):.2f} to {max(steps):.2f}"
    print(f"{name}: step {median:.2f} ms ({spread}); host {statistics.median(hosts):.2f} ms")
    return median


@contextlib.contextmanager
def routed() -> Iterator[None]:
    macrotile.torch.enable()
    yield
    macrotile.torch.disable()


def largest_gap(ours: list[float], theirs: list[float]) -> float:
    # Unlike Python's, this maximum does not pass over a NaN.
    ratios = torch.tensor(ours, dtype=torch.double) / torch.tensor(theirs, dtype=torch.double)
    return float((ratios - 1).abs().max())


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
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(200):
        matmul(a, a)
    return (time.perf_counter() - start) / 200 * 1e6


def print_host_costs() -> None:
    rounds = []
    for _ in range(50):
        unrouted = host_us(torch.matmul), host_us(macrotile.matmul)
        with routed():
            rounds.append((*unrouted, host_us(torch.matmul)))
    names = "torch.matmul", "macrotile.matmul", "torch.matmul, routed"
    for name, costs in zip(names, zip(*rounds, strict=True), strict=True):
        print(f"Host cost of {name}: {statistics.median(costs):.1f} us")


def main() -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = GPT2LMHeadModel(GPT2Config()).bfloat16().train()
        # Tokens as uneven as a language's give the model something to learn from fresh batches.
        frequencies = 1 / torch.arange(1, model.config.vocab_size + 1)
        count = STEPS * 8 * 1024
        batches = torch.multinomial(frequencies, count, replacement=True).view(-1, 8, 1024)
        padded = GPT2LMHeadModel(GPT2Config(vocab_size=50304)).bfloat16().train()
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}")
    control_losses, _ = train(model, batches)
    plain_losses, plain_step = train(model, batches)
    _, padded_step = train(padded, batches[:3])
    plain_graph_losses, plain_replay = train_by_graph(model, batches)
    with routed():
        routed_losses, routed_step = train(model, batches)
        routed_graph_losses, routed_replay = train_by_graph(model, batches)

    # They take turns, since a shared host's speed changes from second to second.
    rounds = []
    for _ in range(ROUNDS):
        times = [step_ms(step) for step in (plain_replay, routed_replay, plain_step, padded_step)]
        with routed():
            rounds.append([*times, step_ms(routed_step)])
    names = "PyTorch's graph", "The routed graph", "PyTorch", "Padded by hand", "With enable()"
    plain_graph_ms, routed_graph_ms, plain_ms, _, routed_ms = map(
        summarise, names, zip(*rounds, strict=True)
    )

    print_host_costs()
    with routed():
        # The profiler slows every later launch, so it comes last.
        print_profile(routed_step)

    for name, losses in (("Losses", plain_losses), ("Routed", routed_losses)):
        print(f"{name}:", " ".join(f"{loss:.4f}" for loss in losses))
    gap = largest_gap(routed_losses + routed_graph_losses, plain_losses + plain_graph_losses)
    control = largest_gap(control_losses, plain_losses)
    print(f"Largest gap: {gap:.1e}; between two runs of PyTorch alone: {control:.1e}")
    print(f"Speed-up: {plain_ms / routed_ms:.3f}; as graphs {plain_graph_ms / routed_graph_ms:.3f}")
    if not gap <= LOSS_TOLERANCE:
        sys.exit("the losses differ by more than rounding")


if __name__ == "__main__":
    main()
