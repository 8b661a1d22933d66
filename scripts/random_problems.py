"""Prints a seeded list of problems of any shape, to look for cliffs.

Usage: random_problems.py COUNT SEED [tuning | aligned]

m, n, k and batch are each log-uniform from 1 to 10^7. A problem is kept if its matrices take at
most 2 GB and its product at most 10^11 operations. For `tuning`, both limits are a quarter, and in
one problem of five the sides are multiples of 8. `aligned` has those limits too, and rounds up m
and n alone, always.
"""

import math
import random
import sys

# The bytes of an input and of an output, and the operations in a multiply-add.
TYPES = {
    "f16": (2, 2, 2),
    "bf16": (2, 2, 2),
    "tf32": (4, 4, 2),
    "f32": (4, 4, 2),
    "f64": (8, 8, 2),
    "c32": (8, 8, 8),
    "c64": (16, 16, 8),
    "i8": (1, 4, 2),
    "f8e4m3": (1, 2, 2),
}
MOST_BYTES = 2e9
MOST_OPERATIONS = 1e11


def row(mode: str) -> str:
    dtype = random.choice(list(TYPES))
    input_bytes, output_bytes, operations = TYPES[dtype]
    trans = random.choice(["N,N", "N,T", "T,N", "T,T"])
    share = 0.25 if mode else 1
    k_step = 8 if mode == "tuning" and random.random() < 0.2 else 1
    step = 8 if mode == "aligned" else k_step
    while True:
        m, n, k, batch = (int(10 ** random.uniform(0, 7)) for _ in range(4))
        m, n, k = (math.ceil(side / by) * by for side, by in [(m, step), (n, step), (k, k_step)])
        size = ((m + n) * k * input_bytes + m * n * output_bytes) * batch
        if max(size / MOST_BYTES, operations * m * n * k * batch / MOST_OPERATIONS) <= share:
            return f"{dtype},{dtype},{trans},{m},{n},{k},{batch}"


if __name__ == "__main__":
    random.seed(int(sys.argv[2]))
    print("group,type,trans_a,trans_b,m,n,k,batch")
    for _ in range(int(sys.argv[1])):
        print(row("".join(sys.argv[3:])))
