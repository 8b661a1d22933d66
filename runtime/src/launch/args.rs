//! The kernels' arguments, declared once. The generator renders the C++ twins from [`Fields`].
//! Bundles hold compiled kernels, so a field or a flag never moves, and new ones go last.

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

/// A multiplier and a shift that stand for a divisor.
pub type Reciprocal = [u32; 2];

argument_struct! {
    /// Of the divisors that place a job.
    Reciprocals {
        entry_tiles, band_tiles, full_width, last_width, tile_pitch, share_iterations: Reciprocal;
        blocks_per_tile, squares_down: Reciprocal;
    }
}

argument_struct! {
    /// For the main kernels and the reduction. Leading dimensions and strides count elements; an
    /// absent vector has address 0; the counts of tiles and iterations are the [`Schedule`](crate::Schedule).
    GemmArgs {
        a, b, c, d, bias, scale_a, scale_b, partials: u64;
        lda, ldb, ldc, ldd, stride_a, stride_b, stride_c, stride_d: u64;
        alpha_re, alpha_im, beta_re, beta_im: f64;
        m, n, k, flags, activation: u32;
        tile_order: i32;
        tile_m, tile_n, tiles_m, tiles_n, iterations: u32;
        whole_tiles, shared_tiles, shares, share_iterations, tile_pitch: u32;
        prefetch, unused: u32;
        by: Reciprocals;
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
pub type Padding = [u32; 6];

argument_struct! {
    /// For the TMA loop. A `rest` map's window has only the lines that the last whole one leaves.
    TmaArgs {
        map_a, map_a_rest, map_b, map_b_rest, map_d: TensorMap;
        gemm: GemmArgs;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_lie_where_stored_kernels_read_them() {
        let places = |fields: &[Field]| {
            fields.iter().map(|field| format!("{} {}, ", field.name, field.offset)).collect()
        };
        let stored: [(String, &str); 6] = [
            (
                places(GemmArgs::FIELDS),
                "a 0, b 8, c 16, d 24, bias 32, scale_a 40, scale_b 48, partials 56, lda 64, ldb 72, \
                 ldc 80, ldd 88, stride_a 96, stride_b 104, stride_c 112, stride_d 120, alpha_re 128, \
                 alpha_im 136, beta_re 144, beta_im 152, m 160, n 164, k 168, flags 172, \
                 activation 176, tile_order 180, tile_m 184, tile_n 188, tiles_m 192, tiles_n 196, \
                 iterations 200, whole_tiles 204, shared_tiles 208, shares 212, share_iterations 216, \
                 tile_pitch 220, prefetch 224, unused 228, by 232,",
            ),
            (
                places(Reciprocals::FIELDS),
                "entry_tiles 0, band_tiles 8, full_width 16, last_width 24, tile_pitch 32, \
                 share_iterations 40, blocks_per_tile 48, squares_down 56,",
            ),
            (
                places(TmaArgs::FIELDS),
                "map_a 0, map_a_rest 128, map_b 256, map_b_rest 384, map_d 512, gemm 640,",
            ),
            (
                places(RepackJob::FIELDS),
                "source 0, source_column_pitch 8, source_entry_pitch 16, column_bytes 24, copy 32, \
                 copy_column_pitch 40, columns 48, entries 52, pointers 56, transpose_bytes 60, pieces 64,",
            ),
            (places(RepackArgs::FIELDS), "a 0, b 72,"),
            (
                flag::ALL.iter().map(|(name, bit)| format!("{name} {}, ", bit.ilog2())).collect(),
                "A_POINTERS 0, B_POINTERS 1, OUTPUT_POINTERS 2, CONJUGATE_A 3, CONJUGATE_B 4, READ_C 5, \
                 BIAS_PER_COLUMN 6, SCALE_A_VECTOR 7, SCALE_B_VECTOR 8, REDUCE_BY_ELEMENT 9, \
                 D_MAPPED 10, A_STREAMS 11, B_STREAMS 12, REDUCE_BY_PAIRS 13,",
            ),
        ];
        for (today, stored) in stored {
            assert!(today.starts_with(stored), "{today}");
        }
    }
}
