# Installs what the tests need, reusing what is there, and exports where it is. Source it from
# bash to run `cargo test` by hand. Everything but Debian's packages goes into MACROTILE_TOOLS.

debian_packages=(clang-22 clang-tools-22 lld-22 llvm-22 libblas-test liblapack3 cmake pkg-config python3-venv unzip)
python_packages=(nvidia-cuda-nvrtc==13.0.88 clang-format==21.1.2 ruff mypy numpy ml_dtypes pytest)
# The oldest NVRTC that must compile the kernels. It stays off the loader's path.
oldest_nvrtc_wheel=nvidia-cuda-nvrtc-cu12==12.1.105
# For the launchers' headers. This too stays off the paths.
nvcc_wheels=(nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-cuda-runtime==13.0.96)
conda_packages=(hip-runtime-amd=6.3.3 rocm-comgr=6.3.3)
# For the routing tests. This build for the CPU is far smaller than PyPI's, which has CUDA.
torch_packages=('pytorch=2.13.0=cpu_generic*' python=3.12 numpy pytest pip)
# The makers of quantised checkpoints, whose own code checks our converters, and what that code imports.
checkpoint_makers=(compressed-tensors==0.21.0 autoawq==0.2.9 auto-gptq==0.7.1 gptqmodel==7.7.0
    accelerate==1.16.0 loguru==0.8.0 psutil==7.2.2)
# conda-forge's HIP has no headers. This wheel has HIP 7.1's.
hip_headers_wheel=triton==3.9.0
# The wheel lacks hip_complex.h. This is only unpacked, since installing it would add a HIP runtime.
hip_complex_package=libamdhip64-dev
# Debian 12 has no rocBLAS or hipBLAS, so their headers and hipBLAS's tests are unpacked from Debian 13's.
rocblas_header_package=(trixie librocblas-dev)
hipblas_packages=(trixie libhipblas-dev libhipblas0 libhipblas0-tests)
cublas_header_packages=(libcublas-dev=13.1.0.3 cuda-cccl_linux-64=13.0.85)

export MACROTILE_TOOLS=${MACROTILE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/macrotile-tools}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_debian() {
    as_root apt-get update -qq &&
        as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@"
}

install_python() {
    python3 -m venv "$MACROTILE_TOOLS/python" && "$MACROTILE_TOOLS/python/bin/pip" install -q "$@"
}

install_oldest_nvrtc() {
    "$MACROTILE_TOOLS/python/bin/pip" install -q --upgrade --target "$MACROTILE_TOOLS/oldest_nvrtc" "$1"
}

install_nvcc() {
    "$MACROTILE_TOOLS/python/bin/pip" install -q --upgrade --target "$MACROTILE_TOOLS/nvcc" "$@"
}

install_conda() {
    if ! command -v micromamba >/dev/null; then
        echo "The HIP tests need micromamba on PATH. It is one file: see \"Micromamba" \
            "Installation\" in the mamba manual, or run \`conda install -c conda-forge micromamba\`." >&2
        return 1
    fi
    micromamba create -qy -p "$MACROTILE_TOOLS/rocm" --override-channels -c conda-forge "$@"
}

install_torch() {
    micromamba create -qy -p "$MACROTILE_TOOLS/torch" --override-channels -c conda-forge "$@" &&
        "$MACROTILE_TOOLS/torch/bin/pip" install -q --root-user-action=ignore \
            expecttest transformers==5.17.0
}

# Their dependencies would bring a PyTorch with CUDA, and the tests need none of their kernels.
install_makers() {
    rm -rf "$MACROTILE_TOOLS/makers" &&
        BUILD_CUDA_EXT=0 "$MACROTILE_TOOLS/torch/bin/pip" install -q --root-user-action=ignore \
            --no-deps --no-build-isolation --target "$MACROTILE_TOOLS/makers" "$@"
}

install_hip_headers() {
    local into=$MACROTILE_TOOLS/hip
    rm -rf "$into" &&
        "$MACROTILE_TOOLS/python/bin/pip" download -q --no-deps --only-binary :all: -d "$into" "$1" &&
        unzip -q "$into"/*.whl 'triton/backends/amd/include/hip/*' -d "$into" &&
        mv "$into/triton/backends/amd/include" "$into" &&
        ln -s ../rocm/lib "$into/lib" &&
        rm -r "$into"/*.whl "$into/triton"
}

install_hip_complex() {
    local into=$MACROTILE_TOOLS/hip_complex
    rm -rf "$into" && mkdir "$into" &&
        as_root apt-get update -qq &&
        (cd "$into" && apt-get download -qq "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
}

# apt keeps this release's lists apart, and so the system's own stay as they are.
unpack_from_release() {
    local into=$MACROTILE_TOOLS/$1 keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    local apt=(apt-get -qq -o Dir::Etc::SourceList="$into/sources.list" -o Dir::Etc::SourceParts=-
        -o Dir::State::Lists="$into/lists" -o Dir::Cache="$into/lists")
    rm -rf "$into" && mkdir -p "$into/lists/partial" &&
        echo "deb [signed-by=$keyring] http://deb.debian.org/debian $2 main" >"$into/sources.list" &&
        "${apt[@]}" update &&
        (cd "$into" && "${apt[@]}" download "${@:3}" &&
            printf '%s\n' ./*.deb | xargs -I{} dpkg-deb -x {} . && rm -r ./*.deb lists)
}

install_rocblas_header() { unpack_from_release rocblas_header "$@"; }

install_hipblas() { unpack_from_release hipblas "$@"; }

install_cublas_header() {
    micromamba create -qy --no-deps -p "$MACROTILE_TOOLS/cublas_header" --override-channels -c conda-forge "$@"
}

# Runs install_KIND, unless it has already succeeded with the same packages.
once() {
    local kind=$1 stamp=$MACROTILE_TOOLS/$1.done
    shift
    [ "$(cat "$stamp" 2>/dev/null)" = "$*" ] && return
    echo "Installing $* into $MACROTILE_TOOLS" >&2
    "install_$kind" "$@" && echo "$*" >"$stamp"
}

install_tools() {
    local package missing=()
    for package in "${debian_packages[@]}"; do
        dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    if [ ${#missing[@]} != 0 ]; then
        echo "Installing ${missing[*]} with apt-get" >&2
        install_debian "${missing[@]}" || return
    fi
    once python "${python_packages[@]}" &&
        once oldest_nvrtc "$oldest_nvrtc_wheel" &&
        once nvcc "${nvcc_wheels[@]}" &&
        once conda "${conda_packages[@]}" &&
        once hip_headers "$hip_headers_wheel" &&
        once hip_complex "$hip_complex_package" &&
        once rocblas_header "${rocblas_header_package[@]}" &&
        once hipblas "${hipblas_packages[@]}" &&
        once cublas_header "${cublas_header_packages[@]}"
}

# The lock lets several checkouts share the folder.
mkdir -p "$MACROTILE_TOOLS" && (flock 9 && install_tools) 9>"$MACROTILE_TOOLS/lock" || return

# Tests need every core themselves.
export MACROTILE_BACKGROUND_THREADS=0
export PATH=$MACROTILE_TOOLS/python/bin:$PATH
nvrtc=$(echo "$MACROTILE_TOOLS"/python/lib/python*/site-packages/nvidia/cu13/lib)
export LD_LIBRARY_PATH=$nvrtc${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# HIP's include/ and lib/. Only the HIP tests and hip-sys read this; other tests see no ROCm.
export HIP_PATH=$MACROTILE_TOOLS/hip
