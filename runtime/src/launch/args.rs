//! The kernels' arguments, declared once. The generator renders the C++ twins from [`Fields`].

use bytemuck::Pod;

/// One field of an argument struct.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// Its type, which the kernels' prelude defines under the same name.
    pub kind: &'static str,
    /// Its place.
    pub offset: usize,
}

/// An argument struct that can describe itself.
pub trait Fields: Pod {
    /// The struct's name.
    const NAME: &'static str;
    /// Its fields, in order.
    const FIELDS: &'static [Field];
}

/// Declares a kernel's argument struct, with its [`Fields`].
#[macro_export]
macro_rules! argument_struct {
    ($(#[$doc:meta])* $name:ident { $($($field:ident),+: $kind:ident;)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        #[allow(missing_docs, reason = "the struct's own comment covers the fields")]
        pub struct $name { $($(pub $field: $kind,)+)+ }

        impl $crate::args::Fields for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [$crate::args::Field] = &[$($($crate::args::Field {
                name: stringify!($field),
                kind: stringify!($kind),
                offset: std::mem::offset_of!($name, $field),
            },)+)+];
        }
    };
}

argument_struct! {
    /// For the main kernels and the reduction. Leading dimensions and strides count elements; an
    /// absent vector has address 0; the last two rows are the [`Schedule`](crate::Schedule).
    GemmArgs {
        a, b, c, d, bias, scale_a, scale_b, partials: u64;
        lda, ldb, ldc, ldd, stride_a, stride_b, stride_c, stride_d: u64;
        alpha_re, alpha_im, beta_re, beta_im: f64;
        m, n, k, flags, activation: u32;
        tile_order: i32;
        tile_m, tile_n, tiles_m, tiles_n, iterations: u32;
        whole_tiles, shared_tiles, shares, share_iterations, tile_pitch: u32;
    }
}

argument_struct! {
    /// One operand's copy, with sizes in bytes. `transpose_bytes` is the element size if the copy
    /// is a transpose, else 0; `pieces` is how many blocks' worth of work it is.
    RepackJob {
        source, source_column_pitch, source_entry_pitch, column_bytes, copy, copy_column_pitch: u64;
        columns, entries, pointers, transpose_bytes, pieces, unused: u32;
    }
}

argument_struct! {
    /// For the repack kernel.
    RepackArgs { a, b: RepackJob; }
}

/// The driver's opaque description of a matrix for TMA.
pub type TensorMap = [u64; 16];
/// Rounds [`TmaArgs`] up to the 64 bytes that its maps are aligned to.
pub type Padding = [u32; 7];

argument_struct! {
    /// For the TMA loop. A `rest` map's window has only the lines that the last whole one leaves.
    TmaArgs {
        map_a, map_a_rest, map_b, map_b_rest, map_d: TensorMap;
        gemm: GemmArgs;
        prefetch: u32;
        padding: Padding;
    }
}

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident = $bit:literal,)+) => {
        /// The bits of [`GemmArgs::flags`].
        pub mod flag {
            $($(#[$doc])* pub const $name: u32 = 1 << $bit;)+
            /// Every flag with its name.
            pub const ALL: &[(&str, u32)] = &[$((stringify!($name), $name)),+];
        }
    };
}

flags! {
    /// `a` is an array of addresses.
    A_POINTERS = 0,
    /// `b` is an array of addresses.
    B_POINTERS = 1,
    /// `c` and `d` are arrays of addresses.
    OUTPUT_POINTERS = 2,
    /// A is conjugated.
    CONJUGATE_A = 3,
    /// B is conjugated.
    CONJUGATE_B = 4,
    /// Beta is not zero.
    READ_C = 5,
    /// The bias has a value for each column, not each row.
    BIAS_PER_COLUMN = 6,
    /// A's scale has a value for each row.
    SCALE_A_VECTOR = 7,
    /// B's scale has a value for each column.
    SCALE_B_VECTOR = 8,
    /// The reduction has a thread for each element, and not for each run of four.
    REDUCE_BY_ELEMENT = 9,
    /// `map_d` describes D.
    D_MAPPED = 10,
    /// A is read once, and is so large that it would push B and D out of the cache.
    A_STREAMS = 11,
    /// The same of B.
    B_STREAMS = 12,
    /// The reduction has a thread for every two runs.
    REDUCE_BY_PAIRS = 13,
}
