//! The numbers behind `kernels/tma.hip`, Hopper's warp-specialised loop.

use serde::Serialize;

use super::{
    Derived, Design, Footprint, MainLoop, Parameters, Refusal, check_lds, lds_share, require,
};
use crate::{Arch, DType, Family};

/// The length of a swizzled line in shared memory.
const LINE_BYTES: u32 = 128;
/// Each multiplying warp's two output buffers.
const WARP_OUTPUT_BYTES: u32 = 4096;
/// Room for the barriers of up to 16 stages.
const BARRIER_BYTES: u32 = 256;

/// How one operand's tile lies in shared memory: boxes of 128-byte lines.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TmaOperand {
    /// Whether a line runs along k. Otherwise it runs along m or n, which wgmma reads only for
    /// 16-bit types.
    pub k_major: bool,
    /// The tile's side: m for A, n for B.
    pub rows: u32,
    /// Boxes in a tile.
    pub boxes: u32,
    /// Lines in a box.
    pub lines: u32,
    /// Blocks of the cluster that share the tile. Each loads a slice of every box's lines.
    pub sharers: u32,
    /// Where the operand starts within a stage.
    pub offset_bytes: u32,
}

/// Hopper's loop's configuration. Field names are those of the kernel's `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Tma {
    /// A and B.
    #[serde(skip)]
    pub operands: [TmaOperand; 2],
    /// Whether wgmma's 64-row side is m and not n.
    pub swapped: bool,
    /// Whether the operand on that side reaches wgmma through registers.
    #[serde(skip)]
    pub register_transpose: bool,
    /// wgmma's n: the tile's side that is not cut into slabs of 64.
    pub width: u32,
    /// Multiplying warpgroups.
    pub groups: u32,
    /// Slabs for each warpgroup.
    pub slabs: u32,
    /// Blocks of a cluster along m.
    pub cluster_m: u32,
    /// Blocks of a cluster along n.
    pub cluster_n: u32,
    /// Tiles in shared memory.
    pub stages: u32,
    /// The size of one.
    pub stage_bytes: u32,
    /// Each multiplying warp's room for output on its way to memory.
    pub warp_output_bytes: u32,
    /// Elements along m in one TMA store; 0 if the kernel has none.
    pub store_rows: u32,
    /// A warp's last stores of a tile, which wait in registers until the next tile has begun.
    pub held_stores: u32,
    /// Whether wgmma's own sums are too coarse and are added to f32 ones every line of k.
    pub promote: bool,
    /// Registers for a multiplying thread once the producer has given up its own; 0 if it need not.
    pub consumer_registers: u32,
    /// Registers that the producer keeps.
    pub producer_registers: u32,
    /// The first tiles along k, which are fetched into the cache while the previous kernel still runs.
    #[serde(skip)]
    pub prefetch: u32,
}

impl Tma {
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
    ) -> Result<Derived, Refusal> {
        use DType::*;
        let input = family.input;
        require!(arch.limits().tma, "main_loop", "tma needs sm_90, not {arch}");
        require!(
            matches!(input, F16 | Bf16 | Tf32 | F8E4M3 | F8E5M2 | I8 | F64 | C64),
            "main_loop",
            "the tma loop has no {input}"
        );
        require!(
            given.instruction.is_none(),
            "instruction",
            "the tma loop derives wgmma's shape from the tile"
        );
        require!(given.vector_width.is_none(), "vector_width", "the tma loop loads whole boxes");
        require!(given.swizzle != Some(false), "swizzle", "the tma loop always swizzles");
        require!(
            given.guarded != Some(false),
            "guarded",
            "the tma loop's guards are free, so it always has them"
        );

        let [tile_m, tile_n, depth] = given.macro_tile;
        let line = LINE_BYTES / input.bytes() as u32;
        require!(
            depth.is_multiple_of(line),
            "macro_tile",
            "a depth of {depth} is not a multiple of {line}, 128 bytes of {input}"
        );
        let swapped = given.swap_operands.unwrap_or(!tile_n.is_multiple_of(64) || tile_m > 256);
        let (width, height) = if swapped { (tile_n, tile_m) } else { (tile_m, tile_n) };
        let step = if input == I8 && width > 32 { 16 } else { 8 };
        require!(
            width.is_multiple_of(step) && width <= 256 && height.is_multiple_of(64),
            "macro_tile",
            "wgmma needs a multiple of {step} up to 256 where the tile has {width}, and a multiple of 64 where it has {height}"
        );

        let (register_transpose, tall_side) =
            (given.register_transpose == Some(true), usize::from(!swapped));
        require!(
            !register_transpose || (input == Tf32 && !family.trans.k_major()[tall_side]),
            "register_transpose",
            "it is for tf32 with {}",
            [
                "an A that is not transposed, since the operands are swapped",
                "a transposed B, unless the operands are swapped"
            ][tall_side]
        );

        let groups = match given.waves {
            Some([m, n]) => {
                let (along, across) = if swapped { (m, n) } else { (n, m) };
                let whole = across == 1
                    && along.is_multiple_of(4)
                    && along <= 16
                    && height.is_multiple_of(16 * along);
                require!(
                    whole,
                    "waves",
                    "the tma loop has 4, 8, 12 or 16 waves, all along the side of {height}, with a multiple of 16 of it each"
                );
                along / 4
            }
            None => {
                [2, 3, 1].into_iter().find(|groups| height.is_multiple_of(64 * groups)).unwrap_or(1)
            }
        };
        let (slabs, occupancy) = (height / 64 / groups, given.occupancy.unwrap_or(1));
        let promote = input.is_fp8();
        let sums = (slabs + u32::from(promote)) * width * input.compute().bytes() as u32 / 8;
        let others = match input.bytes() as u32 {
            // mma.sync takes its operands from registers.
            bytes @ 8.. => 48 + 2 * bytes * slabs,
            _ if register_transpose => 32 + 16 * slabs,
            _ => 32,
        };
        let evenly = arch.registers_per_lane((4 * groups + 1) * occupancy);
        let output_bytes = family.output.bytes() as u32;
        let store_rows = [128, 64, 32]
            .map(|bytes| bytes / output_bytes)
            .into_iter()
            .find(|&rows| width.is_multiple_of(rows) && !swapped && matches!(output_bytes, 2 | 4));
        // Held f32 results share registers with the sums that they came from, and those spill.
        let holdable = store_rows.filter(|_| family.output != F32);
        let held = holdable.map_or(0, |_| slabs * width * output_bytes / 8);
        let wanted = sums + others + (24 + held).max(40);
        // One wgmma must fit in the registers that a thread starts with.
        let rebalance = occupancy == 1 && groups > 1 && wanted > evenly && width / 2 + 32 <= evenly;
        let producer_registers = if groups == 3 { 56 } else { 40 };
        let pool = evenly * (groups + 1) - producer_registers;
        let registers = if rebalance { pool / groups / 8 * 8 } else { evenly };
        require!(
            sums + others <= registers,
            "macro_tile",
            "with {} waves a lane's sums need {sums} registers; {arch} has {registers} for everything",
            4 * groups
        );

        let [cluster_m, cluster_n] = given.cluster.unwrap_or([1, 1]);
        require!(
            cluster_m * cluster_n <= 8,
            "cluster",
            "a cluster has at most 8 blocks, not {}",
            cluster_m * cluster_n
        );
        let mut stage_bytes = 0;
        let operands =
            [(0, tile_m, cluster_n), (1, tile_n, cluster_m)].map(|(side, rows, sharers)| {
                let either_way =
                    !matches!(input.bytes(), 1 | 4) || (register_transpose && side == tall_side);
                let k_major = family.trans.k_major()[side] || !either_way;
                let (boxes, lines) =
                    if k_major { (depth / line, rows) } else { (rows.div_ceil(line), depth) };
                let offset_bytes = stage_bytes;
                stage_bytes += boxes * lines * LINE_BYTES;
                TmaOperand { k_major, rows, boxes, lines, sharers, offset_bytes }
            });
        for &TmaOperand { lines, sharers, .. } in &operands {
            require!(
                lines.is_multiple_of(8 * sharers),
                "cluster",
                "{sharers} blocks cannot share {lines} lines in multiples of 8"
            );
            require!(
                lines <= 256 * sharers,
                "macro_tile",
                "TMA loads at most 256 lines at once, not {}",
                lines / sharers
            );
        }

        let (fixed_bytes, share) =
            (4 * groups * WARP_OUTPUT_BYTES + BARRIER_BYTES, lds_share(arch, occupancy));
        let stages =
            given.stages.unwrap_or((share.saturating_sub(fixed_bytes) / stage_bytes).clamp(2, 12));
        require!(stages >= 2, "stages", "the tma loop needs at least 2, not {stages}");
        let lds_bytes = stages * stage_bytes + fixed_bytes;
        check_lds(arch, lds_bytes, share)?;

        let spare = Some(registers.saturating_sub(sums + others + 8)).filter(|&spare| spare >= 32);
        let held_stores =
            holdable.zip(spare).map(|(rows, spare)| spare.min(held) * 8 / (rows * output_bytes));
        let waves = if swapped { [4 * groups, 1] } else { [1, 4 * groups] };
        Ok(Derived {
            design: Design::Tma(Self {
                operands,
                swapped,
                register_transpose,
                width,
                groups,
                slabs,
                cluster_m,
                cluster_n,
                stages,
                stage_bytes,
                warp_output_bytes: WARP_OUTPUT_BYTES,
                store_rows: store_rows.unwrap_or(0),
                held_stores: held_stores.unwrap_or(0),
                promote,
                consumer_registers: if rebalance { registers } else { 0 },
                producer_registers,
                prefetch: given.prefetch.unwrap_or(stages / 2),
            }),
            footprint: Footprint {
                // Registers move only between whole warpgroups.
                threads: 128 * groups + if rebalance { 128 } else { 32 },
                lds_bytes,
                cluster_blocks: cluster_m * cluster_n,
            },
            resident_blocks: occupancy,
            parameters: Parameters {
                main_loop: Some(MainLoop::Tma),
                waves: Some(waves),
                stages: Some(stages),
                occupancy: Some(occupancy),
                cluster: Some([cluster_m, cluster_n]),
                swap_operands: Some(swapped),
                register_transpose: register_transpose.then_some(true),
                prefetch: given.prefetch.filter(|&tiles| tiles != stages / 2),
                swizzle: None,
                guarded: None,
                ..*given
            },
            label: format!(
                "tma_w{}x{}_c{cluster_m}x{cluster_n}_s{stages}_o{occupancy}{}",
                waves[0],
                waves[1],
                if register_transpose { "_rt" } else { "" }
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Problem, Solution};

    #[test]
    fn a_register_transpose_spares_the_repack_of_the_operand_on_the_64_row_side() {
        let run = |input, trans: &str, swapped, in_registers| {
            let problem = Problem::new(input, trans.parse().unwrap(), [512; 3]);
            let given = Parameters {
                swap_operands: Some(swapped),
                register_transpose: Some(in_registers),
                ..Parameters::tile([128, 128, 128 / input.bytes() as u32])
            };
            let solution = Solution::new(Arch::SM_90, problem.family(), &given).ok()?;
            let fit = solution.fit(&problem, &Arch::SM_90.limits(), u64::MAX).unwrap();
            Some(fit.repacks.map(|repack| repack.is_some()))
        };
        assert_eq!(run(DType::Tf32, "NT", true, false), Some([true, true]));
        assert_eq!(run(DType::Tf32, "NT", true, true), Some([false, true]));
        assert_eq!(run(DType::Tf32, "NT", false, true), Some([true, false]));
        assert_eq!(run(DType::Tf32, "NN", true, true), Some([false, false]));
        assert_eq!(run(DType::Tf32, "TT", false, true), Some([false, false]));
        assert_eq!(run(DType::Tf32, "NN", false, true), None);
        assert_eq!(run(DType::I8, "NN", true, true), None);
    }

    #[test]
    fn the_default_prefetch_makes_no_second_solution() {
        let solution = |prefetch| {
            let given = Parameters { stages: Some(6), prefetch, ..Parameters::tile([64; 3]) };
            Solution::new(Arch::SM_90, Family::new(DType::F16, Default::default()), &given).unwrap()
        };
        assert_eq!(solution(Some(3)), solution(None));
        assert_ne!(solution(Some(0)).name, solution(None).name);
    }
}
