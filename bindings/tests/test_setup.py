"""Batch-invariant mode, warming up and bundles."""

import sys

import macrotile
import numpy as np
import pytest


@pytest.fixture
def invariant():
    macrotile.set_batch_invariant(True)
    yield
    macrotile.set_batch_invariant(False)


def first_rows(outputs):
    """The distinct bits of one token's result, among other tokens and in batches."""
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((rows, 1024), "f4") for rows in (600, outputs))
    results = [macrotile.matmul(x[:tokens], w.T)[0] for tokens in (1, 3, 600)]
    results.append(macrotile.matmul(x[:6].reshape(3, 2, -1), np.stack([w] * 3).mT)[0, 0])
    results.append(macrotile.matmul(x[0], w.T))
    results.append(macrotile.matmul(x[4::-1].copy(), w.T)[4])
    np.testing.assert_allclose(results[0], x[0].astype("f8") @ w.T, atol=1e-3)
    return {result.tobytes() for result in results}


# With one output, as in a value head, the tokens become the kernel's m.
@pytest.mark.parametrize("outputs", [32, 1])
def test_a_row_keeps_its_bits_in_the_mode(invariant, outputs):
    assert macrotile.is_batch_invariant()
    assert len(first_rows(outputs)) == 1


def test_the_mode_can_be_left(invariant):
    first_rows(32)
    macrotile.set_batch_invariant(False)
    assert not macrotile.is_batch_invariant()
    assert len(first_rows(32)) > 1


@pytest.mark.parametrize(("setting", "variable"), [("", 1), ("set_batch_invariant(True)", 0)])
def test_a_device_opens_in_the_mode(run, root, setting, variable):
    script = f"""
from macrotile import *
from test_setup import first_rows
{setting}
print(is_batch_invariant(), len(first_rows(32)))
"""
    script = f"import sys; sys.path.append('{root}/bindings/tests')" + script
    done = run(sys.executable, "-c", script, MACROTILE_BATCH_INVARIANT=variable)
    assert done.stdout == "True 1\n"
