//! The numbers behind `kernels/loop/thin.hip`, the loop for problems that cannot fill a tile.

use serde::Serialize;

use crate::{
    arch::{Arch, Footprint, Isa},
    problem::{dtype::DType, epilogue::Gating, family::Family},
    solution::{
        main_loop::{Derived, check_lds, lds_share},
        parameters::{MainLoop, Parameters, Refusal, require},
    },
};

/// The most elements that a thread takes from consecutive addresses.
const RUN: u32 = 4;

/// How a thread reads one factor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct ThinOperand {
    /// The thread's rows of A, or columns of B. A separate gate has half of A's.
    pub lines: u32,
    /// How many of those are consecutive.
    pub run: u32,
    /// Whether k is contiguous in memory.
    pub k_major: bool,
    /// Elements in one load, where the matrix's alignment and size allow.
    pub vector: u32,
}

/// The thin loop's configuration. Its solution's tile is that of one thread.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Thin {
    /// A and B.
    #[serde(skip)]
    pub operands: [ThinOperand; 2],
    /// How many of a thread's k are consecutive.
    pub k_run: u32,
    /// How many of its rows of D are.
    pub run_rows: u32,
    /// The columns that go through LDS together, when lanes along k add their sums.
    pub summed_columns: u32,
    /// The columns that go through the epilogue together.
    pub finished_columns: u32,
}

impl Thin {
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
    ) -> Result<Derived<Self>, Refusal> {
        let foreign = [
            ("instruction", given.instruction.is_some()),
            ("stages", given.stages.is_some()),
            ("swizzle", given.swizzle.is_some()),
            ("guarded", given.guarded.is_some()),
            ("cluster", given.cluster.is_some()),
            ("cluster_k", given.cluster_k.is_some()),
            ("swap_operands", given.swap_operands.is_some()),
            ("register_transpose", given.register_transpose.is_some()),
            ("slices", given.slices == Some(true)),
            ("prefetch", given.prefetch.is_some()),
        ];
        if let Some((key, _)) = foreign.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Refusal { key, rule: "the thin loop has no such choice".into() });
        }
        let [rows, columns, depth] = given.macro_tile;
        let is_side = |side: u32, most| side.is_power_of_two() && side <= most;
        require!(
            is_side(rows, RUN) && is_side(columns, 8) && is_side(depth, 32),
            "macro_tile",
            "the thin loop's is one thread's, and has powers of two up to [{RUN}, 8, 32]"
        );
        let waves = given.waves.map_or(256 / arch.wave_size(), |[m, n]| m * n);
        let (threads, most_threads) = (waves * arch.wave_size(), arch.limits().threads);
        require!(
            threads <= most_threads,
            "waves",
            "{waves} waves are {threads} threads; {arch} allows {most_threads}"
        );
        let (input, occupancy) = (family.input, given.occupancy.unwrap_or(2));
        let sum_bytes = input.compute().bytes() as u32;
        // A thread puts up to 64 bytes of sums in LDS at a time.
        let room = (lds_share(arch, occupancy) / threads).min(64);
        let summed_columns = 1 << (room / (rows * sum_bytes)).clamp(1, columns).ilog2();
        let lds_bytes = threads * rows * summed_columns * sum_bytes;
        check_lds(arch, lds_bytes, lds_share(arch, occupancy))?;
        let needed = (rows * columns + (rows + columns) * depth) * sum_bytes / 4;
        let registers = arch.registers_per_lane(waves * occupancy);
        require!(
            needed < registers,
            "macro_tile",
            "a lane's sums and operands need {needed} registers; {arch} has {registers} for everything"
        );

        // A complex element is a vector of its parts, and may be aligned only as they are.
        let widest = if input.is_complex() { 1 } else { RUN.min(16 / input.bytes() as u32) };
        let [width, b_width] = given.vector_width.unwrap_or([widest; 2]);
        require!(
            width == b_width && is_side(width, widest),
            "vector_width",
            "the thin loop's is the same for A and B, and for {input} a power of two up to {widest}"
        );
        let (k_major, k_run) = (family.trans.k_major(), width.min(depth));
        let lines = [if family.gating == Gating::Separate { rows / 2 } else { rows }, columns];
        // A thread must have both rows of an interleaved pair. Columns need no runs for stores.
        let rows_per_result = if family.gating == Gating::Interleaved { 2 } else { 1 };
        // Each run's place takes scalar registers, and GCN has too few for eight.
        let column_run = if arch.isa() == Isa::Gcn { width.max(columns / 4) } else { width };
        let runs = [width.max(rows_per_result), if k_major[1] { 1 } else { column_run }];
        let operands = [0, 1].map(|side| {
            let (lines, k_major) = (lines[side], k_major[side]);
            let vector = if k_major { k_run } else { width.min(lines) };
            ThinOperand { lines, run: runs[side].min(lines), k_major, vector }
        });
        let run_rows = operands[0].run / rows_per_result;
        // More at once share the epilogue's set-up, and take more registers. So does each run's place.
        let scalar_bytes = if family.output == DType::I32 { 8 } else { sum_bytes };
        let is_crowded = arch.isa() == Isa::Gcn && rows * columns * sum_bytes >= 256;
        let bytes = if is_crowded { 32 } else { 64 };
        let finished = (bytes / scalar_bytes / family.gating.products()).min(8 * run_rows);
        let finished_columns = (finished / rows).clamp(1, columns);
        Ok(Derived {
            numbers: Self { operands, k_run, run_rows, summed_columns, finished_columns },
            footprint: Footprint { threads, lds_bytes, cluster_blocks: 1 },
            resident_blocks: occupancy,
            parameters: Parameters {
                main_loop: Some(MainLoop::Thin),
                waves: Some([waves, 1]),
                vector_width: Some([width; 2]),
                occupancy: Some(occupancy),
                ..*given
            },
            label: format!("thin_w{waves}_v{width}_o{occupancy}"),
        })
    }
}
