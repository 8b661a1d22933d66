//! `libmacrotile_blas.so`: `?gemm_` and `cblas_?gemm`, for linking or `LD_PRELOAD`.

mod call;
mod cblas;
mod device;
mod dispatch;
mod fortran;
mod loops;
mod report;
mod routine;
mod stand_in;
mod width;

use std::ffi::{c_char, c_int, c_void};

use macrotile_interpose::symbol;
use num_complex::{Complex32, Complex64};

use crate::{cblas::Cblas, fortran::Fortran, routine::Routine, stand_in::AnyBlas, width::Width};

/// As `macrotile_set_warning_handler`, for this library's warnings.
///
/// # Safety
/// The handler must be callable with `user_data` from any thread, until it is replaced.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn macrotile_blas_set_warning_handler(
    handler: Option<unsafe extern "C" fn(*const c_char, *mut c_void)>,
    user_data: *mut c_void,
) {
    // SAFETY: passed on to the caller.
    unsafe { macrotile::warnings::set_c_handler(handler, user_data) }
}

macro_rules! fortran_routine {
    ($prefix:literal, $letter:literal, $suffix:literal, $width:ident) => {
        Routine::new(
            symbol!($prefix, $letter, "gemm_", $suffix),
            Width::$width,
            (symbol!($prefix, "isamax_", $suffix), Width::of_fortran),
        )
    };
}

/// Exports one type's two routines, under one naming scheme.
macro_rules! export_pair {
    ($letter:literal, $type:ty, $scalar:ty, $prefix:literal, $suffix:literal, $width:ident) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, $letter, "gemm_", $suffix))]
            unsafe extern "C-unwind" fn fortran_gemm(
                trans_a: *const u8,
                trans_b: *const u8,
                m: *const i64,
                n: *const i64,
                k: *const i64,
                alpha: *const $type,
                a: *const $type,
                lda: *const i64,
                b: *const $type,
                ldb: *const i64,
                beta: *const $type,
                c: *mut $type,
                ldc: *const i64,
            ) {
                static ROUTINE: Routine = fortran_routine!($prefix, $letter, $suffix, $width);
                let arguments =
                    Fortran { trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc };
                // SAFETY: BLAS's caller vouches for the arguments.
                unsafe { dispatch::serve(&ROUTINE, arguments, &STAND_IN) }
            }

            #[unsafe(export_name = concat!($prefix, "cblas_", $letter, "gemm", $suffix))]
            unsafe extern "C-unwind" fn cblas_gemm(
                order: c_int,
                trans_a: c_int,
                trans_b: c_int,
                m: i64,
                n: i64,
                k: i64,
                alpha: $scalar,
                a: *const $type,
                lda: i64,
                b: *const $type,
                ldb: i64,
                beta: $scalar,
                c: *mut $type,
                ldc: i64,
            ) {
                static ROUTINE: Routine = Routine::new(
                    symbol!($prefix, "cblas_", $letter, "gemm", $suffix),
                    Width::$width,
                    (symbol!($prefix, "cblas_isamax", $suffix), Width::of_cblas),
                );
                let arguments =
                    Cblas { order, trans_a, trans_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc };
                // SAFETY: CBLAS's caller vouches for the arguments.
                unsafe { dispatch::serve::<$type, _>(&ROUTINE, arguments, &STAND_IN) }
            }
        };
    };
}

/// Exports one type's routines, under every naming scheme.
macro_rules! export {
    ($letter:literal, $type:ty, $scalar:ty) => {
        const _: () = {
            static PLAIN_FORTRAN: Routine = fortran_routine!("", $letter, "", Bits32);
            static STAND_IN: AnyBlas = AnyBlas::new(&PLAIN_FORTRAN);
            export_pair!($letter, $type, $scalar, "", "", Bits32);
            // OpenBLAS with 64-bit integers, as in NumPy 1's wheels.
            export_pair!($letter, $type, $scalar, "", "64_", Bits64);
            // SciPy's wheels, and NumPy 2's.
            export_pair!($letter, $type, $scalar, "scipy_", "", Bits32);
            export_pair!($letter, $type, $scalar, "scipy_", "64_", Bits64);
        };
    };
}

export!("s", f32, f32);
export!("d", f64, f64);
export!("c", Complex32, *const Complex32);
export!("z", Complex64, *const Complex64);
