"""The GPU time of four models from `transformers`, with and without `macrotile.torch.enable()`.

Each is timed eager and compiled, in inference and in training, with random weights in bf16. They
compile side by side, in a process each, and then have the GPU in turn. Together they need 60 GB.
"""

import argparse
import itertools
import multiprocessing
import os
import re
import statistics
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from typing import Any

import macrotile.torch
import steps
import torch
import transformers

LLAMA = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_attention_heads": 8,
    "num_hidden_layers": 4,
}
QWEN = {"num_experts": 64, "vocab_size": 32000, "num_hidden_layers": 2}
# The class, what differs from its default configuration, and a batch's sequences and their length.
MODELS: dict[str, tuple[str, dict[str, int], tuple[int, int]]] = {
    "gpt2": ("GPT2LMHeadModel", {"n_layer": 2}, (8, 1024)),
    "llama": ("LlamaForCausalLM", LLAMA, (16, 1024)),
    "bert": ("BertForMaskedLM", {"num_hidden_layers": 2}, (16, 512)),
    "qwen3_moe": ("Qwen3MoeForCausalLM", QWEN, (8, 1024)),
}
# Each with how far apart its results may be. bf16 keeps 8 bits, and the runs round differently.
MODES = {"inference": (steps.infer, 2**-4), "training": (steps.train, 2**-7)}
LEAST_SHARE, LEAST_GAIN, GAINS = 0.95, 0.99, {"llama inference compiled": 1.04}
BATCHES, WARM_ROUNDS, TIMED_ROUNDS = 3, 2, 12

OURS = re.compile("macrotile_")
# PyTorch's products, but for those inside its kernels for attention.
THEIRS = re.compile(
    r"(?!.*(macrotile_|flash|fmha|sdpa)).*(gemm|gemv|nvjet|cublas|cutlass|triton_tem)",
    re.IGNORECASE,
)
# It runs between two steps.
MARKER = "spin_kernel"

Kernels = list[tuple[str, float]]


@dataclass
class Row:
    name: str
    # Each round's kernels.
    theirs: list[Kernels]
    ours: list[Kernels]
    gap: float
    tolerance: float
    left: dict[str, Any]


def build(name: str) -> tuple[Any, Any]:
    """A model, and batches of tokens for it."""
    class_name, settings, shape = MODELS[name]
    kind = getattr(transformers, class_name)
    config = kind.config_class(**settings, use_cache=False)
    torch.manual_seed(0)
    with torch.device("cuda"):
        return kind(config).bfloat16(), torch.randint(config.vocab_size, (BATCHES, *shape))


def measure(name: str, mode: str, all_ready: Any, gpu: Any) -> list[Row]:
    (run, tolerance), preparations = MODES[mode], (steps.compiled, steps.eager)
    runs, left = {}, {}
    try:
        model, batches = build(name)
        for prepare, is_routed in itertools.product(preparations, (False, True)):
            with steps.routing(is_routed):
                runs[prepare, is_routed] = run(model, batches, prepare)
            left[prepare] = macrotile.torch.stats(reset=True)["pytorch"]
            torch.cuda.empty_cache()
    finally:
        all_ready.wait()

    # The variants take turns, forwards and then backwards, so each meets the same power limit.
    turns = [*runs, *reversed(runs)] * ((WARM_ROUNDS + TIMED_ROUNDS) // 2)

    def take_turns() -> None:
        with gpu:
            for prepare, is_routed in turns:
                with steps.routing(is_routed):
                    runs[prepare, is_routed][1]()
                torch.cuda._sleep(1)
            torch.cuda.synchronize()
            torch.cuda.empty_cache()

    groups = itertools.groupby(steps.kernel_times(take_turns), lambda kernel: MARKER in kernel[0])
    timed: dict[Any, list[Kernels]] = {variant: [] for variant in runs}
    for variant, kernels in zip(turns, (list(it) for mark, it in groups if not mark), strict=True):
        timed[variant].append(kernels)

    def row(prepare: steps.Prepare) -> Row:
        theirs, ours = (timed[prepare, is_routed][WARM_ROUNDS:] for is_routed in (False, True))
        expected, found = (runs[prepare, is_routed][0] for is_routed in (False, True))
        gap = float((found - expected).norm() / expected.norm())
        return Row(f"{name} {mode} {prepare.__name__}", theirs, ours, gap, tolerance, left[prepare])

    return [row(prepare) for prepare in reversed(preparations)]


def by_kernel(rounds: list[Kernels]) -> Counter[str]:
    """Each kernel's milliseconds in an average step."""
    totals: Any = Counter()
    for name, ms in itertools.chain(*rounds):
        totals[name] += ms / len(rounds)
    return Counter(totals)


def report(row: Row, shown_kernels: int) -> bool:
    """Prints a row, and says whether it meets its targets."""
    their_ms, our_ms = (
        statistics.median(sum(ms for _, ms in kernels) for kernels in rounds)
        for rounds in (row.theirs, row.ours)
    )
    routed, left = (
        sum(ms for name, ms in by_kernel(row.ours).items() if pattern.match(name))
        for pattern in (OURS, THEIRS)
    )
    gain, share = their_ms / our_ms, routed / (routed + left)
    is_met = gain >= GAINS.get(row.name, LEAST_GAIN) and share >= LEAST_SHARE
    is_right = row.gap <= row.tolerance
    notes = ["missed"] * (not is_met) + ["WRONG"] * (not is_right) + [row.left] * bool(row.left)
    figures = f"{their_ms:9.2f}{our_ms:9.2f}{gain:7.3f}{share:8.1%}{row.gap:9.1e}"
    print(f"{row.name:30}{figures}", *notes, flush=True)
    for title, rounds in (("PyTorch", row.theirs), ("ours", row.ours)):
        for name, ms in by_kernel(rounds).most_common(shown_kernels):
            print(f"    {title:8}{ms:7.3f} ms  {name[:100]}")
    return is_met and is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--kernels", type=int, default=0, help="list this many of the longest")
    arguments = parser.parse_args()
    cases = list(itertools.product(arguments.models, MODES))
    threads = max(1, 2 * len(os.sched_getaffinity(0)) // len(cases))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(threads))

    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(cases), context) as pool:
        shared = manager.Barrier(len(cases)), manager.Lock()
        futures = [pool.submit(measure, name, mode, *shared) for name, mode in cases]
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        print(
            f"{'GPU milliseconds':30}{'PyTorch':>9}{'ours':>9}{'gain':>7}{'share':>8}{'apart':>9}"
        )
        outcomes = []
        for case, future in zip(cases, futures, strict=True):
            if error := future.exception():
                print(*case, "failed:", error.__cause__ or error)
            outcomes += (
                [False] if error else [report(it, arguments.kernels) for it in future.result()]
            )
    if not all(outcomes):
        sys.exit("a target was missed, or the results differ by more than rounding")


if __name__ == "__main__":
    main()
