//! A GPU divides in software, and a block can load nothing until it has found its tile. So the
//! host turns each divisor of that search into a multiplier and a shift.

use super::{
    args::{Reciprocal, Reciprocals},
    reduction::Reduction,
};
use crate::{Schedule, Solution};

/// `x / divisor` is `x * multiplier >> shift` for both under 2^31.
fn reciprocal(divisor: u32) -> Reciprocal {
    let divisor = divisor.max(1);
    let shift = 31 + divisor.next_power_of_two().ilog2();
    [(1u64 << shift).div_ceil(divisor.into()) as u32, shift]
}

impl Reciprocals {
    /// Those of `kernels/scheduler.h` and `kernels/reduce.hip`, for a D that is not empty.
    pub(super) fn new(solution: &Solution, schedule: &Schedule, reduction: Reduction) -> Self {
        let Schedule { tiles_m, tiles_n, .. } = *schedule;
        let (across, along) =
            if solution.tile_order > 0 { (tiles_n, tiles_m) } else { (tiles_m, tiles_n) };
        let width = solution.tile_order.unsigned_abs().min(across);
        Self {
            entry_tiles: reciprocal(across * along),
            band_tiles: reciprocal(width * along),
            full_width: reciprocal(width),
            last_width: reciprocal(across % width),
            tile_pitch: reciprocal(schedule.tile_pitch),
            share_iterations: reciprocal(schedule.share_iterations),
            blocks_per_tile: reciprocal(reduction.blocks_per_tile),
            squares_down: reciprocal(solution.worker_tile()[0].div_ceil(8)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::reciprocal;

    #[test]
    fn quotients_are_exact_on_both_sides_of_the_largest_multiples() {
        const MOST: u32 = i32::MAX as u32;
        let near_powers = (1..31).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 1]);
        for divisor in (1..5000).chain(near_powers).chain([1_000_000_007, MOST]) {
            let [multiplier, shift] = reciprocal(divisor);
            let multiple = MOST / divisor * divisor;
            for x in [0, divisor - 1, divisor, multiple - 1, multiple, MOST] {
                let quotient = (u64::from(x) * u64::from(multiplier)) >> shift;
                assert_eq!(quotient, u64::from(x / divisor), "{x} / {divisor}");
            }
        }
    }
}
