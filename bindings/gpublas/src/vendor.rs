//! What tells one vendor's interface from another's.

use std::ffi::{CStr, c_int};

use macrotile::DType;

use crate::{arguments::Arguments, platform::Platform};

/// A vendor's status code. Zero is success in all of them.
pub type Status = c_int;

/// The arithmetic that a handle's math mode or a call's compute type allows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Math {
    /// The types' own accuracy.
    Full,
    /// f32 inputs may be rounded to tf32.
    Tf32,
    /// Something that only the vendor can give, such as cuBLAS's pedantic arithmetic.
    VendorsOwn,
}

/// One library's names and numbers.
pub struct Vendor {
    pub name: &'static str,
    /// How its file's name starts.
    pub stem: &'static str,
    pub platform: Platform,
    pub get_stream: &'static CStr,
    pub get_pointer_mode: &'static CStr,
    pub get_math_mode: &'static CStr,
    /// The numbers of N, T and C.
    pub operations: [c_int; 3],
    pub data_type: fn(c_int) -> Option<DType>,
    /// The type of alpha and beta, and the arithmetic, for a compute type and an input type.
    pub compute_type: fn(c_int, DType) -> Option<(DType, Math)>,
    pub math_mode: fn(c_int) -> Math,
    /// Whether a call's algorithm and flags leave the choice of kernel to the library.
    pub allows_any_kernel: fn(&Arguments) -> bool,
    /// For a call that cannot be passed on, since no such function is loaded.
    pub not_supported: Status,
    /// For a call that failed after it may have written its result.
    pub execution_failed: Status,
}

/// `cudaDataType`, whose numbers `hipDataType` shares.
pub fn runtime_data_type(number: c_int) -> Option<DType> {
    Some(match number {
        0 => DType::F32,
        1 => DType::F64,
        2 => DType::F16,
        3 => DType::I8,
        4 => DType::C32,
        5 => DType::C64,
        10 => DType::I32,
        14 => DType::Bf16,
        _ => return None,
    })
}

/// The scalars of a compute type that names only a precision: they are complex if the input is.
pub fn scalar_type(precision: DType, input: DType) -> DType {
    if input.real() == precision { input } else { precision }
}

/// ROCm's flags that ask for f16 subnormals to be kept, on the cards whose matrix units flush them.
pub const FP16_ALTERNATIVES: c_int = 0x4 | 0x10;
