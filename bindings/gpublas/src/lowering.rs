//! From a vendor's arguments to a `RawGemm`. Whatever the vendor might refuse gives nothing.

use std::ffi::c_int;

use macrotile::{Batching, DType, Op, Order, RawGemm, RawMatrix};

use crate::{
    arguments::Arguments,
    platform::Platform,
    vendor::{Math, Vendor},
};

/// A call's types.
#[derive(Clone, Copy)]
pub struct Types {
    pub input: DType,
    pub output: DType,
    /// That of alpha and beta.
    pub scalar: DType,
}

impl Types {
    /// The types of a call on a handle with this math mode, if it can be served.
    pub fn of(vendor: &Vendor, call: &Arguments, mode: Math) -> Option<Self> {
        use DType::*;
        let named = |number: Option<c_int>| number.map_or(call.letter, vendor.data_type);
        let (input, output) = (named(call.a_type)?, named(call.c_type)?);
        let (scalar, math) = match call.compute_type {
            Some(number) => (vendor.compute_type)(number, input)?,
            None => (call.letter?, Math::Full),
        };
        let is_offered = match (input, output, scalar) {
            (F16, F16, F16 | F32) | (Bf16, Bf16, F32) | (F16 | Bf16, F32, F32) => true,
            (I8, I32, I32) => true,
            (I8, F32, F32) => vendor.platform == Platform::Cuda,
            (F32 | F64 | C32 | C64, ..) => output == input && scalar == input,
            _ => false,
        };
        let input = match (input, math.max(mode)) {
            (_, Math::VendorsOwn) => return None,
            (F32, Math::Tf32) => Tf32,
            // There are no complex tf32 kernels, and full precision would be slower than cuBLAS.
            (C32, Math::Tf32) if vendor.platform.vendor_is_safe() => return None,
            _ => input,
        };
        let are_alike =
            call.b_type == call.a_type && (call.d.is_none() || call.d_type == call.c_type);
        (is_offered && are_alike).then_some(Self { input, output, scalar })
    }
}

/// The product, but for its scalars.
pub fn product(vendor: &Vendor, call: &Arguments, types: Types) -> Option<RawGemm> {
    let size = |size: i64| u64::try_from(size).ok();
    let (m, n, k, batch) = (size(call.m)?, size(call.n)?, size(call.k)?, size(call.batch)?);
    let op = |number| {
        let index = vendor.operations.iter().position(|&known| known == number)?;
        Some([Op::N, Op::T, Op::C][index])
    };
    let matrix = |address, dtype, op, sides: [u64; 2], ld, stride| {
        // ROCm allows a leading dimension of 0 for a matrix that is stored with no rows.
        let least_ld =
            sides[usize::from(op != Op::N)].max((vendor.platform == Platform::Cuda).into());
        let ld = size(ld).filter(|&ld| ld >= least_ld)?.max(1);
        let batch_stride = if batch > 1 { size(stride)? } else { 0 };
        let matrix = RawMatrix::blas(address, dtype, Order::ColumnMajor, op, sides, ld);
        Some(RawMatrix { batch_stride, ..matrix })
    };
    let a = matrix(call.a, types.input, op(call.op_a)?, [m, k], call.lda, call.stride_a)?;
    let b = matrix(call.b, types.input, op(call.op_b)?, [k, n], call.ldb, call.stride_b)?;
    let c = matrix(call.c, types.output, Op::N, [m, n], call.ldc, call.stride_c)?;
    let d = match call.d {
        None => c,
        Some(d) if d == call.c && call.ldd != call.ldc => return None,
        Some(d) => matrix(d, types.output, Op::N, [m, n], call.ldd, call.stride_d)?,
    };
    let batching = match call.batching {
        Batching::Strided if batch == 1 => Batching::Single,
        batching => batching,
    };
    Some(RawGemm { c, batch, batching, ..RawGemm::new(a, b, d) })
}
