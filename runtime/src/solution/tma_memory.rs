//! Where Hopper's loop keeps its stages, staging buffers and barriers in shared memory.

use serde::Serialize;

use crate::{
    arch::Arch,
    problem::{
        dtype::DType,
        epilogue::Gating,
        factor::Scaling,
        family::{Family, Quantisation},
        groups::{Cut, Grouping},
    },
    solution::{
        main_loop::{check_lds, lds_share},
        parameters::{Parameters, Refusal, require},
        tma_tiling::{TmaTiling, takes_f64_cores},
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

impl TmaOperand {
    /// A and B, one after the other, and the bytes of a stage that they take.
    pub(super) fn pair(
        family: Family,
        [tile_m, tile_n, depth]: [u32; 3],
        tiling: &TmaTiling,
    ) -> Result<([Self; 2], u32), Refusal> {
        let &TmaTiling { register_transpose, cluster_m, cluster_n, .. } = tiling;
        let (input, cut) = (family.input, family.grouping.cut());
        let (line, tall_side) = (LINE_BYTES / input.bytes() as u32, usize::from(!tiling.swapped));
        let mut stage_bytes = 0;
        // Each block gathers for itself.
        let b_sharers = if family.grouping == Grouping::Gathered { 1 } else { cluster_m };
        let operands =
            [(0, tile_m, cluster_n), (1, tile_n, b_sharers)].map(|(side, rows, sharers)| {
                let either_way = input.bytes() == 2
                    || takes_f64_cores(input)
                    || (register_transpose && side == tall_side);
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
                let load_lines = match tiling.narrowing_step.is_some() && side == 1 {
                    true if lines.is_multiple_of(32) => 32,
                    true => 16,
                    false => lines / sharers,
                };
                Self {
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
        for &Self { lines, sharers, .. } in &operands {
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
        Ok((operands, stage_bytes))
    }
}

/// The parts of shared memory. Field names are those of the kernel's `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TmaMemory {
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
    /// The boxes in a block's tile of C, each of one line's rows and all the columns; 0 if C cannot
    /// come through the stages.
    pub c_boxes: u32,
    /// How many of them a stage holds.
    pub c_boxes_per_stage: u32,
    /// Where the staging buffers for output start in shared memory, after the stages.
    pub staging_offset: u32,
    /// Each multiplying warp's share of them.
    pub warp_staging_bytes: u32,
    /// Where the first of the blocks that share k receives the others' sums, after those buffers.
    pub inbox_offset: u32,
    /// Where the two barriers for that are, after the sums.
    pub inbox_barrier_offset: u32,
    /// Where the barriers start, after those.
    pub barrier_offset: u32,
    /// Where a grouped product's queue of tiles starts, after the barriers.
    pub queue_offset: u32,
    /// The tiles that it holds.
    pub queue_places: u32,
    /// Where its own barriers start.
    pub queue_barrier_offset: u32,
    /// The size of it all.
    #[serde(skip)]
    pub lds_bytes: u32,
}

impl TmaMemory {
    /// A stage starts with `a`, and its tiles take `tile_bytes`.
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
        tiling: &TmaTiling,
        a: &TmaOperand,
        tile_bytes: u32,
    ) -> Result<Self, Refusal> {
        let &TmaTiling { groups, cluster_k, .. } = tiling;
        let ([tile_m, tile_n, depth], format) = (given.macro_tile, family.quantisation.format());
        // C may take the room of a stage's tiles. After those come its headers or its scales.
        let header_line_bytes = format.map_or(16, |it| (depth / 32 * it.header_bytes()).max(16));
        let rest_bytes = match family.quantisation {
            Quantisation::None => 0,
            Quantisation::Blocks => depth / Scaling::BLOCK as u32 * (tile_m + tile_n) * 4,
            Quantisation::Packed(_) => tile_m * header_line_bytes,
        };
        let stage_bytes = tile_bytes + rest_bytes.next_multiple_of(SWIZZLE_BYTES);

        let queue_bytes = if family.grouping.cut().is_some() { QUEUE_BYTES } else { 0 };
        let staging_bytes = 4 * groups * WARP_STAGING_BYTES;
        let sent_bytes = (cluster_k - 1) * tile_m * tile_n * tiling.sum_bytes;
        let inbox_bytes = if cluster_k > 1 { sent_bytes + 16 } else { 0 };
        let fixed_bytes = staging_bytes + inbox_bytes + BARRIER_BYTES + queue_bytes;
        let share = lds_share(arch, given.occupancy.unwrap_or(1));
        let stages =
            given.stages.unwrap_or((share.saturating_sub(fixed_bytes) / stage_bytes).clamp(2, 12));
        require!(stages >= 2, "stages", "the tma loop needs at least 2, not {stages}");
        let lds_bytes = stages * stage_bytes + fixed_bytes;
        check_lds(arch, lds_bytes, share)?;

        let c_boxes = (tile_m * family.output.bytes() as u32).div_ceil(LINE_BYTES);
        let c_boxes_per_stage = tile_bytes / (tile_n * LINE_BYTES);
        let takes_c = tiling.stores_from_accumulators
            && family.gating.is_none()
            && family.grouping != Grouping::Gathered
            && family.output != DType::I32
            && tile_n <= 256
            && c_boxes <= stages * c_boxes_per_stage;
        let (queue_offset, queue_places) = (lds_bytes - queue_bytes, stages + 2);
        let staging_offset = stages * stage_bytes;
        Ok(Self {
            stages,
            stage_bytes,
            gate_offset_bytes: if a.k_major {
                a.lines * a.line_bytes
            } else {
                a.boxes * a.box_bytes
            },
            headers_offset: tile_bytes,
            header_line_bytes,
            scales_offset: tile_bytes,
            c_boxes: if takes_c { c_boxes } else { 0 },
            c_boxes_per_stage: c_boxes_per_stage.max(1),
            staging_offset,
            warp_staging_bytes: WARP_STAGING_BYTES,
            inbox_offset: staging_offset + staging_bytes,
            inbox_barrier_offset: staging_offset + staging_bytes + sent_bytes,
            barrier_offset: queue_offset - BARRIER_BYTES,
            queue_offset,
            queue_places,
            queue_barrier_offset: queue_offset + queue_places * QUEUE_PLACE_BYTES,
            lds_bytes,
        })
    }
}
