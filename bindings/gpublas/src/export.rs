//! Turns a table's row, a name and a list of `Arguments`' fields, into an entry point.

/// A parameter's C type. `$size` is that of sizes, which depends on the entry point.
#[rustfmt::skip]
macro_rules! parameter {
    ($size:ty, handle) => { u64 };
    ($size:ty, alpha) => { u64 };
    ($size:ty, beta) => { u64 };
    ($size:ty, a) => { u64 };
    ($size:ty, b) => { u64 };
    ($size:ty, c) => { u64 };
    ($size:ty, d) => { u64 };
    ($size:ty, m) => { $size };
    ($size:ty, n) => { $size };
    ($size:ty, k) => { $size };
    ($size:ty, batch) => { $size };
    ($size:ty, lda) => { $size };
    ($size:ty, ldb) => { $size };
    ($size:ty, ldc) => { $size };
    ($size:ty, ldd) => { $size };
    ($size:ty, stride_a) => { i64 };
    ($size:ty, stride_b) => { i64 };
    ($size:ty, stride_c) => { i64 };
    ($size:ty, stride_d) => { i64 };
    ($size:ty, $enumeration:ident) => { std::ffi::c_int };
}
pub(crate) use parameter;

macro_rules! entry_point {
    ($vendor:ident, $batching:ident, $letter:expr, $name:literal $suffix:literal, $size:ty, [$($field:ident)+]) => {
        const _: () = {
            use $crate::{arguments::Arguments, dispatch::serve, export::parameter, vendor::Status};

            #[unsafe(export_name = concat!($name, $suffix))]
            unsafe extern "C" fn entry_point($($field: parameter!($size, $field)),+) -> Status {
                type Original = unsafe extern "C" fn($(parameter!($size, $field)),+) -> Status;
                let implied = Arguments::implied(macrotile::Batching::$batching, $letter);
                let arguments = Arguments { $($field: $field.into(),)+ ..implied };
                // SAFETY: the address is that of the same name, and the caller vouches for the rest.
                unsafe {
                    let forward = |to| std::mem::transmute::<usize, Original>(to)($($field),+);
                    serve(&$vendor, macrotile_interpose::symbol!($name, $suffix), &arguments, forward)
                }
            }
        };
    };
}
pub(crate) use entry_point;

/// Exports a name with 32-bit sizes, and its `_64` twin.
macro_rules! export {
    ($vendor:ident, $batching:ident, $letter:expr, $name:literal, $fields:tt) => {
        $crate::export::entry_point!($vendor, $batching, $letter, $name "", i32, $fields);
        $crate::export::entry_point!($vendor, $batching, $letter, $name "_64", i64, $fields);
    };
}
pub(crate) use export;

/// Exports the three calls of one type, whose parameters are the same in every library.
macro_rules! export_typed {
    ($vendor:ident, $dtype:ident, $plain:literal, $batched:literal, $strided:literal) => {
        $crate::export::export!($vendor, Single, Some(macrotile::DType::$dtype), $plain, [
            handle op_a op_b m n k alpha a lda b ldb beta c ldc
        ]);
        $crate::export::export!($vendor, Pointers, Some(macrotile::DType::$dtype), $batched, [
            handle op_a op_b m n k alpha a lda b ldb beta c ldc batch
        ]);
        $crate::export::export!($vendor, Strided, Some(macrotile::DType::$dtype), $strided, [
            handle op_a op_b m n k alpha a lda stride_a b ldb stride_b beta c ldc stride_c batch
        ]);
    };
}
pub(crate) use export_typed;

/// Exports the three `Ex` calls that cuBLAS and hipBLAS share, with any further parameter.
macro_rules! export_ex {
    ($vendor:ident, $plain:literal, $batched:literal, $strided:literal $(, $last:ident)?) => {
        $crate::export::export!($vendor, Single, None, $plain, [
            handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc
            compute_type algorithm $($last)?
        ]);
        $crate::export::export!($vendor, Pointers, None, $batched, [
            handle op_a op_b m n k alpha a a_type lda b b_type ldb beta c c_type ldc
            batch compute_type algorithm $($last)?
        ]);
        $crate::export::export!($vendor, Strided, None, $strided, [
            handle op_a op_b m n k alpha a a_type lda stride_a b b_type ldb stride_b
            beta c c_type ldc stride_c batch compute_type algorithm $($last)?
        ]);
    };
}
pub(crate) use export_ex;
