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


PRODUCT = """
import os, sys, time, macrotile, numpy as np
os.chdir(sys.argv[1])
def product():
    return macrotile.matmul(np.ones((1, 512), "f4"), np.ones((512, 512), "f4"))[0, 0]
"""


@pytest.fixture
def problems(tmp_path):
    """A list with the one problem of `PRODUCT`."""
    path = tmp_path / "problems.csv"
    path.write_text("type,m,n,k\nf32,512,1,512\n")
    return path


def test_warming_up_loads_a_lists_kernels(run, problems, tmp_path):
    script = (
        PRODUCT + 'macrotile.warm_up("problems.csv"); os.rename("cache", "old"); print(product())'
    )
    done = run(sys.executable, "-c", script, tmp_path, MACROTILE_CACHE=tmp_path / "cache")
    assert done.stdout == "512.0\n"
    assert not (tmp_path / "cache").exists()
    with pytest.raises(RuntimeError, match=r"absent\.csv"):
        macrotile.warm_up(tmp_path / "absent.csv")


def test_a_bundle_needs_no_compiler(run, build, problems, tmp_path):
    device = "emulator:gfx942"
    generate = (build / "macrotile", "generate", "--arch", device, "--problems", problems)
    run(*generate, "--out", tmp_path / "bundle")
    script = """
macrotile.use_bundle("bundle")
os.chdir("/")
print(product())
macrotile.set_batch_invariant(True)
print(product())
try:
    macrotile.matmul(np.ones((2, 2)), np.ones((2, 2)))
except RuntimeError as error:
    print(error)
"""
    variables = {"MACROTILE_CXX": "false", "MACROTILE_DEVICE": device}
    done = run(sys.executable, "-c", PRODUCT + script, tmp_path, **variables)
    assert done.stdout.startswith("512.0\n512.0\n") and "--type f64" in done.stdout

    macrotile.matmul(np.ones((1, 1), "f4"), np.ones((1, 1), "f4"))
    with pytest.raises(RuntimeError, match="before a device's first use"):
        macrotile.use_bundle(tmp_path / "bundle")
    with pytest.raises(RuntimeError, match=r"manifest\.json"):
        macrotile.use_bundle(tmp_path)


def test_fork_and_exit_wait_for_running_compilers_and_drop_the_rest(run, build, problems, tmp_path):
    device = "emulator:gfx942"
    pick = run(build / "macrotile", "select", "--arch", device, "--problems", problems).stdout
    kernel = pick.split()[-1].removesuffix("_stream")
    # Every neighbour's compiler is still at work when the program goes on.
    compiler = tmp_path / "compiler"
    compiler.write_text(f"""#!/bin/sh
[ "$1" = --version ] || grep -q "{kernel}\\|macrotile_reduce" kernel.hip && exec c++ "$@"
echo start >>{tmp_path}/log
until [ -e {tmp_path}/go ]; do sleep 0.05; done
sleep 1
echo end >>{tmp_path}/log
exit 1
""")
    compiler.chmod(0o755)
    script = """
import signal
signal.alarm(300)
print(product(), flush=True)
while not os.path.exists("log") or len(open("log").readlines()) < 2:
    time.sleep(0.05)
open("go", "w")
if sys.argv[2] == "fork":
    if os.fork() == 0:
        print(*open("log").read().split(), product())
        sys.exit(0)
    assert os.wait()[1] == 0
"""
    variables = {"MACROTILE_CXX": compiler, "MACROTILE_BACKGROUND_THREADS": 2}
    for how, by_child in [("fork", "start start end end 512.0\n"), ("exit", "")]:
        variables |= {"MACROTILE_CACHE": tmp_path / how, "MACROTILE_DEVICE": device}
        done = run(sys.executable, "-c", PRODUCT + script, tmp_path, how, **variables)
        assert done.stdout == "512.0\n" + by_child and "macrotile:" not in done.stderr
        assert (tmp_path / "log").read_text().split() == ["start", "start", "end", "end"]
        (tmp_path / "log").unlink()
        (tmp_path / "go").unlink()
