"""Unchanged programs on the real cuBLAS, under the preload."""

import csv
import sys

import pytest


@pytest.fixture
def preloaded(run, build, tmp_path):
    """Gives a command's output, and the rows of its trace."""

    def preloaded(*command, warnings=0, **variables):
        trace, library = tmp_path / "trace.csv", build / "libmacrotile_gpublas.so"
        done = run(
            *command, LD_PRELOAD=library, MACROTILE_TRACE=trace, MACROTILE_DEVICE=None, **variables
        )
        assert done.stderr.count("macrotile:") == warnings, done.stderr
        return done.stdout, list(
            csv.DictReader(trace.read_text().splitlines())
        ) if trace.exists() else []

    return preloaded


@pytest.fixture
def compiled(run, programs, tmp_path):
    def compiled(source):
        flags = (
            "-std=c++17",
            "-DCUBLAS",
            "-DON_GPU",
            "-lcublas",
            "-lcuda",
            "-o",
            tmp_path / "program",
        )
        run("nvcc", programs / "gpublas" / source, *flags)
        return tmp_path / "program"

    return compiled


def count(rows, **cells):
    return sum(int(row["count"]) for row in rows if cells.items() <= row.items())


def test_cupy(preloaded, programs):
    _, rows = preloaded(sys.executable, programs / "gpublas/with_cupy.py")
    assert count(rows) == 12
    assert {row["batching"] for row in rows} == {"single", "strided", "pointers"}


def test_pytorch(preloaded, programs):
    _, rows = preloaded(sys.executable, programs / "gpublas/with_torch.py")
    assert (count(rows), count(rows, type="tf32")) == (16, 3)


def test_every_call_of_the_header(preloaded, compiled):
    calls, rows = preloaded(compiled("client.cpp"))
    # A third are bad. A third have scalars on the device, where 18 are halves or integers.
    assert count(rows) == calls.count("cublas") * 2 // 3 - 18


def test_streams_graphs_and_threads(preloaded, compiled):
    scenes = ("graphs", "beside_a_capture", "many_threads", "reset")
    products, rows = preloaded(compiled("streams.cu"), *scenes)
    assert count(rows) == int(products)


def test_cublas_has_the_calls_that_get_no_workspace(preloaded, compiled):
    _, rows = preloaded(compiled("streams.cu"), "graphs", warnings=1, MACROTILE_MEMORY_LIMIT=0)
    assert count(rows) == 0


def test_cublas_has_the_calls_in_a_programs_own_context(preloaded, compiled):
    _, rows = preloaded(compiled("streams.cu"), "reset", "own_context", warnings=1)
    assert count(rows) == 1
