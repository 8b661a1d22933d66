//! How Hopper's loop deals a macro tile to warpgroups, and tiles to the blocks of a cluster.

use serde::Serialize;

use crate::{
    problem::{dtype::DType, epilogue::Gating, family::Family, groups::Cut},
    solution::parameters::{Parameters, Refusal, require},
};

/// Whether a type has no wgmma, and goes through the f64 form of mma.sync.
pub(crate) fn takes_f64_cores(input: DType) -> bool {
    matches!(input, DType::F32 | DType::F64 | DType::C32 | DType::C64)
}

/// Who multiplies what. Field names are those of the kernel's `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TmaTiling {
    /// Whether wgmma's 64-row side is m and not n.
    pub swapped: bool,
    /// Whether the operand on that side reaches wgmma through registers.
    #[serde(skip)]
    pub register_transpose: bool,
    /// Whether mma.sync multiplies: on the f64 tensor cores, or packed weights by a few columns.
    #[serde(skip)]
    pub mma_sync: bool,
    /// wgmma's n: the tile's side that is not cut into slabs of 64.
    pub width: u32,
    /// In groups of n, the steps in which that narrows to fit a group, if it can.
    #[serde(skip)]
    pub narrowing_step: Option<u32>,
    /// Multiplying warpgroups.
    pub groups: u32,
    /// Slabs for each warpgroup.
    pub slabs: u32,
    /// Whether wgmma's own sums are too coarse and are added to f32 ones as the loop goes.
    pub promote: bool,
    /// The size of one sum in the loop.
    #[serde(skip)]
    pub sum_bytes: u32,
    /// Whether some store path takes results straight from the accumulators.
    pub stores_from_accumulators: bool,
    /// The rows of D in one TMA store; 0 if the kernel has none.
    pub store_rows: u32,
    /// Blocks of a cluster along m.
    pub cluster_m: u32,
    /// Blocks of a cluster along n.
    pub cluster_n: u32,
    /// Blocks of a cluster that take turns along k.
    pub cluster_k: u32,
}

impl TmaTiling {
    /// `family` has the input type that the instructions take, which for slices does not imply `sum`.
    pub(super) fn derive(family: Family, sum: DType, given: &Parameters) -> Result<Self, Refusal> {
        let ([tile_m, tile_n, depth], input) = (given.macro_tile, family.input);
        let (cut, packed) = (family.grouping.cut(), family.quantisation.format().is_some());
        let swapped =
            given.swap_operands.unwrap_or(packed || !tile_n.is_multiple_of(64) || tile_m > 256);
        require!(
            swapped || !packed,
            "swap_operands",
            "packed weights are decoded into wgmma's registers, which needs swapped operands"
        );
        let (width, height) = if swapped { (tile_n, tile_m) } else { (tile_m, tile_n) };
        require!(
            !packed || cut.is_none() || width <= 128,
            "macro_tile",
            "with groups, a lane has registers for packed weights by 128 columns, not {width}"
        );
        let step = if input == DType::I8 && width > 32 { 16 } else { 8 };
        require!(
            width.is_multiple_of(step) && width <= 256 && height.is_multiple_of(64),
            "macro_tile",
            "wgmma needs a multiple of {step} up to 256 where the tile has {width}, and a multiple of 64 where it has {height}"
        );

        let (register_transpose, tall_side) =
            (given.register_transpose == Some(true), usize::from(!swapped));
        require!(
            !register_transpose || (input == DType::Tf32 && !family.trans.k_major()[tall_side]),
            "register_transpose",
            "it is for tf32 with {}",
            [
                "an A that is not transposed, since the operands are swapped",
                "a transposed B, unless the operands are swapped"
            ][tall_side]
        );

        let gated = !family.gating.is_none();
        require!(
            !gated || !(register_transpose || takes_f64_cores(input)),
            "main_loop",
            "the tma loop has a gate only where wgmma reads both operands from shared memory"
        );
        require!(
            !(swapped && family.gating == Gating::Interleaved),
            "swap_operands",
            "with swapped operands, an interleaved gate's sums would lie in other lanes than A's"
        );
        let gate_step = if swapped { 128 } else { 16 };
        require!(
            !gated || tile_m.is_multiple_of(gate_step),
            "macro_tile",
            "a gate needs an m that is a multiple of {gate_step}, not {tile_m}"
        );

        let mut groups = warpgroups(given.waves, swapped, height)?;
        // A warpgroup needs a slab of the gate for each slab of A.
        while gated && swapped && !height.is_multiple_of(128 * groups) {
            groups -= 1;
        }

        let promote = input.is_fp8() || given.slices == Some(true);
        // With promoted sums in several widths, the compiler would wait after each wgmma.
        let narrows = swapped
            && !promote
            && cut == Some(Cut::N)
            && (family.trans.k_major()[1] || input.bytes() != 2)
            && !register_transpose
            && !packed
            && width.is_multiple_of(16)
            && width > 16;
        let has_few_columns = width <= 32 && depth >= 256 && family.trans.k_major()[1];
        let mma_sync = takes_f64_cores(input) || (packed && has_few_columns);

        let is_widened = matches!(input, DType::F32 | DType::C32);
        let output_bytes = family.output.bytes() as u32;
        let result_rows = tile_m / family.gating.products();
        let storable = matches!(output_bytes, 2 | 4);
        let store_rows = [128, 64, 32]
            .map(|bytes| bytes / output_bytes)
            .into_iter()
            .find(|&rows| storable && !swapped && result_rows.is_multiple_of(rows));

        let [cluster_m, cluster_n] = given.cluster.unwrap_or([1, 1]);
        require!(
            cluster_m * cluster_n <= 8,
            "cluster",
            "a cluster has at most 8 blocks, not {}",
            cluster_m * cluster_n
        );
        let cluster_k = given.cluster_k.unwrap_or(1);
        require!(
            cluster_k == 1 || cluster_m * cluster_n == 1,
            "cluster_k",
            "blocks that share k cannot share loads too, so `cluster` must be [1, 1]"
        );
        Ok(Self {
            swapped,
            register_transpose,
            mma_sync,
            width,
            narrowing_step: narrows.then_some(16),
            groups,
            slabs: height / 64 / groups,
            promote,
            sum_bytes: sum.bytes() as u32 * if is_widened { 2 } else { 1 },
            stores_from_accumulators: if swapped { storable } else { store_rows.is_some() },
            store_rows: store_rows.unwrap_or(0),
            cluster_m,
            cluster_n,
            cluster_k,
        })
    }

    /// The multiplying waves along m and along n.
    pub(super) fn waves(&self) -> [u32; 2] {
        if self.swapped { [4 * self.groups, 1] } else { [1, 4 * self.groups] }
    }
}

/// The warpgroups that share the tall side of `height`.
fn warpgroups(waves: Option<[u32; 2]>, swapped: bool, height: u32) -> Result<u32, Refusal> {
    let Some([m, n]) = waves else {
        return Ok([2, 3]
            .into_iter()
            .find(|groups| height.is_multiple_of(64 * groups))
            .unwrap_or(1));
    };
    let (along, across) = if swapped { (m, n) } else { (n, m) };
    let whole =
        across == 1 && along.is_multiple_of(4) && along <= 16 && height.is_multiple_of(16 * along);
    require!(
        whole,
        "waves",
        "the tma loop has 4, 8, 12 or 16 waves, all along the side of {height}, with a multiple of 16 of it each"
    );
    Ok(along / 4)
}
