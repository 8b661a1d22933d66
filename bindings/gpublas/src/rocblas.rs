//! rocBLAS's table.

use std::ffi::c_int;

use macrotile::DType;

use crate::{
    arguments::Arguments,
    dispatch,
    export::{export, export_typed},
    platform::Platform,
    vendor::{FP16_ALTERNATIVES, Math, Vendor},
};

pub const ROCBLAS: Vendor = Vendor {
    name: "rocBLAS",
    stem: "librocblas",
    platform: Platform::Hip,
    get_stream: c"rocblas_get_stream",
    get_pointer_mode: c"rocblas_get_pointer_mode",
    get_math_mode: c"rocblas_get_math_mode",
    operations: [111, 112, 113],
    data_type,
    compute_type: |number, _input| Some((data_type(number)?, Math::Full)),
    math_mode: |number| match number {
        0 => Math::Full,
        1 => Math::Tf32,
        _ => Math::VendorsOwn,
    },
    allows_any_kernel,
    not_supported: 2,
    execution_failed: 6,
};

/// `rocblas_datatype`, whose numbers `hipblasDatatype_t` shares.
pub fn data_type(number: c_int) -> Option<DType> {
    Some(match number {
        150 => DType::F16,
        151 => DType::F32,
        152 => DType::F64,
        154 => DType::C32,
        155 => DType::C64,
        160 => DType::I8,
        162 => DType::I32,
        168 => DType::Bf16,
        _ => return None,
    })
}

/// Whether `rocblas_gemm_flags`, or hipBLAS's like, say nothing that only Tensile understands.
pub fn are_portable(flags: c_int) -> bool {
    const USE_CU_EFFICIENCY: c_int = 0x2;
    flags & !(USE_CU_EFFICIENCY | FP16_ALTERNATIVES) == 0
}

fn allows_any_kernel(call: &Arguments) -> bool {
    const STANDARD: c_int = 0;
    const BY_INDEX: c_int = 1;
    matches!((call.algorithm, call.solution), (None | Some(STANDARD), _) | (Some(BY_INDEX), 0))
        && are_portable(call.flags)
}

/// rocBLAS's own loads its Tensile library early, and aborts if that lacks a card's kernels.
/// Without it, a call that is passed on loads the library itself.
#[unsafe(no_mangle)]
extern "C" fn rocblas_initialize() {
    dispatch::initialize(&ROCBLAS, c"rocblas_initialize");
}

export_typed! { ROCBLAS, F16, "rocblas_hgemm", "rocblas_hgemm_batched", "rocblas_hgemm_strided_batched" }
export_typed! { ROCBLAS, F32, "rocblas_sgemm", "rocblas_sgemm_batched", "rocblas_sgemm_strided_batched" }
export_typed! { ROCBLAS, F64, "rocblas_dgemm", "rocblas_dgemm_batched", "rocblas_dgemm_strided_batched" }
export_typed! { ROCBLAS, C32, "rocblas_cgemm", "rocblas_cgemm_batched", "rocblas_cgemm_strided_batched" }
export_typed! { ROCBLAS, C64, "rocblas_zgemm", "rocblas_zgemm_batched", "rocblas_zgemm_strided_batched" }
export!(ROCBLAS, Single, None, "rocblas_gemm_ex", [
    handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc d d_type ldd
    compute_type algorithm solution flags
]);
export!(ROCBLAS, Pointers, None, "rocblas_gemm_batched_ex", [
    handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc d d_type ldd
    batch compute_type algorithm solution flags
]);
export!(ROCBLAS, Strided, None, "rocblas_gemm_strided_batched_ex", [
    handle op_a op_b m n k alpha a a_type lda stride_a b b_type ldb stride_b
    beta c c_type ldc stride_c d d_type ldd stride_d batch compute_type algorithm solution flags
]);
