"""The GPU BLAS library, preloaded into programs that were built for the vendors' own."""

import csv
import os
import re
import sys
from collections import Counter
from pathlib import Path

import pytest

TOOLS = Path(os.environ["MACROTILE_TOOLS"])
HIPBLAS = TOOLS / "hipblas/usr"
HIP = [Path(os.environ["HIP_PATH"]) / "include", TOOLS / "hip_complex/usr/include"]
# ROCM_HEADERS names the `include` of another release of rocBLAS and hipBLAS.
ROCM = [Path(os.environ["ROCM_HEADERS"])] if "ROCM_HEADERS" in os.environ else []
INCLUDE = {
    "cublas": [*TOOLS.glob("cublas_header/targets/*/include"), TOOLS / "nvcc/nvidia/cu13/include"],
    "hipblas": [*ROCM, HIPBLAS / "include", *HIP],
    "rocblas": [*ROCM, TOOLS / "rocblas_header/usr/include", *HIP],
}


@pytest.fixture(scope="module")
def library(build):
    return build / "libmacrotile_gpublas.so"


@pytest.fixture(scope="module")
def sources(programs):
    return programs / "gpublas"


@pytest.fixture
def symbols(run):
    return lambda *arguments: set(run("nm", "-D", "-j", *arguments).stdout.split())


@pytest.fixture
def cxx(run, sources):
    def cxx(vendor, source, output, *flags):
        include = [f"-isystem{path}" for path in INCLUDE[vendor]]
        macros = [f"-D{vendor.upper()}", "-D__HIP_PLATFORM_AMD__"]
        run("c++", "-std=c++17", "-fPIC", *macros, *include, sources / source, *flags, "-o", output)
        return output

    return cxx


@pytest.fixture
def double(cxx, symbols, library, sources, tmp_path):
    """Builds a vendor's library with no kernels. By default it has the names that we export."""

    def double(vendor, release, names=None):
        names = names or {
            name for name in symbols("--defined-only", library) if name.startswith(vendor)
        }
        own = re.findall(r"(\w+)\(", (sources / "double.cpp").read_text())
        listed = tmp_path / "names.h"
        listed.write_text("".join(f"NAME({name})\n" for name in names.difference(own)))
        soname = f"lib{vendor}.so.{release}"
        flags = ["-shared", f'-DNAMES="{listed}"', f"-DRELEASE={release}"]
        # cuBLAS's symbols have its soname as their version.
        versions = ["-Wl,--default-symver"] * (vendor == "cublas")
        return cxx(vendor, "double.cpp", tmp_path / soname, *flags, *versions, f"-Wl,-h,{soname}")

    return double


@pytest.fixture
def preloaded(run, library, tmp_path):
    """Runs a command on the emulator. Gives its output, and the trace's count for each type."""

    def preloaded(*command, **variables):
        trace = tmp_path / "trace.csv"
        trace.unlink(missing_ok=True)
        usual = {"MACROTILE_DEVICE": "emulator:gfx942", "LD_LIBRARY_PATH": tmp_path}
        done = run(*command, LD_PRELOAD=library, MACROTILE_TRACE=trace, **{**usual, **variables})
        assert done.stderr == ""
        served = Counter()
        for row in csv.DictReader(trace.read_text().splitlines()):
            served[row["type"]] += int(row["count"])
        return done.stdout, served

    return preloaded


@pytest.mark.parametrize("vendor", INCLUDE)
def test_every_call_of_the_header(vendor, cxx, double, preloaded, symbols, library, tmp_path):
    client = cxx(vendor, "client.cpp", tmp_path / "client", double(vendor, 13))
    output, served = preloaded(client)
    assert {"f16", "bf16", "f32", "f64", "c32", "c64", "i8"} <= set(served)
    assert ("tf32" in served) == (vendor == "cublas")

    headers = [path for root in INCLUDE[vendor] for path in root.rglob(f"{vendor}*.h")]
    declared = {name for path in headers for name in re.findall(r"(\w+)\(", path.read_text())}
    assert set(output.split()) == symbols("--defined-only", library) & declared - {
        "rocblas_initialize"
    }


def test_each_plug_in_keeps_its_own_cublas(cxx, double, preloaded, tmp_path):
    plug_ins = [
        cxx("cublas", "plug_in.cpp", tmp_path / f"{release}.so", *flags)
        for release in (12, 13)
        for flags in [("-shared", f"-DRELEASE={release}", double("cublas", release))]
    ]
    script = "import ctypes, sys\nfor path in sys.argv[1:] * 2: ctypes.CDLL(path).run()"
    command = (sys.executable, "-c", script, *plug_ins)
    # Only the first sets the math mode.
    assert preloaded(*command)[1] == {"tf32": 80, "f32": 80}
    assert preloaded(*command, NVIDIA_TF32_OVERRIDE=0)[1] == {"f32": 160}


@pytest.mark.skipif(bool(ROCM), reason="hipblas-test is of one release")
def test_hipblas_test(run, double, preloaded, symbols, sources, tmp_path):
    """AMD's program and hipBLAS are the real ones. The rocBLAS behind them aborts on any GEMM."""
    [hipblas] = HIPBLAS.glob("lib/*/libhipblas.so.0")
    imported = {name for name in symbols("-u", hipblas) if name.startswith("roc")}
    (tmp_path / "librocsolver.so.0").symlink_to(double("rocblas", 0, imported))
    (tmp_path / hipblas.name).symlink_to(hipblas)
    (tmp_path / "libstdc++.so.6").symlink_to(TOOLS / "rocm/lib/libstdc++.so.6")
    (tmp_path / "version").write_text("hip_4.2 { *; };")
    hip = ("-shared", "-fPIC", "-Wl,--version-script=version", "-o", "libamdhip64.so.5")
    run("cc", sources / "host_hip.c", *hip, cwd=tmp_path)

    # All of its cases would take minutes. A prime stride mixes their parameters.
    shards = os.environ.get("GTEST_TOTAL_SHARDS", "11")
    program = HIPBLAS / "libexec/rocm/libhipblas0-tests/hipblas-test"
    flags = ("--gtest_filter=*gemm*", "--gtest_brief=1")
    output, served = preloaded(program, *flags, GTEST_TOTAL_SHARDS=shards, GTEST_SHARD_INDEX=0)
    assert int(re.search(r"PASSED +\] (\d+) tests", output)[1]) > 50_000 // int(shards)
    assert set(served) == {"f16", "f32", "f64", "c32", "c64", "i8"}
