"""The drop-in BLAS, under Netlib's own testers and beside other BLAS libraries."""

import re
import sysconfig
from pathlib import Path

import pytest

NETLIB = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"), "blas")
# A tester tries each size for m, n and k, with 9 transposes, 3 alphas and 3 betas.
SIZES = (0, 2, 65)


@pytest.fixture(scope="module")
def mock(run, programs, tmp_path_factory):
    def mock(name):
        library = tmp_path_factory.mktemp(name) / f"lib{name}.so"
        run("cc", "-shared", "-fPIC", programs / f"{name}.c", "-o", library)
        return library

    return mock


def gemm_only(stock_input, sizes):
    text = (NETLIB / stock_input).read_text()
    listed = f"{len(sizes)}\n{' '.join(map(str, sizes))}"
    text = re.sub(r"(?m)^\d+ +NUMBER OF VALUES OF N\n.*", listed, text)
    return re.sub(r"(?mi)^(?!\w*gemm )(\w+ +)T( PUT)", r"\1F\2", text)


def fortran_summary(run, letter, sizes, directory, **variables):
    text = gemm_only(f"{letter}blat3.in", sizes)
    done = run(NETLIB / f"xblat3{letter}", input=text, cwd=directory, **variables)
    summary = (directory / f"{letter}blat3.out").read_text()
    assert "GEMM  PASSED THE TESTS OF ERROR-EXITS" in summary
    assert re.search(rf"GEMM  PASSED THE COMPUTATIONAL TESTS \( *{81 * len(sizes) ** 3} ", summary)
    return done


@pytest.mark.parametrize("letter", "sdcz")
def test_our_kernels_pass_the_fortran_tester(run, build, mock, letter, tmp_path):
    preload = f"{build}/libmacrotile_blas.so {mock('no_blas')}"
    assert fortran_summary(run, letter, SIZES, tmp_path, LD_PRELOAD=preload).stderr == ""


@pytest.mark.parametrize("letter", "sdcz")
def test_our_kernels_pass_the_cblas_tester(run, build, mock, letter, tmp_path):
    preload = f"{build}/libmacrotile_blas.so {mock('no_blas')}"
    text = gemm_only(f"{letter}in3", SIZES)
    done = run(NETLIB / f"x{letter}cblat3", input=text, cwd=tmp_path, LD_PRELOAD=preload)
    assert re.search(rf"cblas_{letter}gemm +PASSED THE TESTS OF ERROR-EXITS", done.stdout)
    for order in ("COLUMN", "ROW"):
        passed = rf"PASSED THE {order}-MAJOR +COMPUTATIONAL TESTS \( *{81 * len(SIZES) ** 3} "
        assert re.search(passed, done.stdout)
    assert done.stderr == ""


def test_a_device_that_cannot_be_used_still_gives_results(run, build, tmp_path):
    preload = build / "libmacrotile_blas.so"
    for fault in ({"MACROTILE_DEVICE": "hip:999"}, {"MACROTILE_MEMORY_LIMIT": 1}):
        done = fortran_summary(run, "z", (0, 3), tmp_path, LD_PRELOAD=preload, **fault)
        assert done.stderr.count("using the CPU instead") == 1


@pytest.fixture(scope="module")
def ones(run, build, programs, tmp_path_factory):
    """A program that links the drop-in and no other BLAS."""
    program = tmp_path_factory.mktemp("ones") / "ones"
    run(
        "cc",
        programs / "ones.c",
        f"-L{build}",
        "-lmacrotile_blas",
        f"-Wl,-rpath,{build}",
        "-o",
        program,
    )
    return program


def test_only_the_named_device_takes_small_products(run, build, mock, ones):
    preload = f"{build}/libmacrotile_blas.so {mock('counting_blas')}"
    assert run(ones, "5", LD_PRELOAD=preload).stdout == "13\n"
    forwarded = run(ones, "5", LD_PRELOAD=preload, MACROTILE_DEVICE=None)
    assert forwarded.stdout == "next BLAS NT 5 5 5\n1\n"


def test_without_a_gpu_large_products_go_quietly_to_the_next_blas(run, build, mock, ones):
    preload = f"{build}/libmacrotile_blas.so {mock('counting_blas')}"
    hidden = {"CUDA_VISIBLE_DEVICES": -1, "HIP_VISIBLE_DEVICES": -1, "MACROTILE_DEVICE": None}
    done = run(ones, "2000", LD_PRELOAD=preload, **hidden)
    assert (done.stdout, done.stderr) == ("next BLAS NT 2000 2000 2000\n1\n", "")


def test_plain_loops_pass_the_tester_when_there_is_no_other_blas(run, build, tmp_path):
    # The tester needs its other routines to exist, and never calls them here.
    others = ("hemm", "symm", "trmm", "trsm", "herk", "syrk", "her2k", "syr2k")
    source = "".join(f"void z{name}_(void) {{}}" for name in others)
    run("cc", "-shared", "-xc", "-", "-o", tmp_path / "libblas.so.3", input=source)
    alone = {"LD_PRELOAD": build / "libmacrotile_blas.so", "LD_LIBRARY_PATH": tmp_path}
    fortran_summary(run, "z", (0, 1, 3), tmp_path, MACROTILE_DEVICE=None, **alone)
