//! cuBLAS's table.

use std::{env, ffi::c_int, sync::LazyLock};

use macrotile::DType;

use crate::{
    export::{export, export_ex, export_typed},
    platform::Platform,
    vendor::{Math, Vendor, runtime_data_type, scalar_type},
};

static CUBLAS: Vendor = Vendor {
    name: "cuBLAS",
    stem: "libcublas",
    platform: Platform::Cuda,
    get_stream: c"cublasGetStream_v2",
    get_pointer_mode: c"cublasGetPointerMode_v2",
    get_math_mode: c"cublasGetMathMode",
    operations: [0, 1, 2],
    data_type: runtime_data_type,
    compute_type,
    math_mode,
    // The numbered algorithms have no effect from sm_80 on. 999 asks for autotuning.
    allows_any_kernel: |call| matches!(call.algorithm, None | Some(-1..=23 | 99..=115 | 999)),
    not_supported: 15,
    execution_failed: 13,
};

/// `cublasComputeType_t`, but for the pedantic ones.
fn compute_type(number: c_int, input: DType) -> Option<(DType, Math)> {
    let (precision, math) = match number {
        64 => (DType::F16, Math::Full),
        68 | 78 => (DType::F32, Math::Full),
        // These allow f16, bf16 and tf32, none of which is more accurate than tf32.
        74 | 75 | 77 => (DType::F32, tf32_unless_overridden()),
        70 | 79 => (DType::F64, Math::Full),
        72 => (DType::I32, Math::Full),
        _ => return None,
    };
    Some((scalar_type(precision, input), math))
}

/// `cublasMath_t`. Its higher bits allow emulation or forbid narrow partial sums.
fn math_mode(number: c_int) -> Math {
    const DEFAULT: c_int = 0;
    const PEDANTIC: c_int = 2;
    match number & 3 {
        DEFAULT => Math::Full,
        PEDANTIC => Math::VendorsOwn,
        _ => tf32_unless_overridden(),
    }
}

fn tf32_unless_overridden() -> Math {
    static IS_FORBIDDEN: LazyLock<bool> =
        LazyLock::new(|| env::var_os("NVIDIA_TF32_OVERRIDE").is_some_and(|value| value == "0"));
    if *IS_FORBIDDEN { Math::Full } else { Math::Tf32 }
}

export_typed! { CUBLAS, F16, "cublasHgemm", "cublasHgemmBatched", "cublasHgemmStridedBatched" }
export_typed! { CUBLAS, F32, "cublasSgemm_v2", "cublasSgemmBatched", "cublasSgemmStridedBatched" }
export_typed! { CUBLAS, F64, "cublasDgemm_v2", "cublasDgemmBatched", "cublasDgemmStridedBatched" }
export_typed! { CUBLAS, C32, "cublasCgemm_v2", "cublasCgemmBatched", "cublasCgemmStridedBatched" }
export_typed! { CUBLAS, C64, "cublasZgemm_v2", "cublasZgemmBatched", "cublasZgemmStridedBatched" }
export_ex!(CUBLAS, "cublasGemmEx", "cublasGemmBatchedEx", "cublasGemmStridedBatchedEx");
export!(CUBLAS, Single, Some(DType::F32), "cublasSgemmEx", [
    handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc
]);
export!(CUBLAS, Single, Some(DType::C32), "cublasCgemmEx", [
    handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc
]);
