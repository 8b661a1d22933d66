//! `libmacrotile_gpublas.so`: the GEMM calls of rocBLAS, hipBLAS and cuBLAS, for `LD_PRELOAD`.
//!
//! Handles stay the vendor's. Each call asks its handle for the stream and the modes, and a call
//! that cannot be served is passed on untouched, so the vendor judges every bad argument.

mod arguments;
mod cublas;
mod device;
mod dispatch;
mod export;
mod hipblas;
mod library;
mod lowering;
mod platform;
mod rocblas;
mod vendor;
mod workspace;

use std::ffi::{c_char, c_void};

/// As `macrotile_set_warning_handler`, for this library's warnings.
///
/// # Safety
/// The handler must be callable with `user_data` from any thread, until it is replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_gpublas_set_warning_handler(
    handler: Option<unsafe extern "C" fn(*const c_char, *mut c_void)>,
    user_data: *mut c_void,
) {
    // SAFETY: passed on to the caller.
    unsafe { macrotile::warnings::set_c_handler(handler, user_data) }
}
