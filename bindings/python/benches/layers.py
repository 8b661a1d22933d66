"""Times a list of layers from PyTorch, each beside its peers, by the method of `bench`.

A row is in a framework's terms: `x` is (tokens, in), `w` is (out, in), and the product is
`x @ w.T` in bf16. Its columns are group, kind, tokens, out, in and any experts.
"""

import argparse
import csv
import math
import statistics
import sys
from collections import defaultdict
from typing import Any

import torch
from layer_kinds import KINDS
from layer_kinds.layer import Layer, Side

# The peer's time over ours: each group's geometric mean, and its least row.
TARGETS = {
    "fused": (1.02, 0.92),
    "gated": (1.12, 0.0),
    "grouped": (1.08, 0.0),
    "grouped_backward": (1.3, 0.0),
    "fp8_rows": (1.2, 0.0),
    "fp8_blocks": (1.0, 0.0),
    "int4_decode": (1.3, 0.0),
    "int4_prefill": (1.0, 0.0),
}
MOST_COPIES, MOST_LAUNCHES, GRAPH_US = 64, 256, 2000
WARM_ROUNDS, TIMED_ROUNDS = 4, 16


def check(layer: Layer, name: str, side: Side) -> None:
    """Every element must be within some roundings to its type, and the error of its sum."""
    # A peer may round before its activation, and use a coarser one.
    roundings = 8 if name in layer.peers else 1
    expected, result = layer.expected(), side()
    found = layer.readers[name](result) if name in layer.readers else result
    relative = roundings * torch.finfo(found.dtype).eps / 2
    error = (found - expected).abs_()
    if not (error <= expected.abs_().mul_(relative).add_(roundings**2 * layer.sum_error)).all():
        sys.exit(f"wrong result from {name}: off by up to {error.max().item()}")
    # The next check must not pass on this one's result.
    result.normal_()


def replay_us(graph: Any) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1000 * float(start.elapsed_time(end))


def capture(calls: list[Side], rotations: int) -> Any:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls * rotations:
            call()
    return graph


def copies_of(kind: str, sizes: list[int]) -> list[Layer]:
    """Launches rotate through enough copies to fill the cache three times."""
    tokens, out, depth, *experts = sizes
    weight_bytes = 0.5 if kind == "int4" else 1 if kind.startswith("fp8") else 2
    layer_bytes = 2 * tokens * (depth + out) + weight_bytes * out * depth * math.prod(experts)
    cache_bytes = torch.cuda.get_device_properties().L2_cache_size
    copies = min(math.ceil(3 * cache_bytes / layer_bytes), MOST_COPIES)
    return [KINDS[kind](*sizes) for _ in range(copies)]


def time_row(kind: str, sizes: list[int]) -> dict[str, float]:
    """Each side's time, in microseconds."""
    layers, sides = copies_of(kind, sizes), defaultdict(list)
    for layer in layers:
        for name, side in ({"macrotile": layer.ours} | layer.peers).items():
            check(layer, name, side)
            sides[name].append(side)

    once = capture(sides["macrotile"], 1)
    rotation_us = min(replay_us(once) for _ in range(2))
    rotations = min(math.ceil(GRAPH_US / rotation_us), math.ceil(MOST_LAUNCHES / len(layers)))
    graphs = [(name, capture(calls, rotations)) for name, calls in sides.items()]
    times = defaultdict(list)
    for turn in range(WARM_ROUNDS + TIMED_ROUNDS):
        for name, graph in reversed(graphs) if turn % 2 else graphs:
            times[name].append(replay_us(graph) / (rotations * len(layers)))
    return {name: statistics.median(each[WARM_ROUNDS:]) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("groups", nargs="*", help="only these groups of rows")
    arguments = parser.parse_args()
    rows = list(csv.DictReader(arguments.layers))
    rows = [row for row in rows if row["group"] in arguments.groups or not arguments.groups]
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    print(f"{'kind':16}{'tokens':>8}{'out':>8}{'in':>8}{'experts':>8}", end="")
    print(f"{'us':>10}{'peer us':>10}{'ratio':>7}  peer")
    ratios = defaultdict(list)
    for row in (row for row in rows if row["kind"] in KINDS):
        cells = [row["tokens"], row["out"], row["in"], row.get("experts") or ""]
        times = time_row(row["kind"], [int(cell) for cell in cells if cell])
        ours = times.pop("macrotile")
        peer_us, peer = min((us, name) for name, us in times.items())
        ratios[row["group"]].append(peer_us / ours)
        print(f"{row['kind']:16}" + "".join(f"{cell:>8}" for cell in cells), end="")
        print(f"{ours:10.1f}{peer_us:10.1f}{peer_us / ours:7.2f}  {peer}", flush=True)
    for group, each in ratios.items():
        mean, least = TARGETS.get(group, (0.0, 0.0))
        target = f" (target {mean}{f', least {least}' if least else ''})" if mean else ""
        print(f"{group}: {statistics.geometric_mean(each):.3f}, least {min(each):.2f}{target}")
    if skipped := sorted({row["kind"] for row in rows} - KINDS.keys()):
        print("Not timed, since Macrotile lacks them:", ", ".join(skipped))


if __name__ == "__main__":
    main()
