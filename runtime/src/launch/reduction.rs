//! How the reduce kernel's threads divide a tile of partial sums.

use super::{MAX_BLOCKS, args::flag};
use crate::{Kernel, Limits, Schedule, Solution};

#[derive(Clone, Copy)]
pub(super) struct Reduction {
    /// The flag that tells the kernel how much each thread takes.
    pub flag: u32,
    pub blocks_per_tile: u32,
    pub blocks: u32,
}

impl Reduction {
    pub(super) fn new(solution: &Solution, schedule: &Schedule, limits: &Limits) -> Self {
        // Each thread takes as little as it can while a compute unit has at most two blocks.
        let threads = u64::from(2 * limits.compute_units * Kernel::REDUCE_THREADS);
        let sums = u64::from(schedule.shared_tiles) * u64::from(solution.slot_elements());
        let (flag, elements) = match sums.div_ceil(threads) {
            ..=1 => (flag::REDUCE_BY_ELEMENT, 1),
            5.. if Kernel::reduce(solution).takes_pairs() => (flag::REDUCE_BY_PAIRS, 8),
            _ => (0, 4),
        };
        let blocks_per_tile =
            (solution.slot_elements() / elements).div_ceil(Kernel::REDUCE_THREADS);
        let tiles_at_once = schedule.shared_tiles.min(MAX_BLOCKS / blocks_per_tile);
        Self { flag, blocks_per_tile, blocks: tiles_at_once * blocks_per_tile }
    }
}
