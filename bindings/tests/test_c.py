"""C programs, built against the installed library with pkg-config and HIP's own headers."""

import os

import pytest


@pytest.mark.parametrize("name", ["interface", "hip_complex", "miopen"])
def test_a_c_program_passes(run, programs, prefix, name, tmp_path):
    query = ("pkg-config", "--cflags", "--libs", "macrotile")
    flags = run(*query, PKG_CONFIG_PATH=prefix / "lib/pkgconfig").stdout.split()
    headers = f"{os.environ['HIP_PATH']}/include"
    if name == "hip_complex":
        headers = f"{os.environ['MACROTILE_TOOLS']}/hip_complex/usr/include"
    hip = ("-D__HIP_PLATFORM_AMD__", "-isystem", headers)
    linking = ("-lm", f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / name)
    run("cc", "-std=c11", "-Wall", "-Werror", *hip, programs / f"{name}.c", *flags, *linking)
    assert run(tmp_path / name).stdout == "passed\n"
