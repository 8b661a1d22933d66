//! The numbers behind `kernels/loop/tma.hip`, Hopper's warp-specialised loop.

use serde::Serialize;

use crate::{
    arch::{Arch, Footprint},
    problem::{
        dtype::DType,
        epilogue::Gating,
        factor::Scaling,
        family::{Family, Quantisation},
        groups::{Cut, Grouping},
    },
    solution::{
        main_loop::{Derived, check_lds, lds_share},
        parameters::{MainLoop, Parameters, Refusal, require},
        slices::sliced_family,
    },
};

/// The length of a swizzled line in shared memory.
pub(crate) const LINE_BYTES: u32 = 128;
/// The swizzle repeats after this, so each part of a stage starts on a multiple.
const SWIZZLE_BYTES: u32 = 8 * LINE_BYTES;
/// The columns of D that one warp stores at once.
pub(crate) const STORE_COLUMNS: u32 = 16;
/// Each multiplying warp's two staging buffers for output.
const WARP_STAGING_BYTES: u32 = 4096;
/// Room for the barriers of up to 16 stages.
const BARRIER_BYTES: u32 = 256;
/// Room for the queue of a grouped product's tiles, and its barriers.
const QUEUE_BYTES: u32 = 768;
/// The size of a tile in that queue.
const QUEUE_PLACE_BYTES: u32 = 32;

/// How one operand's tile lies in shared memory: boxes of lines.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TmaOperand {
    /// Whether a line runs along k. Otherwise it runs along m or n, which wgmma reads only for
    /// 16-bit types.
    pub k_major: bool,
    /// The tile's side: m for A, n for B. A separate gate has half of m, and is laid out as A is.
    pub rows: u32,
    /// Boxes in a tile.
    pub boxes: u32,
    /// Lines in a box.
    pub lines: u32,
    /// The length of one: 128 bytes, or less in a shallow tile.
    pub line_bytes: u32,
    /// The lines that one load takes.
    pub load_lines: u32,
    /// From one box to the next.
    pub box_bytes: u32,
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
    /// Whether mma.sync multiplies: f64 and c64, or packed weights by a few columns.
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
    /// Blocks of a cluster along m.
    pub cluster_m: u32,
    /// Blocks of a cluster along n.
    pub cluster_n: u32,
    /// Blocks of a cluster that take turns along k.
    pub cluster_k: u32,
    /// Where the first of those receives the others' sums, after the staging buffers.
    pub inbox_offset: u32,
    /// Where the two barriers for that are, after the sums.
    pub inbox_barrier_offset: u32,
    /// Tiles in shared memory.
    pub stages: u32,
    /// The size of one.
    pub stage_bytes: u32,
    /// From A's tile to a separate gate's, which wgmma sees as further rows of A.
    pub gate_offset_bytes: u32,
    /// Where a stage has the headers of a packed A, and then any gate's.
    pub headers_offset: u32,
    /// The bytes of them that it has for each row.
    pub header_line_bytes: u32,
    /// Where a stage has its block scales.
    pub scales_offset: u32,
    /// Where the staging buffers for output start in shared memory, after the stages.
    pub staging_offset: u32,
    /// Each multiplying warp's share of them.
    pub warp_staging_bytes: u32,
    /// Where the barriers start, after those.
    pub barrier_offset: u32,
    /// Where a grouped product's queue of tiles starts, after the barriers.
    pub queue_offset: u32,
    /// The tiles that it holds.
    pub queue_places: u32,
    /// Where its own barriers start.
    pub queue_barrier_offset: u32,
    /// Whether some store path takes results straight from the accumulators.
    pub stores_from_accumulators: bool,
    /// The rows of D in one TMA store; 0 if the kernel has none.
    pub store_rows: u32,
    /// The boxes in a block's tile of C, each of one line's rows and all the columns; 0 if C cannot
    /// come through the stages.
    pub c_boxes: u32,
    /// How many of them a stage holds.
    pub c_boxes_per_stage: u32,
    /// A multiplying thread's registers that the main loop leaves free.
    #[serde(skip)]
    pub spare_registers: u32,
    /// Whether wgmma's own sums are too coarse and are added to f32 ones as the loop goes.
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
    ) -> Result<Derived<Self>, Refusal> {
        use DType::*;
        let (sum, sliced) = (family.input.compute(), given.slices == Some(true));
        let family = if sliced { sliced_family(family) } else { family };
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

        let (cut, gathers) = (family.grouping.cut(), family.grouping == Grouping::Gathered);
        require!(
            cut.is_none() || input.bytes() < 8,
            "main_loop",
            "the tma loop has no groups of {input}"
        );
        require!(
            cut != Some(Cut::K) || input.bytes() == 2,
            "main_loop",
            "wgmma reads {input} only along k, where TMA cannot start or stop at a group's end"
        );

        let [tile_m, tile_n, depth] = given.macro_tile;
        let line = LINE_BYTES / input.bytes() as u32;
        // Half lines spare TMA the filling of the other half, which is slow.
        let takes_half_lines = given.main_loop == Some(MainLoop::Tma)
            && input.bytes() == 2
            && cut.is_none()
            && family.quantisation.is_none();
        require!(
            depth.is_multiple_of(line) || sliced || (takes_half_lines && 2 * depth == line),
            "macro_tile",
            "a depth of {depth} is not a multiple of {line}, 128 bytes of {input}"
        );
        let (format, block_scaled) =
            (family.quantisation.format(), family.quantisation == Quantisation::Blocks);
        let packed = format.is_some();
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

        let gated = !family.gating.is_none();
        require!(
            !gated || !(register_transpose || input.bytes() >= 8),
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

        let mut groups = match given.waves {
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
        // A warpgroup needs a slab of the gate for each slab of A.
        while gated && swapped && !height.is_multiple_of(128 * groups) {
            groups -= 1;
        }
        let (slabs, occupancy) = (height / 64 / groups, given.occupancy.unwrap_or(1));
        let promote = input.is_fp8() || sliced;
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
        let mma_sync = input.bytes() >= 8 || (packed && has_few_columns);
        let sums = (slabs * sum.bytes() as u32 + 4 * u32::from(promote)) * width / 8;
        let others = match input.bytes() as u32 {
            // mma.sync takes its operands from registers.
            bytes @ 8.. => 48 + 2 * bytes * slabs,
            _ if register_transpose => 32 + 16 * slabs,
            _ if block_scaled => 40,
            _ if mma_sync => 44 + 20 * slabs + width + sums,
            // Two batches of decoded steps, and the next one's codes.
            _ if packed => 32 + 32 * slabs.max(depth.min(128) / 64),
            _ => 32,
        };
        let feeding_waves = if gathers || block_scaled { 4 } else { 1 };
        let evenly = arch.registers_per_lane((4 * groups + feeding_waves) * occupancy);
        let output_bytes = family.output.bytes() as u32;
        let result_rows = tile_m / family.gating.products();
        let storable = matches!(output_bytes, 2 | 4);
        let store_rows = [128, 64, 32]
            .map(|bytes| bytes / output_bytes)
            .into_iter()
            .find(|&rows| storable && !swapped && result_rows.is_multiple_of(rows));
        let held = store_rows.map_or(0, |_| slabs * width * output_bytes / 8);
        let wanted = sums + others + (24 + held).max(40);
        // One wgmma must fit in the registers that a thread starts with.
        let rebalance = occupancy == 1 && groups > 1 && wanted > evenly && width / 2 + 32 <= evenly;
        let copies_much =
            (gathers && tile_n > 128) || (block_scaled && (gathers || (gated && cut.is_some())));
        let producer_registers = if groups == 3 || copies_much { 56 } else { 40 };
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
        let cluster_k = given.cluster_k.unwrap_or(1);
        require!(
            cluster_k == 1 || cluster_m * cluster_n == 1,
            "cluster_k",
            "blocks that share k cannot share loads too, so `cluster` must be [1, 1]"
        );
        let mut stage_bytes = 0;
        // Each block gathers for itself.
        let b_sharers = if gathers { 1 } else { cluster_m };
        let operands =
            [(0, tile_m, cluster_n), (1, tile_n, b_sharers)].map(|(side, rows, sharers)| {
                let either_way =
                    !matches!(input.bytes(), 1 | 4) || (register_transpose && side == tall_side);
                let k_major = (family.trans.k_major()[side] && cut != Some(Cut::K)) || !either_way;
                let matrices = if side == 0 && family.gating == Gating::Separate { 2 } else { 1 };
                let rows = rows / matrices;
                let depth_bytes = depth * family.element_bits(side) / 8;
                let (boxes, lines, line_bytes) = match k_major {
                    true => (depth_bytes.div_ceil(LINE_BYTES), rows, depth_bytes.min(LINE_BYTES)),
                    false => (rows.div_ceil(line), depth, LINE_BYTES),
                };
                let box_bytes = if k_major { matrices } else { 1 } * lines * line_bytes;
                let offset_bytes = stage_bytes;
                stage_bytes +=
                    (matrices * boxes * lines * line_bytes).next_multiple_of(SWIZZLE_BYTES);
                let load_lines = match narrows && side == 1 {
                    true => {
                        if lines.is_multiple_of(32) {
                            32
                        } else {
                            16
                        }
                    }
                    false => lines / sharers,
                };
                TmaOperand {
                    k_major,
                    rows,
                    boxes,
                    lines,
                    line_bytes,
                    load_lines,
                    box_bytes,
                    sharers,
                    offset_bytes,
                }
            });
        let a = &operands[0];
        require!(
            family.gating != Gating::Separate || a.k_major || a.rows.is_multiple_of(line),
            "macro_tile",
            "the gate's {} rows of an A that is not transposed must be whole lines of {line}",
            a.rows
        );
        let gate_offset_bytes =
            if a.k_major { a.lines * a.line_bytes } else { a.boxes * a.box_bytes };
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

        // C may take the room of a stage's tiles. After those come its headers or its scales.
        let tile_bytes = stage_bytes;
        let header_line_bytes = format.map_or(16, |it| (depth / 32 * it.header_bytes()).max(16));
        let rest_bytes = match family.quantisation {
            Quantisation::None => 0,
            Quantisation::Blocks => depth / Scaling::BLOCK as u32 * (tile_m + tile_n) * 4,
            Quantisation::Packed(_) => tile_m * header_line_bytes,
        };
        stage_bytes += rest_bytes.next_multiple_of(SWIZZLE_BYTES);

        let queue_bytes = if cut.is_some() { QUEUE_BYTES } else { 0 };
        let staging_bytes = 4 * groups * WARP_STAGING_BYTES;
        let sent_bytes = (cluster_k - 1) * tile_m * tile_n * sum.bytes() as u32;
        let inbox_bytes = if cluster_k > 1 { sent_bytes + 16 } else { 0 };
        let fixed_bytes = staging_bytes + inbox_bytes + BARRIER_BYTES + queue_bytes;
        let share = lds_share(arch, occupancy);
        let stages =
            given.stages.unwrap_or((share.saturating_sub(fixed_bytes) / stage_bytes).clamp(2, 12));
        require!(stages >= 2, "stages", "the tma loop needs at least 2, not {stages}");
        let lds_bytes = stages * stage_bytes + fixed_bytes;
        check_lds(arch, lds_bytes, share)?;

        let stores_from_accumulators = if swapped { storable } else { store_rows.is_some() };
        let c_boxes = (tile_m * output_bytes).div_ceil(LINE_BYTES);
        let c_boxes_per_stage = tile_bytes / (tile_n * LINE_BYTES);
        let takes_c = stores_from_accumulators
            && !gated
            && !gathers
            && family.output != I32
            && tile_n <= 256
            && c_boxes <= stages * c_boxes_per_stage;
        let (queue_offset, queue_places) = (lds_bytes - queue_bytes, stages + 2);
        let waves = if swapped { [4 * groups, 1] } else { [1, 4 * groups] };
        let cluster = match cluster_k {
            1 => format!("c{cluster_m}x{cluster_n}"),
            blocks => format!("ck{blocks}"),
        };
        Ok(Derived {
            numbers: Self {
                operands,
                swapped,
                register_transpose,
                mma_sync,
                width,
                narrowing_step: narrows.then_some(16),
                groups,
                slabs,
                cluster_m,
                cluster_n,
                cluster_k,
                inbox_offset: stages * stage_bytes + staging_bytes,
                inbox_barrier_offset: stages * stage_bytes + staging_bytes + sent_bytes,
                stages,
                stage_bytes,
                gate_offset_bytes,
                headers_offset: tile_bytes,
                header_line_bytes,
                scales_offset: tile_bytes,
                staging_offset: stages * stage_bytes,
                warp_staging_bytes: WARP_STAGING_BYTES,
                barrier_offset: queue_offset - BARRIER_BYTES,
                queue_offset,
                queue_places,
                queue_barrier_offset: queue_offset + queue_places * QUEUE_PLACE_BYTES,
                stores_from_accumulators,
                store_rows: store_rows.unwrap_or(0),
                c_boxes: if takes_c { c_boxes } else { 0 },
                c_boxes_per_stage: c_boxes_per_stage.max(1),
                spare_registers: registers.saturating_sub(sums + others + 8),
                promote,
                consumer_registers: if rebalance { registers } else { 0 },
                producer_registers,
                prefetch: given.prefetch.unwrap_or(stages / 2),
            },
            footprint: Footprint {
                // Registers move only between whole warpgroups.
                threads: 128 * groups + if rebalance { 128 } else { 32 * feeding_waves },
                lds_bytes,
                cluster_blocks: cluster_m * cluster_n * cluster_k,
            },
            resident_blocks: occupancy,
            parameters: Parameters {
                main_loop: Some(MainLoop::Tma),
                waves: Some(waves),
                stages: Some(stages),
                occupancy: Some(occupancy),
                cluster: Some([cluster_m, cluster_n]),
                cluster_k: (cluster_k > 1).then_some(cluster_k),
                swap_operands: Some(swapped),
                register_transpose: register_transpose.then_some(true),
                prefetch: given.prefetch.filter(|&tiles| tiles != stages / 2),
                swizzle: None,
                guarded: None,
                ..*given
            },
            label: format!(
                "tma_w{}x{}_{cluster}_s{stages}_o{occupancy}{}",
                waves[0],
                waves[1],
                if register_transpose { "_rt" } else { "" }
            ),
        })
    }
}
