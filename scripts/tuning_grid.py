"""Prints a seeded problem list of the kinds that models and solvers call.

Usage: tuning_grid.py COUNT SEED [TYPE...]

Naming types keeps only their rows of the COUNT. In their place, `gradients`, `activations` or
`quantised` gives COUNT layers of that kind.
"""

import math
import random
import sys

Shape = tuple[int, int, int, int]

# Each type's share of the list, and the most multiply-adds that a problem may have.
TYPES = {
    "bf16": (52, 3e11),
    "f16": (8, 3e11),
    "tf32": (4, 1e11),
    "f8e4m3": (7, 5e11),
    "i8": (7, 5e11),
    "f32": (8, 3e10),
    "f64": (7, 3e10),
    "c32": (3, 8e9),
    "c64": (4, 8e9),
}
MOST_ELEMENTS = 3e8


def between(least: int, most: int, multiple: int = 1) -> int:
    """A multiple that is log-uniform between two bounds."""
    size = math.exp(random.uniform(math.log(least), math.log(most)))
    return max(1, round(size / multiple)) * multiple


def width(least: int, most: int) -> int:
    """A layer's width: a multiple of a large power of two."""
    size = between(least, most)
    step = max(64, 2 ** (size.bit_length() - random.choice([1, 2, 2, 3, 4])))
    return max(1, round(size / step)) * step


def shape(group: str) -> Shape:
    if group == "square":
        side = width(256, 8192)
        return (
            (side, side, side, 1)
            if random.random() < 0.2
            else (side, width(256, 8192), width(256, 8192), 1)
        )
    if group == "prefill":
        return width(1024, 32768), width(256, 8192), width(768, 16384), 1
    if group == "decode":
        tokens = random.choice([2 ** random.randint(0, 8), between(1, 256)])
        return width(1024, 65536), tokens, width(1024, 16384), 1
    if group == "training":
        return width(128, 4096), width(128, 8192), width(4096, 65536), 1
    if group == "batched":
        return width(32, 2048), width(32, 2048), width(32, 4096), between(4, 8192, 4)
    if group == "small":
        return (
            between(8, 512, 8),
            between(8, 512, 8),
            between(8, 1024, 8),
            random.choice([1, between(2, 16384)]),
        )
    m, n, k = (between(100, 20000, random.choice([1, 1, 8])) for _ in range(3))
    return m, n, k, 1


def row() -> str:
    dtype = random.choices(list(TYPES), [share for share, _ in TYPES.values()])[0]
    groups = ["square", "prefill", "decode", "training", "batched", "small", "ragged"]
    group = random.choices(groups, [3, 3, 4, 2, 2, 1, 4])[0]
    layer = group in ("prefill", "decode") or dtype in ("f8e4m3", "i8")
    usual = "T,N" if layer else "N,T" if group == "training" else ""
    trans = (
        usual if usual and random.random() < 0.8 else random.choice(["N,N", "N,T", "T,N", "T,T"])
    )
    while True:
        m, n, k, batch = shape(group)
        if (
            m * n * k * batch <= TYPES[dtype][1]
            and (m * k + n * k + m * n) * batch <= MOST_ELEMENTS
        ):
            return f"{group},{dtype},{trans},{m},{n},{k},{batch}"


def gradient_row() -> str:
    """A linear layer's weight gradient, whose k is the number of tokens. Half accumulate."""
    while True:
        m, n, k = width(256, 8192), width(256, 8192), width(256, 16384)
        if m * n * k <= TYPES["bf16"][1] / 3:
            return f"bf16,f32,NT,{m},{n},{k},{random.randint(0, 1)}"


def activation_rows() -> str:
    """A layer with a GELU, and the same without."""
    while True:
        m, n, k = width(256, 8192), between(512, 200000, 8), width(64, 4096)
        if m * n * k <= TYPES["bf16"][1] / 5 and m * n <= MOST_ELEMENTS / 3:
            return "\n".join(f"bf16,TN,{m},{n},{k},row,{name}" for name in ("gelu", "none"))


def quantised_row() -> str:
    packed = ["bf16,int4,,", "bf16,int8,,"]
    kind = random.choices([*packed, "f8e4m3,,block_128x128,block_1x128"], [5, 2, 3])[0]
    while True:
        most_tokens = random.choice([16, 256, 8192] if kind in packed else [256, 8192, 8192])
        m, n, k = width(512, 32768), between(1, most_tokens), width(1024, 16384)
        if m * n * k <= TYPES["bf16"][1] / 3 and m * k <= MOST_ELEMENTS / 2:
            return f"{kind},TN,{m},{n},{k}"


# Each with its header.
LAYERS = {
    "gradients": ("type,output,trans,m,n,k,beta", gradient_row),
    "activations": ("type,trans,m,n,k,bias,activation", activation_rows),
    "quantised": ("type,packing,scale_a,scale_b,trans,m,n,k", quantised_row),
}

if __name__ == "__main__":
    random.seed(int(sys.argv[2]))
    if sys.argv[3:] and sys.argv[3] in LAYERS:
        header, layer = LAYERS[sys.argv[3]]
        print(header, *(layer() for _ in range(int(sys.argv[1]))), sep="\n")
        sys.exit()
    print("group,type,trans_a,trans_b,m,n,k,batch")
    for _ in range(int(sys.argv[1])):
        line = row()
        if line.split(",")[1] in (sys.argv[3:] or TYPES):
            print(line)
