//! The cost model: a launch's time from what its schedule asks of the device.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::{
    arch::Limits,
    kernel::{group_tiling::GroupTiling, reduce::Reduction},
    plan::fit::Fit,
    problem::{groups::Cut, layout::Matrix, product::Problem},
    solution::derive::{Design, Solution},
};

/// Declares the terms. Stored costs go by these names, so a term whose meaning changes needs a new one.
macro_rules! terms {
    (
        kernel { $($(#[$kernel_doc:meta])* $kernel:ident,)* }
        passes { $($(#[$pass_doc:meta])* $pass:ident,)* }
    ) => {
        /// The model's terms: amounts in a [`Work`], and microseconds for each in a [`Costs`].
        /// Iterations and tiles are the busiest compute unit's unless named otherwise.
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        #[repr(C)]
        pub(super) struct Terms {
            $($(#[$kernel_doc])* pub $kernel: f32,)*
            $($(#[$pass_doc])* pub $pass: f32,)*
        }

        impl Work {
            /// Each term's name.
            pub const NAMES: &[&str] = &[$(stringify!($kernel),)* $(stringify!($pass),)*];
            /// The terms for which each kernel has costs of its own.
            pub const KERNEL_TERMS: Range<usize> = 0..[$(stringify!($kernel)),*].len();
            /// The terms of the passes, which cost the same whichever kernel they serve.
            pub const PASS_TERMS: Range<usize> = Self::KERNEL_TERMS.end..Self::TERMS;
        }
    };
}

terms! {
    kernel {
        // Three things overlap, so they add in quadrature. First, one worker's latency.
        worker_iterations,
        worker_tiles,
        // Then arithmetic. The mean counts because a power limit slows a full device.
        iterations,
        tiles,
        mean_iterations,
        // Then memory.
        input_megabytes,
        output_megabytes,
        cache_megabytes,

        // The rest add.
        launch,
        /// The grid leaves no room for the next kernel to start early.
        crowding,
        exposed_tiles,
        /// D's columns do not start on 16 bytes.
        misaligned_tiles,
        /// Loads straddle cache lines, or a thin kernel's are not vectors.
        misaligned_iterations,
        /// Loads run along m or n, or a thin kernel's are scattered over cache lines.
        transposed_iterations,
        /// Counts less where the matrix is narrower than the tile.
        loaded_iterations,
        /// Read by shares at different k, which cannot use each other's cache lines.
        straddling_megabytes,
        /// Read from inputs that outgrow the cache.
        uncached_megabytes,
        /// Partial sums, which the kernel writes in its own way.
        partial_megabytes,
        /// What a thin kernel's stores leave unwritten in the sectors that they touch.
        scattered_megabytes,
        /// Over half of the compute units have a block.
        filling,
        /// A worker's share ends one tile and begins another.
        straddle,
        /// Tiles that the kernel itself takes through a costly activation.
        activated_tiles,
        /// The same, as far as k is too short for the next tile to hide that.
        exposed_activated_tiles,
    }
    passes {
        repack,
        repacked_megabytes,
        transposed_megabytes,
        reduction,
        /// The partial sums that are added for each tile.
        slices,
        /// A reduction costs less after a repack, which has already drawn the launch out.
        reduction_without_repack,
        /// The slicing pass, and the native kernel that stands by.
        slicing,
        sliced_megabytes,
    }
}

/// One solution's costs. A sweep fits them to its timings; without one they come from
/// [`Costs::modelled`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Costs(pub [f32; Work::TERMS]);

/// What a launch asks of the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work([f32; Self::TERMS]);

/// How far some inputs outgrow the caches of today's devices.
pub(super) fn uncached_share(megabytes: f32) -> f32 {
    (megabytes / 40.0).min(1.0)
}

/// The rows of A and any gate, counted as rows of B's type that take as many bytes.
pub(super) fn stored_rows(problem: &Problem, rows: f32) -> f32 {
    problem.a.packing.map_or(rows, |packing| rows * packing.format().bits() as f32 / 16.0)
}

/// D, and any C and `aux`.
pub(super) fn output_megabytes(problem: &Problem) -> f32 {
    let [m, n, batch] = [problem.m, problem.n, problem.batch].map(|size| size as u32 as f32);
    m * n * batch * (problem.output_passes() * problem.output.bytes() as u32) as f32 * 1e-6
}

impl Work {
    /// The number of terms.
    pub const TERMS: usize = size_of::<Terms>() / size_of::<f32>();

    /// Counts the work.
    #[inline(always)]
    pub fn new(solution: &Solution, problem: &Problem, fit: &Fit, limits: &Limits) -> Self {
        match problem.cut() {
            None => Self::of_batch(solution, problem, fit, limits),
            Some(cut) => Self::of_groups(solution, problem, cut, fit, limits),
        }
    }

    /// Only the device knows the groups' sizes, so this is the work of likely ones.
    #[inline(never)]
    fn of_groups(
        solution: &Solution,
        problem: &Problem,
        cut: Cut,
        fit: &Fit,
        limits: &Limits,
    ) -> Self {
        let schedule = fit.schedule.for_even_groups(problem);
        let work =
            Self::of_batch(solution, &problem.evenly_grouped(), &Fit { schedule, ..*fit }, limits);
        let mut terms: Terms = bytemuck::cast(work.0);
        let GroupTiling { strip, strip_step, .. } = GroupTiling::of(solution);
        if strip_step < strip {
            // The tile narrows to the columns that it has, but still loads all of its rows.
            let strips = (schedule.whole_tiles / schedule.tiles_m.max(1)).max(1) as f32;
            let columns = problem.sizes()[cut as usize] as f32 / strips + strip_step as f32 / 2.0;
            let rows = solution.tile[0] as f32;
            let share =
                (columns / strip as f32).clamp(rows / (rows + solution.tile[1] as f32), 1.0);
            for term in [&mut terms.iterations, &mut terms.mean_iterations, &mut terms.tiles] {
                *term *= share;
            }
        }
        terms.into()
    }

    #[inline(always)]
    fn of_batch(solution: &Solution, problem: &Problem, fit: &Fit, limits: &Limits) -> Self {
        let schedule = &fit.schedule;
        let busiest = |lanes: u32| {
            let (whole, shares) = (
                schedule.whole_tiles.div_ceil(lanes) as f32,
                schedule.shares.div_ceil(lanes) as f32,
            );
            (
                whole * schedule.iterations as f32 + shares * schedule.share_iterations as f32,
                whole + shares,
            )
        };
        let (worker_iterations, worker_tiles) = busiest(schedule.workers);
        let (iterations, tiles) = match solution.resident_blocks {
            1 => (worker_iterations, worker_tiles),
            resident => busiest((schedule.workers / resident).max(1)),
        };
        let all_tiles = (schedule.whole_tiles + schedule.shared_tiles).max(1) as f32;
        let [m, n, k] = problem.product_sizes().map(|size| size as u32 as f32);
        let batch = problem.batch as u32 as f32;
        let row_megabytes = k * problem.input().bytes() as f32 * 1e-6;
        // Each thread of a thin kernel reads for itself.
        let [rows, columns, _] = schedule.spread.lanes;
        let readers = [schedule.tiles_n * columns, schedule.tiles_m * rows];
        let stored_m = stored_rows(problem, m);
        let cache_megabytes =
            (stored_m * readers[0] as f32 + n * readers[1] as f32) * batch * row_megabytes;
        let uncached = cache_megabytes * uncached_share((stored_m + n) * row_megabytes);
        let straddles = schedule.straddles();
        // Shares that are out of step keep every entry's inputs in use at once.
        let input_megabytes = (stored_m + n) * batch * row_megabytes;
        let straddling = cache_megabytes * uncached_share(input_megabytes);

        let [mut misaligned, mut transposed, mut loaded, mut repacked, mut turned] = [0.0; 5];
        for (side, (matrix, size)) in [(Matrix::A, m), (Matrix::B, n)].into_iter().enumerate() {
            let (rows, repack) = (solution.tile[side] as f32, fit.repacks[side]);
            let pitch = repack.map_or(
                problem.layout(matrix).ld.wrapping_mul(problem.dtype(matrix).bytes() as u64),
                |repack| repack.column_pitch,
            );
            let straddling =
                [1.0, 0.5, 0.0][usize::from(pitch % 32 == 0) + usize::from(pitch % 128 == 0)];
            let across = |k_major| if k_major { 0.0 } else { rows.max(64.0) };
            let (unaligned, against_the_grain) = match &solution.design {
                Design::Staged(staged) => (straddling, across(staged.operands[side].k_major)),
                Design::Tma(tma) => (straddling, across(tma.operands[side].k_major)),
                Design::Thin(thin) => {
                    let loads = thin.loads(problem, matrix, schedule.spread);
                    (f32::from(!loads.vectors), rows.min(size) * loads.scatter)
                }
            };
            misaligned += rows * unaligned;
            transposed += against_the_grain;
            loaded += rows.min(size);
        }
        for repack in fit.repacks.iter().flatten() {
            let megabytes = repack.bytes() as i64 as f32 * 1e-6;
            repacked += megabytes;
            turned += if repack.transpose { megabytes } else { 0.0 };
        }
        let (repacked, sliced) = if fit.sliced { (0.0, repacked) } else { (repacked, 0.0) };
        let per_row = iterations / (solution.tile[0] + solution.tile[1]) as f32;
        let (cluster, units) =
            (solution.footprint.cluster_blocks as f32, limits.compute_units as f32);
        let d_bytes = problem.d.ld.wrapping_mul(problem.output.bytes() as u64)
            | u64::from(problem.d.alignment);
        let slot_lanes = if solution.is_thin() { Reduction::TREE_LANES } else { 1 };
        let activated_tiles = match problem.epilogue.activation.is_costly() {
            true => tiles * schedule.whole_tiles as f32 / all_tiles,
            false => 0.0,
        };
        Self::from(Terms {
            worker_iterations,
            worker_tiles,
            iterations,
            tiles,
            mean_iterations: all_tiles * cluster * schedule.iterations as f32 / units,
            input_megabytes,
            output_megabytes: output_megabytes(problem),
            cache_megabytes,
            launch: 1.0,
            crowding: f32::from(schedule.jobs() > schedule.workers / 2),
            // A thin kernel's lanes along k add their sums in a tree.
            exposed_tiles: tiles
                * (1 + schedule.spread.lanes[2].next_power_of_two().ilog2()) as f32,
            misaligned_tiles: if d_bytes.is_multiple_of(16) { 0.0 } else { tiles },
            misaligned_iterations: misaligned * per_row,
            transposed_iterations: transposed * per_row,
            loaded_iterations: loaded * per_row,
            straddling_megabytes: if straddles {
                straddling * schedule.shared_tiles as f32 / all_tiles
            } else {
                0.0
            },
            uncached_megabytes: uncached,
            repack: f32::from(repacked > 0.0),
            repacked_megabytes: repacked,
            transposed_megabytes: turned,
            reduction: f32::from(schedule.shares > 0),
            partial_megabytes: fit.partial_bytes as i64 as f32 * 1e-6,
            slices: schedule.shares as f32 / (schedule.shared_tiles.max(1) * slot_lanes) as f32,
            scattered_megabytes: match &solution.design {
                Design::Thin(thin) => {
                    output_megabytes(problem) * (thin.store_scatter(problem, schedule.spread) - 1.0)
                }
                _ => 0.0,
            },
            filling: f32::from(schedule.jobs() as f32 * cluster > units / 2.0),
            straddle: f32::from(straddles),
            activated_tiles,
            exposed_activated_tiles: activated_tiles * (1.0 - k / 1024.0).max(0.0),
            reduction_without_repack: f32::from(schedule.shares > 0 && repacked == 0.0),
            slicing: f32::from(fit.sliced),
            sliced_megabytes: sliced,
        })
    }

    /// Whether the launch asks for any of a term.
    pub fn has(&self, term: usize) -> bool {
        self.0[term] > 0.0
    }

    /// What the compute units read from the cache.
    pub fn cache_megabytes(&self) -> f32 {
        bytemuck::cast::<_, Terms>(self.0).cache_megabytes
    }
}

impl From<Terms> for Work {
    fn from(terms: Terms) -> Self {
        Self(bytemuck::cast(terms))
    }
}

impl Costs {
    /// The predicted time.
    #[inline(always)]
    pub fn predict_us(&self, work: &Work) -> f32 {
        total_us(|term| self.0[term] * work.0[term])
    }
}

/// A launch's time, from that of each term.
#[inline(always)]
pub(super) fn total_us(us: impl Fn(usize) -> f32) -> f32 {
    let sum = |terms: Range<usize>| terms.map(&us).sum::<f32>();
    let overlapping = [sum(0..2), sum(2..5), sum(5..8)];
    overlapping.iter().map(|time| time * time).sum::<f32>().sqrt() + sum(8..Work::TERMS)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arch, DType, Parameters, Trans};

    #[test]
    fn straddling_shares_of_a_batch_miss_the_cache_though_one_entry_would_fit() {
        let problem = Problem::new(DType::F64, Trans::LAYOUTS[2], [64, 256, 3072]).with_batch(12);
        let given = Parameters { stream_k: Some(true), ..Parameters::tile([32, 128, 32]) };
        let solution = Solution::new(Arch::SM_90, problem.family(), &given).unwrap();
        let limits = Arch::SM_90.limits();
        let fit = solution.fit(&problem, &limits, u64::MAX).unwrap();
        let terms: Terms = bytemuck::cast(Work::new(&solution, &problem, &fit, &limits).0);
        assert!(terms.straddling_megabytes > 0.99 * terms.cache_megabytes, "{terms:?}");
    }
}
