//! The arguments of the main loop and of its scheduler.

use crate::{
    kernel::args::{BlockScaleArgs, Divisor, LoopArgs, MatrixArgs, SchedulerArgs, flag},
    plan::{fit::Fit, schedule::Schedule, streaming::evicts_first},
    problem::{
        factor::{Op, Scaling},
        layout::{Batching, Matrix},
        operands::Operands,
        product::Problem,
    },
    solution::derive::{Design, Solution},
};

impl MatrixArgs {
    /// A matrix as the caller laid it out, without its address.
    pub(super) fn new(problem: &Problem, matrix: Matrix) -> Self {
        let layout = problem.layout(matrix);
        let op = [problem.a.op, problem.b.op][matrix.side()];
        let conjugated = matrix.is_factor() && op == Op::C;
        Self {
            ld: layout.ld,
            stride: if problem.entries(matrix) > 1 { layout.stride } else { 0 },
            flags: flag::when(problem.batching == Batching::Pointers, flag::POINTERS)
                | flag::when(conjugated, flag::CONJUGATED),
            ..Self::default()
        }
    }
}

impl LoopArgs {
    /// Each factor as the loop finds it, which may be as a copy, without its address.
    pub(super) fn new(
        solution: &Solution,
        problem: &Problem,
        fit: &Fit,
        cache_bytes: usize,
    ) -> Self {
        let evicted = evicts_first(problem, fit, cache_bytes);
        let [a, b, gate] = std::array::from_fn(|index| {
            let matrix = Matrix::FACTORS[index];
            let mut args = MatrixArgs::new(problem, matrix);
            if let Some(copy) = fit.repacks[index] {
                let dtype =
                    if fit.sliced { solution.loop_family().input } else { problem.dtype(matrix) };
                args.ld = copy.column_pitch / dtype.bytes() as u64;
                args.stride = if copy.entries > 1 { args.ld * u64::from(copy.columns) } else { 0 };
                // A repack leaves the conjugation to the loop, and slicing does it.
                args.flags &= flag::when(!fit.sliced, flag::CONJUGATED);
            }
            let shares_scales = problem.scaling(matrix.side()) == Scaling::Block128x128;
            args.flags |= flag::when(evicted[matrix.side()], flag::EVICT_FIRST)
                | flag::when(shares_scales, flag::LINES_SHARE_SCALES);
            args
        });
        let k = fit.repacks[0].filter(|_| fit.sliced).map_or(problem.k as u32, |copy| copy.columns);
        let prefetch = if let Design::Tma(tma) = &solution.design { tma.prefetch } else { 0 };
        let source_columns = problem.groups().and_then(|it| it.gather_from).unwrap_or(0);
        let group_shift = problem.a.packing.map_or(0, |packing| packing.group_size().ilog2());
        Self { a, b, gate, k, prefetch, source_columns, group_shift, ..Self::default() }
    }

    /// Adds one call's block scales.
    pub(super) fn bind_block_scales(&mut self, problem: &Problem, operands: &Operands) {
        let scales = [(operands.scale_a, 0), (operands.scale_b, 1), (operands.gate_scale, 0)];
        [self.scales_a, self.scales_b, self.gate_scales] = scales.map(|(address, side)| {
            let [line_stride, block_stride] = operands.scale_strides(problem, side);
            BlockScaleArgs { address, line_stride, block_stride }
        });
    }
}

impl SchedulerArgs {
    /// For a D that is not empty, and a grid of at most `most_workers`.
    pub(super) fn new(
        solution: &Solution,
        problem: &Problem,
        schedule: &Schedule,
        most_workers: u32,
    ) -> Self {
        let Schedule { tiles_m, tiles_n, iterations, whole_tiles, shared_tiles, .. } = *schedule;
        let across_n = solution.tile_order > 0;
        let (across, along) = if across_n { (tiles_n, tiles_m) } else { (tiles_m, tiles_n) };
        let width = solution.tile_order.unsigned_abs().min(across);
        let [tile_m, tile_n] = schedule.tile;
        Self {
            m: problem.m as u32,
            n: problem.n as u32,
            tile_m,
            tile_n,
            tiles_m,
            tiles_n,
            iterations,
            workers: schedule.jobs().min(most_workers),
            jobs: schedule.jobs(),
            whole_tiles,
            shared_tiles,
            bands_across_n: across_n.into(),
            band_length: along,
            full_bands: across / width,
            entry_tiles: Divisor::new(across * along),
            band_tiles: Divisor::new(width * along),
            band_width: Divisor::new(width),
            last_band_width: Divisor::new(across % width),
            tile_pitch: Divisor::new(schedule.tile_pitch),
            share_iterations: Divisor::new(schedule.share_iterations),
            slot_rows: schedule.slot_sides()[0],
            slot_bytes: schedule.slot_bytes(solution),
            groups: problem.groups().map_or(0, |_| problem.batch as u32),
            ..Self::default()
        }
    }

    /// With no product to add, every tile is a whole tile of no iterations.
    pub(super) fn drop_product(&mut self) {
        self.whole_tiles += self.shared_tiles;
        (self.jobs, self.shared_tiles, self.iterations) = (self.whole_tiles, 0, 0);
        self.workers = self.workers.min(self.jobs);
    }
}
