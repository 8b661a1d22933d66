//! A main kernel that runs with no runtime: one launch, on the caller's matrices as they lie.

use serde::Serialize;

use crate::{
    arch::{Arch, Target},
    kernel::{args::SchedulerArgs, entry::Kernel},
    plan::{
        fit::MAX_TILE_SPAN_BYTES,
        schedule::{MAX_I32_DEPTH, Schedule},
        step::MAX_BLOCKS,
    },
    problem::{dtype::DType, product::Problem},
    solution::{
        derive::{Design, Solution, Split},
        tma_memory::{LINE_BYTES, STORE_COLUMNS},
    },
};

/// Why a kernel cannot run without the runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum NeedsRuntime {
    #[error("it is a pass around a main kernel")]
    Pass,
    #[error("it splits k, and a launcher gives each tile to one block")]
    Split,
    #[error("it reads a transposed copy of A or B, which the repack kernel makes")]
    Repack,
    #[error("it reads bf16 slices of A and B, which another kernel makes")]
    Slices,
    #[error("only the staged and TMA loops have launchers")]
    MainLoop,
    #[error("a launcher takes no gate and no aux")]
    Epilogue,
    #[error("a launcher takes no groups")]
    Groups,
    #[error("a launcher takes no packed weights, block scales, mixed types or 8-bit float results")]
    Quantised,
    #[error("the emulator runs only inside Macrotile")]
    Emulated,
}

/// The values that one of m, n and k may have.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SizeRange {
    /// The smallest.
    pub least: u32,
    /// The largest.
    pub most: u32,
    /// What it must be a multiple of.
    pub multiple: u32,
}

/// What a kernel needs in order to read A or B in place.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FactorRange {
    /// Whether a column runs along k.
    pub k_major: bool,
    /// What the address of every column must be a multiple of.
    pub alignment_bytes: u32,
    /// The largest leading dimension; 0 if any will do.
    pub most_ld: u32,
}

/// What a launcher knows beyond its kernel's [`Declarations`](crate::Declarations). The fields
/// are the constants of `Launch` in `kernels/launcher`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Standalone {
    /// The rows of D.
    #[serde(rename = "M")]
    pub m: SizeRange,
    /// The columns of D.
    #[serde(rename = "N")]
    pub n: SizeRange,
    /// The length of each sum.
    #[serde(rename = "K")]
    pub k: SizeRange,
    /// The left factor.
    #[serde(rename = "A")]
    pub a: FactorRange,
    /// The right factor.
    #[serde(rename = "B")]
    pub b: FactorRange,
    is_complex: bool,
    tile_m: u32,
    tile_n: u32,
    slot_rows: u32,
    slot_bytes: u32,
    band_width: u32,
    bands_across_n: bool,
    most_blocks: u32,
    cluster_blocks: u32,
    resident_blocks: u32,
    /// Whether the kernel may start before its predecessor on the stream ends.
    starts_early: bool,
    /// The architecture's largest product has this many.
    most_compute_units: u32,
    most_chiplets: u32,
    prefetch: u32,
    line_bytes: u32,
    store_columns: u32,
}

impl Standalone {
    /// The numbers for launching a kernel as its solution says.
    pub fn new(kernel: &Kernel, target: Target) -> Result<Self, NeedsRuntime> {
        let solution = kernel.solution().ok_or(NeedsRuntime::Pass)?;
        let (family, limits) = (solution.family, target.limits());
        let needs = |condition, reason| if condition { Err(reason) } else { Ok(()) };
        let writes_aux = matches!(kernel, Kernel::Fused(_, fusion) if fusion.aux);
        let reads_inputs = kernel.declarations(target).types.contains(&("Input", family.input));
        needs(target.emulated, NeedsRuntime::Emulated)?;
        needs(!reads_inputs, NeedsRuntime::Slices)?;
        needs(!family.grouping.is_none(), NeedsRuntime::Groups)?;
        needs(family.is_quantised(), NeedsRuntime::Quantised)?;
        let [a, b] = [FactorRange::new(solution, 0)?, FactorRange::new(solution, 1)?];
        let splits = solution.split != Split::None || solution.parameters.cluster_k.is_some();
        needs(splits, NeedsRuntime::Split)?;
        needs(writes_aux || !family.gating.is_none(), NeedsRuntime::Epilogue)?;

        let one = Problem::of_family(family, [1; 3]);
        let schedule = Schedule::new(solution, &one, 1).expect("one tile can be counted");
        let scheduler = SchedulerArgs::new(solution, &one, &schedule, 1);
        Ok(Self {
            m: SizeRange::new(solution, 0),
            n: SizeRange::new(solution, 1),
            k: SizeRange::new(solution, 2),
            a,
            b,
            is_complex: family.input.is_complex(),
            tile_m: scheduler.tile_m,
            tile_n: scheduler.tile_n,
            slot_rows: scheduler.slot_rows,
            slot_bytes: scheduler.slot_bytes,
            band_width: solution.tile_order.unsigned_abs(),
            bands_across_n: scheduler.bands_across_n != 0,
            most_blocks: MAX_BLOCKS,
            cluster_blocks: solution.footprint.cluster_blocks,
            resident_blocks: solution.resident_blocks,
            starts_early: matches!(target.arch, Arch::Sm(90..)),
            most_compute_units: limits.compute_units,
            most_chiplets: limits.chiplets,
            prefetch: if let Design::Tma(tma) = &solution.design { tma.prefetch } else { 0 },
            line_bytes: LINE_BYTES,
            store_columns: STORE_COLUMNS,
        })
    }
}

impl SizeRange {
    /// For m, n or k, which are axes 0, 1 and 2.
    fn new(solution: &Solution, axis: usize) -> Self {
        let mut steps = Vec::new();
        if !solution.is_guarded() {
            steps.push(solution.result_tile()[axis]);
        }
        if let Design::Staged(staged) = &solution.design {
            // A column is read in whole vectors.
            for (side, operand) in staged.operands.iter().enumerate() {
                if axis == if operand.k_major { 2 } else { side } {
                    steps.push(operand.vector);
                }
            }
        }
        let common_multiple = |x: u32, y: u32| {
            let factor = (1..y).find(|&i| (u64::from(x) * u64::from(i)).is_multiple_of(y.into()));
            x.saturating_mul(factor.unwrap_or(y))
        };
        // Longer sums of i8 are split, so that they cannot overflow.
        let overflows = axis == 2 && solution.sum() == DType::I32;
        Self {
            least: solution.min_size[axis],
            most: solution.max_size[axis].min(if overflows { MAX_I32_DEPTH } else { u32::MAX }),
            multiple: steps.into_iter().fold(solution.multiples[axis], common_multiple),
        }
    }
}

impl FactorRange {
    /// For A or B, which are sides 0 and 1.
    fn new(solution: &Solution, side: usize) -> Result<Self, NeedsRuntime> {
        let (input, k_major) = (solution.family.input, solution.family.trans.k_major()[side]);
        if solution.is_edge_kernel() {
            Ok(Self { k_major, alignment_bytes: input.real().bytes() as u32, most_ld: 0 })
        } else if let Design::Staged(staged) = &solution.design {
            let (operand, bytes) = (&staged.operands[side], input.bytes() as u32);
            let columns = if operand.k_major { operand.rows } else { solution.tile[2] };
            let most_ld = (MAX_TILE_SPAN_BYTES - 1) / (columns * bytes);
            Ok(Self { k_major, alignment_bytes: operand.vector * bytes, most_ld })
        } else if let Design::Tma(tma) = &solution.design {
            let in_place = tma.operands[side].k_major == k_major;
            let range = Self { k_major, alignment_bytes: 16, most_ld: 0 };
            in_place.then_some(range).ok_or(NeedsRuntime::Repack)
        } else {
            Err(NeedsRuntime::MainLoop)
        }
    }
}
