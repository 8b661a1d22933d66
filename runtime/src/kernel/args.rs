//! The kernels' arguments, declared once. The generator renders the C++ twins from [`Fields`].

use bytemuck::Pod;

/// One field of an argument struct.
#[derive(Clone, Copy, Debug, serde::Serialize)]
pub struct Field {
    /// Its name.
    pub name: &'static str,
    /// Its type, which the kernels know by the same name.
    pub kind: &'static str,
    /// Its place.
    pub offset: usize,
    /// What it means, for the C++ twin's comment.
    pub comment: &'static str,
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
    ($(#[$doc:meta])* $name:ident { $($(#[doc = $comment:literal])* $field:ident: $kind:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        #[allow(missing_docs, reason = "some names say it all")]
        pub struct $name { $($(#[doc = $comment])* pub $field: $kind,)+ }

        impl $crate::args::Fields for $name {
            const NAME: &'static str = stringify!($name);
            const FIELDS: &'static [$crate::args::Field] = &[$($crate::args::Field {
                name: stringify!($field),
                kind: stringify!($kind),
                offset: std::mem::offset_of!($name, $field),
                comment: concat!($($comment),*),
            },)+];
        }
    };
}

argument_struct! {
    /// A GPU divides in software, and a block can load nothing until it has found its tile. So
    /// the host turns each divisor of that search into a multiplier and a shift.
    Divisor {
        value: u32,
        /// `x / value` is `x * multiplier >> shift`, for both under 2^31.
        multiplier: u32,
        shift: u32,
    }
}

impl Divisor {
    /// A divisor of 0, which no kernel then uses, divides as 1 does.
    pub fn new(value: u32) -> Self {
        let shift = 31 + value.max(1).next_power_of_two().ilog2();
        Self { value, multiplier: (1u64 << shift).div_ceil(value.max(1).into()) as u32, shift }
    }
}

argument_struct! {
    /// A column-major matrix, or a batch of them.
    MatrixArgs {
        /// The first element, or 0 if the call does not touch this matrix.
        address: u64,
        /// Elements from one column to the next.
        ld: u64,
        /// Elements from one batch entry to the next.
        stride: u64,
        /// POINTERS, CONJUGATED, EVICT_FIRST, MAPPED and LINES_SHARE_SCALES.
        flags: u32,
        /// Always 0, which a compiler cannot know.
        zero: u32,
    }
}

argument_struct! {
    /// A factor's block scales.
    BlockScaleArgs {
        address: u64,
        /// Elements from one line's scales to the next, or with LINES_SHARE_SCALES, from 128 lines'.
        line_stride: u32,
        /// Elements from one block's to the next along k.
        block_stride: u32,
    }
}

argument_struct! {
    /// For the main loop.
    LoopArgs {
        a: MatrixArgs,
        b: MatrixArgs,
        /// Read only by kernels with a separate gate.
        gate: MatrixArgs,
        k: u32,
        /// The first tiles along k that the TMA loop fetches into L2 before it may load.
        prefetch: u32,
        /// In a gathering kernel, the index into B of each of the product's columns.
        gather: u64,
        /// The columns that B then has.
        source_columns: u32,
        /// A packed A has 2 to this power of k in each group.
        group_shift: u32,
        scales_a: BlockScaleArgs,
        scales_b: BlockScaleArgs,
        gate_scales: BlockScaleArgs,
    }
}

argument_struct! {
    /// For the scheduler: a [`Schedule`](crate::Schedule), and the order of its tiles.
    SchedulerArgs {
        /// The workspace's slots for partial sums.
        partials: u64,
        /// In a plan on bf16 slices, the verdict that says which kernels run. Otherwise 0.
        verdict: u64,
        /// D's rows.
        m: u32,
        /// D's columns.
        n: u32,
        /// The rows of D in a worker's tile.
        tile_m: u32,
        /// Its columns.
        tile_n: u32,
        tiles_m: u32,
        tiles_n: u32,
        /// Main-loop iterations that cover k.
        iterations: u32,
        /// Blocks in the grid, or clusters if there are any.
        workers: u32,
        /// Whole tiles and shares.
        jobs: u32,
        /// Tiles that one worker finishes alone. They are the first jobs.
        whole_tiles: u32,
        /// Tiles whose iterations are cut into shares.
        shared_tiles: u32,
        /// 1 if a band's width is along n, and 0 if along m.
        bands_across_n: u32,
        /// Tiles along a band.
        band_length: u32,
        /// The bands of an entry that are not cut short.
        full_bands: u32,
        /// Tiles in a batch entry.
        entry_tiles: Divisor,
        /// Tiles in a full band.
        band_tiles: Divisor,
        /// Tiles across a full band.
        band_width: Divisor,
        /// Tiles across a last band that is cut short.
        last_band_width: Divisor,
        /// Iterations from one shared tile to the next.
        tile_pitch: Divisor,
        /// Iterations in a share.
        share_iterations: Divisor,
        /// A slot's rows: `tile_m`, rounded up to whole squares.
        slot_rows: u32,
        /// Bytes from one slot to the next. A gate's sums are in the second half.
        slot_bytes: u32,
        /// In a grouped product, each group's end.
        ends: u64,
        /// The count of jobs that the TMA loop's workers have claimed in one.
        counter: u64,
        groups: u32,
        unused: u32,
    }
}

argument_struct! {
    /// For the epilogue. What the call lacks has address 0.
    EpilogueArgs {
        d: MatrixArgs,
        c: MatrixArgs,
        /// BIAS_PER_COLUMN and the flags after it.
        flags: u32,
        /// NONE, RELU and so on.
        activation: u32,
        alpha_re: f64,
        alpha_im: f64,
        beta_re: f64,
        beta_im: f64,
        /// If not 0, where alpha lies on the device.
        alpha_address: u64,
        /// If not 0, where beta lies on the device.
        beta_address: u64,
        bias: u64,
        scale_a: u64,
        scale_b: u64,
        gate_bias: u64,
        gate_scale: u64,
        aux: MatrixArgs,
        /// If not 0, the index into C, D and aux of each of the product's columns.
        scatter: u64,
        /// The number of those columns.
        columns: u32,
        /// Bytes from one group's bias to the next.
        bias_pitch: u32,
        scale_a_pitch: u32,
        scale_b_pitch: u32,
        /// For a D of 8-bit floats: its scale, and where its largest magnitude goes.
        scale_d: u64,
        amax: u64,
    }
}

argument_struct! {
    /// For a main kernel.
    GemmArgs {
        scheduler: SchedulerArgs,
        factors: LoopArgs,
        epilogue: EpilogueArgs,
    }
}

argument_struct! {
    /// For the staged loop.
    StagedArgs {
        gemm: GemmArgs,
        /// The device's chiplets.
        chiplets: Divisor,
        unused: u32,
    }
}

argument_struct! {
    /// For the thin loop. A thread's index counts through the lanes in this order.
    ThinArgs {
        gemm: GemmArgs,
        /// The lanes along k, if that is how the larger factor runs in memory, and otherwise 1.
        inner_k_lanes: Divisor,
        row_lanes: Divisor,
        column_lanes: Divisor,
        /// The lanes along k, unless they come first.
        outer_k_lanes: Divisor,
        /// Batch entries that a block takes at once.
        entry_lanes: u32,
        batch: u32,
        /// 1 if A can be read in whole vectors.
        a_vectors: u32,
        b_vectors: u32,
        gate_vectors: u32,
        unused: u32,
    }
}

/// The driver's opaque description of a matrix for TMA.
pub type TensorMap = [u64; 16];

argument_struct! {
    /// The maps of one factor.
    FactorMaps {
        whole: TensorMap,
        /// Its box has only the lines that the last whole box leaves, or a packed weight's headers.
        rest: TensorMap,
    }
}

argument_struct! {
    /// For the TMA loop.
    TmaArgs {
        gemm: GemmArgs,
        maps_a: FactorMaps,
        maps_b: FactorMaps,
        map_d: TensorMap,
        map_c: TensorMap,
        map_aux: TensorMap,
        maps_gate: FactorMaps,
    }
}

const _: () = assert!(std::mem::offset_of!(TmaArgs, maps_a).is_multiple_of(64));

argument_struct! {
    /// For the reduction.
    ReduceArgs {
        scheduler: SchedulerArgs,
        epilogue: EpilogueArgs,
        /// The elements of D for each thread: 1, 4 or 8.
        thread_elements: u32,
        /// Shared tiles that the grid covers at once.
        tiles_at_once: u32,
        blocks_per_tile: Divisor,
        /// Squares of 8 x 8 down a slot.
        squares_down: Divisor,
    }
}

argument_struct! {
    /// One factor's copy. Sizes are in bytes.
    RepackJob {
        source: u64,
        source_column_pitch: u64,
        source_entry_pitch: u64,
        column_bytes: u64,
        copy: u64,
        copy_column_pitch: u64,
        /// The source's columns.
        columns: u32,
        entries: u32,
        /// 1 if `source` is an array of addresses.
        pointers: u32,
        /// The element's size if the copy is a transpose, else 0.
        transpose_bytes: u32,
        /// The blocks' worth of work in the jobs before this one.
        first_piece: u32,
        unused: u32,
    }
}

argument_struct! {
    /// For the repack kernel.
    RepackArgs {
        a: RepackJob,
        b: RepackJob,
        gate: RepackJob,
        /// The blocks' worth of work in all three.
        pieces: u32,
        /// Blocks in the grid.
        blocks: u32,
    }
}

argument_struct! {
    /// One factor's slices. Rows run along m for A and along n for B.
    SliceJob {
        source: MatrixArgs,
        copy: u64,
        /// In bytes.
        copy_column_pitch: u64,
        rows: u32,
        k: u32,
        /// k with the zeros that follow it.
        padded_k: u32,
        /// 1 if the source's k is contiguous.
        k_major: u32,
        /// The blocks' worth of work along the rows.
        pieces_down: u32,
        /// The same along k.
        pieces_deep: u32,
    }
}

argument_struct! {
    /// For the slicing kernel.
    SliceArgs {
        a: SliceJob,
        b: SliceJob,
        verdict: u64,
        /// The k of a plane.
        slice_depth: u32,
        /// The blocks' worth of work in A.
        pieces_of_a: u32,
        /// The same in both.
        pieces: u32,
        /// Blocks in the grid.
        blocks: u32,
    }
}

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident = $bit:literal,)+) => {
        /// The bits of [`MatrixArgs::flags`] and [`EpilogueArgs::flags`].
        pub mod flag {
            $($(#[$doc])* pub const $name: u32 = 1 << $bit;)+
            /// Every flag with its name.
            pub const ALL: &[(&str, u32)] = &[$((stringify!($name), $name)),+];

            /// `flag` if `condition` holds, else 0.
            pub(crate) fn when(condition: bool, flag: u32) -> u32 {
                if condition { flag } else { 0 }
            }
        }
    };
}

flags! {
    /// The address is that of an array of addresses.
    POINTERS = 0,
    /// The factor is conjugated.
    CONJUGATED = 1,
    /// The factor is loaded with the L2 evict-first policy.
    EVICT_FIRST = 2,
    /// A tensor map describes this C, D or aux.
    MAPPED = 3,
    /// The bias has a value for each column, not each row.
    BIAS_PER_COLUMN = 4,
    /// The bias is f32, whatever D's type.
    BIAS_IS_F32 = 5,
    /// A and the gate have a scale for each row.
    SCALE_A_VECTOR = 6,
    /// B has a scale for each column.
    SCALE_B_VECTOR = 7,
    /// An interleaved gate has the even rows, and A the odd ones.
    GATE_FIRST = 8,
    /// The TMA loop applies the epilogue to its sums where wgmma left them.
    IN_ACCUMULATORS = 9,
    /// Each of the factor's block scales is for 128 of its lines.
    LINES_SHARE_SCALES = 10,
    /// The call has no epilogue, so D is the sums, rounded.
    BARE = 11,
}

#[cfg(test)]
mod tests {
    use super::Divisor;

    #[test]
    fn quotients_are_exact_on_both_sides_of_the_largest_multiples() {
        const MOST: u32 = i32::MAX as u32;
        let near_powers = (1..31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for divisor in (1..5000).chain(near_powers).chain([1_000_000_007, MOST]) {
            let Divisor { multiplier, shift, .. } = Divisor::new(divisor);
            let multiple = MOST / divisor * divisor;
            for x in [0, divisor - 1, divisor, multiple - 1, multiple, MOST] {
                let quotient = (u64::from(x) * u64::from(multiplier)) >> shift;
                assert_eq!(quotient, u64::from(x / divisor), "{x} / {divisor}");
            }
        }
    }
}
