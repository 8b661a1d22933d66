"""Each way to install Macrotile, outside the checkout, ends in a GEMM.

Builds are unoptimised and share the checkout's intermediate files, so dependencies are reused.
"""

import shutil
import sys
import tarfile

import pytest


@pytest.fixture(autouse=True)
def shared_build_directory(root, tmp_path, monkeypatch):
    monkeypatch.setenv("CARGO_BUILD_BUILD_DIR", str(root / "target"))
    monkeypatch.setenv("CARGO_TARGET_DIR", str(tmp_path / "target"))


@pytest.fixture
def no_compiler(tmp_path):
    """Variables under which kernels can come only from a bundle for the emulator."""
    device, cache = "emulator:gfx942", tmp_path / "empty"
    return {"MACROTILE_DEVICE": device, "MACROTILE_CXX": "/nonexistent", "MACROTILE_CACHE": cache}


def test_a_cmake_project(run, root, prefix, no_compiler, tmp_path):
    source = shutil.copytree(root / "examples/cmake", tmp_path / "the source")
    shutil.copy(root / "examples/embedded/calls.csv", source)
    lists, arch = source / "CMakeLists.txt", "-DARCH=emulator:gfx942"
    run("cmake", "-S", source, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", arch)
    bundle = tmp_path / "macrotile-bundles/kernels"
    for inputs in ("SOLUTIONS tiles.yaml", "PROBLEMS calls.csv"):
        lists.write_text(lists.read_text().replace("SOLUTIONS tiles.yaml", inputs))
        run("cmake", "--build", tmp_path)
        assert run(tmp_path / "square_bundled", **no_compiler).stdout == "7 10 15 22\n"
        assert not list(bundle.glob("*.hip"))
        assert bool(list(bundle.glob("*_64x64x16_*_exact.*"))) == inputs.endswith("yaml")
    assert run(tmp_path / "square").stdout == "7 10 15 22\n"


def test_cargo_install_from_git(run, root, tmp_path):
    # A new repository of the working tree, so that uncommitted changes are tested too.
    git = ("git", f"--git-dir={tmp_path}/repository", f"--work-tree={root}")
    run("git", "init", "--bare", tmp_path / "repository")
    run(*git, "add", "--all", cwd=root)
    run(*git, "-c", "user.name=test", "-c", "user.email=", "commit", "--no-gpg-sign", "-m", "test")
    options = ["--locked", "--debug", "--root", tmp_path]
    for crate in ("runtime", "sweep"):
        options += ["--config", f"profile.dev.package.macrotile-{crate}.opt-level=0"]
    # Cargo takes any git checkout for unchanged, so the tree's hash goes into the settings of the
    # crate that all the others depend on.
    units = 1 + int(run(*git, "write-tree").stdout[:6], 16)
    options += ["--config", f"profile.dev.package.macrotile-runtime.codegen-units={units}"]
    run("cargo", "install", "--git", f"file://{tmp_path}/repository", *options, cwd=tmp_path)
    run(tmp_path / "bin/macrotile", "run", "-m", "5", "-n", "3", "-k", "7", cwd=tmp_path)


def test_a_crate_on_the_packaged_crates(run, root, no_compiler, tmp_path):
    bindings = (root / "bindings").glob("*/Cargo.toml")
    unpublished = [f"--exclude=macrotile-{manifest.parent.name}" for manifest in bindings]
    options = ("--no-verify", "--allow-dirty")
    run("cargo", "package", "--workspace", *unpublished, *options, cwd=root)
    patches = "[patch.crates-io]\n"
    for crate in (tmp_path / "target/package").glob("*.crate"):
        with tarfile.open(crate) as archive:
            # A crate's files carry one fixed date, which would hide changes from cargo.
            archive.extractall(tmp_path, filter=lambda member, _: member.replace(mtime=None))
        patches += f'{crate.stem.rpartition("-")[0]} = {{ path = "../{crate.stem}" }}\n'

    user = shutil.copytree(
        root / "examples/embedded",
        tmp_path / "user",
        ignore=shutil.ignore_patterns("target"),
    )
    manifest = (user / "Cargo.toml").read_text().replace('path = "../.."', 'version = "0.1"')
    (user / "Cargo.toml").write_text(f"{manifest}\n{patches}\n[profile.dev]\ndebug = false\n")
    shutil.copy(root / "Cargo.lock", user)
    (user / "examples").mkdir()
    shutil.copy(root / "examples/linear.rs", user / "examples")
    cargo_run = ("cargo", "run", "--example")

    script = (user / "build.rs").read_text().replace("gfx942", "emulator:gfx942")
    shutil.copy(root / "examples/solutions.yaml", user)
    for inputs in ('.problems("calls.csv")', '.solutions("solutions.yaml")'):
        (user / "build.rs").write_text(script.replace('.problems("calls.csv")', inputs))
        run("cargo", "build", "--example", "embedded", cwd=user)
        program = tmp_path / "target/debug/examples/embedded"
        embedded = run(program, **no_compiler)
        assert embedded.stdout == "[7.0, 10.0, 15.0, 22.0]\n"
        assert b"MT_DEVICE" not in program.read_bytes(), "it embeds kernels' source"
    compiled = run(*cargo_run, "linear", "--features", "macrotile/jit", cwd=user)
    assert compiled.stdout == "[0.0, 4.5, 0.0, 13.5]\n"


def test_the_wheel_in_a_new_environment(run, root, tmp_path):
    debug = ("--config-settings", "maturin.build-args=--profile dev")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", *debug, "-w", tmp_path, root)
    (wheel,) = tmp_path.glob("macrotile-*-abi3-*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        python,
        "install",
        "--no-compile",
        wheel,
        PYTHONPATH=None,
    )
    script = "import macrotile, numpy; print(macrotile.matmul(numpy.ones((1, 3)), numpy.ones(3)))"
    assert run(python, "-c", script, cwd=tmp_path, PYTHONPATH=None).stdout == "[3.]\n"
    assert list(tmp_path.glob("venv/lib/*/site-packages/macrotile/py.typed"))
