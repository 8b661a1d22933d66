"""Products as any CuPy program has them."""

import cupy
import cupy.cublas
import numpy as np

rng = np.random.default_rng(0)
for dtype in ("float16", "float32", "float64", "complex64", "complex128"):
    for batch in ((), (3,)):
        a, b = (
            rng.integers(-2, 3, (*batch, *sides)).astype(dtype) for sides in ((65, 33), (33, 47))
        )
        assert np.array_equal((cupy.asarray(a) @ cupy.asarray(b)).get(), a @ b), (dtype, batch)

a, b, c = (rng.integers(-2, 3, (37, 37)).astype("float32") for _ in range(3))
out, alpha, beta = cupy.asfortranarray(cupy.asarray(c)), cupy.array(2, "f"), cupy.array(-3, "f")
cupy.cublas.gemm("N", "N", cupy.asarray(a), cupy.asarray(b), out, alpha, beta)
assert np.array_equal(out.get(), 2 * a @ b - 3 * c)

# This one passes arrays of pointers.
a, b = rng.integers(-2, 3, (2, 1, 9, 8)).astype("f"), rng.integers(-2, 3, (3, 8, 7)).astype("f")
assert np.array_equal((cupy.asarray(a) @ cupy.asarray(b)).get(), a @ b)
