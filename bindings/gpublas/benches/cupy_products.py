"""Prints the GPU's microseconds for each of a few products in CuPy."""

import cupy

REPEATS = 20

for dtype, side in (("float16", 4097), ("float16", 4096), ("float32", 4096)):
    a, b = (cupy.random.standard_normal((side, side), "float32").astype(dtype) for _ in range(2))
    # The first pass warms up, and keeps the host ahead of the GPU during the second.
    events = [cupy.cuda.Event(), cupy.cuda.Event()]
    for event in events:
        for _ in range(REPEATS):
            cupy.matmul(a, b)
        event.record()
    events[1].synchronize()
    microseconds = cupy.cuda.get_elapsed_time(*events) * 1e3 / REPEATS
    print(f"GPU time in CuPy, {dtype} {side}^3: {microseconds}")
