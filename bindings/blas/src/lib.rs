//! `libmacrotile_blas.so`: `?gemm_` and `cblas_?gemm`, for linking or `LD_PRELOAD`.

mod call;
mod cpu;
mod device;
mod report;

use std::ffi::{CStr, c_char, c_int};

use call::Call;
use macrotile::{BlasElement, Op};
use num_complex::{Complex32, Complex64, ComplexFloat};

/// One of BLAS's four types.
trait Number: BlasElement + ComplexFloat {
    /// The position in s, d, c, z.
    const INDEX: usize;
    const FORTRAN_SYMBOL: &CStr;
    const CBLAS_SYMBOL: &CStr;
}

/// CBLAS passes real scalars by value and complex ones by address.
trait CblasScalar<T> {
    unsafe fn get(self) -> T;
}

impl<T: Number> CblasScalar<T> for T {
    unsafe fn get(self) -> T {
        self
    }
}

impl<T: Number> CblasScalar<T> for *const T {
    unsafe fn get(self) -> T {
        // SAFETY: BLAS's caller passes a valid scalar.
        unsafe { *self }
    }
}

const ROW_MAJOR: c_int = 101;
const COLUMN_MAJOR: c_int = 102;

fn fortran_op(letter: c_char) -> Option<Op> {
    match (letter as u8).to_ascii_uppercase() {
        b'N' => Some(Op::N),
        b'T' => Some(Op::T),
        b'C' => Some(Op::C),
        _ => None,
    }
}

fn cblas_op(code: c_int) -> Option<Op> {
    match code {
        111 => Some(Op::N),
        112 => Some(Op::T),
        113 => Some(Op::C),
        _ => None,
    }
}

const fn symbol(name: &'static str) -> &'static CStr {
    match CStr::from_bytes_with_nul(name.as_bytes()) {
        Ok(symbol) => symbol,
        Err(_) => panic!("a symbol ends in its only NUL"),
    }
}

macro_rules! routines {
    ($index:literal, $type:ty, $scalar:ty, $fortran:ident, $cblas:ident) => {
        impl Number for $type {
            const INDEX: usize = $index;
            const FORTRAN_SYMBOL: &CStr = symbol(concat!(stringify!($fortran), "\0"));
            const CBLAS_SYMBOL: &CStr = symbol(concat!(stringify!($cblas), "\0"));
        }

        /// Fortran's GEMM.
        ///
        /// # Safety
        /// As in BLAS.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $fortran(
            trans_a: &c_char,
            trans_b: &c_char,
            &m: &c_int,
            &n: &c_int,
            &k: &c_int,
            alpha: *const $type,
            a: *const $type,
            &lda: &c_int,
            b: *const $type,
            &ldb: &c_int,
            beta: *const $type,
            c: *mut $type,
            &ldc: &c_int,
        ) {
            let Some(op_a) = fortran_op(*trans_a) else { return report::fortran::<$type>(1) };
            let Some(op_b) = fortran_op(*trans_b) else { return report::fortran::<$type>(2) };
            // SAFETY: BLAS's caller vouches for the scalars and matrices.
            unsafe {
                let call = Call {
                    op_a,
                    op_b,
                    m,
                    n,
                    k,
                    alpha: *alpha,
                    a,
                    lda,
                    b,
                    ldb,
                    beta: *beta,
                    c,
                    ldc,
                };
                call.bad_argument().map_or_else(|| call.run(), report::fortran::<$type>)
            }
        }

        /// CBLAS's GEMM.
        ///
        /// # Safety
        /// As in CBLAS.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $cblas(
            order: c_int,
            trans_a: c_int,
            trans_b: c_int,
            m: c_int,
            n: c_int,
            k: c_int,
            alpha: $scalar,
            a: *const $type,
            lda: c_int,
            b: *const $type,
            ldb: c_int,
            beta: $scalar,
            c: *mut $type,
            ldc: c_int,
        ) {
            let refuse = |position| report::cblas::<$type>(position, order == ROW_MAJOR);
            if order != ROW_MAJOR && order != COLUMN_MAJOR {
                return refuse(1);
            }
            let Some(op_a) = cblas_op(trans_a) else { return refuse(2) };
            let Some(op_b) = cblas_op(trans_b) else { return refuse(3) };
            // SAFETY: CBLAS's caller vouches for the scalars and matrices.
            unsafe {
                let (alpha, beta): ($type, $type) = (alpha.get(), beta.get());
                let call = Call { op_a, op_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc };
                let call = if order == ROW_MAJOR { call.transposed() } else { call };
                call.bad_argument().map_or_else(|| call.run(), |position| refuse(position + 1))
            }
        }
    };
}

routines!(0, f32, f32, sgemm_, cblas_sgemm);
routines!(1, f64, f64, dgemm_, cblas_dgemm);
routines!(2, Complex32, *const Complex32, cgemm_, cblas_cgemm);
routines!(3, Complex64, *const Complex64, zgemm_, cblas_zgemm);
