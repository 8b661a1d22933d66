//! hipBLAS's table. What it is passed comes back through rocBLAS's names, where it may yet be served.

use std::ffi::c_int;

use macrotile::DType;

use crate::{
    arguments::Arguments,
    export::{export_ex, export_typed},
    rocblas::{self, ROCBLAS},
    vendor::{Math, Vendor, runtime_data_type, scalar_type},
};

static HIPBLAS: Vendor = Vendor {
    name: "hipBLAS",
    stem: "libhipblas",
    get_stream: c"hipblasGetStream",
    get_pointer_mode: c"hipblasGetPointerMode",
    get_math_mode: c"hipblasGetMathMode",
    // `hipblasGemmEx` took rocBLAS's numbers until ROCm 7, and HIP's since. They do not overlap.
    data_type: |number| rocblas::data_type(number).or_else(|| runtime_data_type(number)),
    compute_type,
    allows_any_kernel,
    not_supported: 7,
    execution_failed: 5,
    ..ROCBLAS
};

/// `hipblasComputeType_t`, or the data type that was in its place.
fn compute_type(number: c_int, input: DType) -> Option<(DType, Math)> {
    let precision = match number {
        0 => DType::F16,
        2 => DType::F32,
        7 => DType::F64,
        9 => DType::I32,
        _ => return (ROCBLAS.compute_type)(number, input),
    };
    Some((scalar_type(precision, input), Math::Full))
}

fn allows_any_kernel(call: &Arguments) -> bool {
    const DEFAULT: c_int = 160;
    let is_old = |number: Option<c_int>| number.and_then(rocblas::data_type).is_some();
    let types = [call.a_type, call.b_type, call.c_type];
    matches!(call.algorithm, None | Some(DEFAULT))
        && rocblas::are_portable(call.flags)
        && types.into_iter().all(|number| is_old(number) == is_old(call.compute_type))
}

export_typed! { HIPBLAS, F16, "hipblasHgemm", "hipblasHgemmBatched", "hipblasHgemmStridedBatched" }
export_typed! { HIPBLAS, F32, "hipblasSgemm", "hipblasSgemmBatched", "hipblasSgemmStridedBatched" }
export_typed! { HIPBLAS, F64, "hipblasDgemm", "hipblasDgemmBatched", "hipblasDgemmStridedBatched" }
export_typed! { HIPBLAS, C32, "hipblasCgemm", "hipblasCgemmBatched", "hipblasCgemmStridedBatched" }
export_typed! { HIPBLAS, C64, "hipblasZgemm", "hipblasZgemmBatched", "hipblasZgemmStridedBatched" }
export_ex! { HIPBLAS, "hipblasGemmEx", "hipblasGemmBatchedEx", "hipblasGemmStridedBatchedEx" }
export_ex! {
    HIPBLAS, "hipblasGemmExWithFlags", "hipblasGemmBatchedExWithFlags",
    "hipblasGemmStridedBatchedExWithFlags", flags
}

// ROCm 6's names for the calls that take HIP's own types.
export_typed! {
    HIPBLAS, C32, "hipblasCgemm_v2", "hipblasCgemmBatched_v2", "hipblasCgemmStridedBatched_v2"
}
export_typed! {
    HIPBLAS, C64, "hipblasZgemm_v2", "hipblasZgemmBatched_v2", "hipblasZgemmStridedBatched_v2"
}
export_ex! {
    HIPBLAS, "hipblasGemmEx_v2", "hipblasGemmBatchedEx_v2", "hipblasGemmStridedBatchedEx_v2"
}
export_ex! {
    HIPBLAS, "hipblasGemmExWithFlags_v2", "hipblasGemmBatchedExWithFlags_v2",
    "hipblasGemmStridedBatchedExWithFlags_v2", flags
}
