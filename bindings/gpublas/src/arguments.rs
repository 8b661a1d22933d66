//! One call's arguments, as the caller gave them.

use std::ffi::c_int;

use macrotile::{Batching, DType};

/// Every parameter that some entry point has. Enums keep the vendor's numbers.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub batching: Batching,
    /// The type that a letter in the name gives to the scalars, and to matrices that name none.
    pub letter: Option<DType>,
    pub handle: u64,
    pub op_a: c_int,
    pub op_b: c_int,
    pub m: i64,
    pub n: i64,
    pub k: i64,
    pub batch: i64,
    pub alpha: u64,
    pub beta: u64,
    pub a: u64,
    pub b: u64,
    pub c: u64,
    /// Without it, the result replaces C.
    pub d: Option<u64>,
    pub a_type: Option<c_int>,
    pub b_type: Option<c_int>,
    pub c_type: Option<c_int>,
    pub d_type: Option<c_int>,
    pub lda: i64,
    pub ldb: i64,
    pub ldc: i64,
    pub ldd: i64,
    pub stride_a: i64,
    pub stride_b: i64,
    pub stride_c: i64,
    pub stride_d: i64,
    pub compute_type: Option<c_int>,
    pub algorithm: Option<c_int>,
    pub solution: c_int,
    pub flags: c_int,
}

impl Arguments {
    /// What an entry point's name says, and the values of the parameters that it lacks.
    pub const fn implied(batching: Batching, letter: Option<DType>) -> Self {
        Self {
            batching,
            letter,
            handle: 0,
            op_a: 0,
            op_b: 0,
            m: 0,
            n: 0,
            k: 0,
            batch: 1,
            alpha: 0,
            beta: 0,
            a: 0,
            b: 0,
            c: 0,
            d: None,
            a_type: None,
            b_type: None,
            c_type: None,
            d_type: None,
            lda: 0,
            ldb: 0,
            ldc: 0,
            ldd: 0,
            stride_a: 0,
            stride_b: 0,
            stride_c: 0,
            stride_d: 0,
            compute_type: None,
            algorithm: None,
            solution: 0,
            flags: 0,
        }
    }
}
