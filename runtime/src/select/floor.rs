//! A bound below a candidate's predicted time that takes no division, so that most candidates
//! need no schedule.

use bytemuck::{Pod, Zeroable};

use crate::{
    arch::Limits,
    plan::fit::Input,
    problem::product::Problem,
    select::model::{Costs, Terms, Work, output_megabytes, stored_rows, total_us, uncached_share},
    solution::derive::{Design, Solution, Split},
};

/// What the bound needs of a problem.
pub(super) struct Demand {
    /// m, n and k.
    sizes: [f32; 3],
    batch: f32,
    /// See [`stored_rows`].
    stored_m: f32,
    /// One row of every entry of A, or one column of B's.
    row_megabytes: f32,
    output_megabytes: f32,
    uncached_share: f32,
    /// What TMA cannot read in place.
    repacked_megabytes: f32,
}

impl Demand {
    pub(super) fn new(problem: &Problem, inputs: &[Option<Input>; 3]) -> Self {
        // Groups are few enough to price every candidate, so they get the bound of no entries.
        let batch = if problem.groups().is_some() { 0.0 } else { problem.batch as f32 };
        let [m, n, k] = problem.product_sizes().map(|size| size as f32);
        let repacked =
            inputs.iter().flatten().filter(|_| !problem.is_empty()).map(Input::least_tma_copy);
        let stored_m = stored_rows(problem, m);
        Self {
            sizes: [m, n, k],
            batch,
            stored_m,
            row_megabytes: k * batch * problem.input().bytes() as f32 * 1e-6,
            output_megabytes: output_megabytes(problem) * batch.min(1.0),
            uncached_share: uncached_share(
                (stored_m + n) * k * problem.input().bytes() as f32 * 1e-6,
            ),
            repacked_megabytes: repacked.map(|bytes| bytes as f32 * 1e-6).sum(),
        }
    }
}

/// What it needs of a candidate. Inverses are a little low, so that rounding cannot raise the bound.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Floor {
    costs: Terms,
    /// Of the worker's tile.
    inverse_sides: [f32; 3],
    /// Of the workers, and of those that have compute units to themselves.
    inverse_lanes: [f32; 2],
    /// The block's m and n, and the inverse of their sum.
    sides: [f32; 3],
    /// Blocks of a worker over compute units.
    share: f32,
    /// 1 or 0.
    splits: f32,
    tma: f32,
}

const FIELDS: usize = size_of::<Floor>() / size_of::<f32>();

impl Floor {
    fn new(solution: &Solution, costs: &Costs, limits: &Limits) -> Self {
        let ([m, n], workers) = (solution.worker_tile(), solution.workers(limits));
        let ([rows, columns, _], depth) = (solution.tile, solution.worker_depth());
        let inverse = |count: u32| 0.9999 / count as f32;
        // Every thread of a thin kernel may have a tile, and their shares of k may be uneven.
        let per_tile = if solution.is_thin() { inverse(solution.footprint.threads) } else { 1.0 };
        Self {
            costs: bytemuck::cast(costs.0),
            inverse_sides: [m * solution.family.gating.products(), n, depth].map(inverse),
            inverse_lanes: [workers, (workers / solution.resident_blocks).max(1)]
                .map(|lanes| per_tile * inverse(lanes)),
            sides: [rows as f32, columns as f32, inverse(rows + columns)],
            share: per_tile
                * solution.footprint.cluster_blocks as f32
                * inverse(limits.compute_units),
            splits: f32::from(solution.split != Split::None || solution.is_thin()),
            tma: f32::from(matches!(solution.design, Design::Tma(_)) && !solution.is_sliced()),
        }
    }

    #[inline(always)]
    fn us(&self, demand: &Demand) -> f32 {
        let ([m, n, _], [rows, columns, per_row]) = (demand.sizes, self.sides);
        let count = |axis: usize| round_up(demand.sizes[axis] * self.inverse_sides[axis]);
        let (tiles_m, tiles_n, trips) = (count(0), count(1), count(2));
        let all_tiles = tiles_m * tiles_n * demand.batch;
        let busiest = |inverse: f32| {
            let (even, whole) = (all_tiles * inverse, round_up(all_tiles * inverse));
            (trips * if self.splits > 0.0 { even } else { whole }, whole)
        };
        let (worker_iterations, worker_tiles) = busiest(self.inverse_lanes[0]);
        let (iterations, tiles) = busiest(self.inverse_lanes[1]);
        let cache_megabytes = (demand.stored_m * tiles_n + n * tiles_m) * demand.row_megabytes;
        let cost = &self.costs;
        let us: [f32; Work::TERMS] = bytemuck::cast(Terms {
            worker_iterations: cost.worker_iterations * worker_iterations,
            worker_tiles: cost.worker_tiles * worker_tiles,
            iterations: cost.iterations * iterations,
            tiles: cost.tiles * tiles,
            mean_iterations: cost.mean_iterations * all_tiles * trips * self.share,
            input_megabytes: cost.input_megabytes * (demand.stored_m + n) * demand.row_megabytes,
            output_megabytes: cost.output_megabytes * demand.output_megabytes,
            cache_megabytes: cost.cache_megabytes * cache_megabytes,
            launch: cost.launch,
            exposed_tiles: cost.exposed_tiles * tiles,
            loaded_iterations: cost.loaded_iterations
                * (rows.min(m) + columns.min(n))
                * per_row
                * iterations,
            uncached_megabytes: cost.uncached_megabytes * cache_megabytes * demand.uncached_share,
            repack: cost.repack * self.tma * f32::from(demand.repacked_megabytes > 0.0),
            repacked_megabytes: cost.repacked_megabytes * self.tma * demand.repacked_megabytes,
            // The compiler drops an addition of -0, but not one of 0.
            ..bytemuck::cast([-0.0f32; Work::TERMS])
        });
        0.9999 * total_us(|term| us[term])
    }
}

/// Some candidates' floors, field by field, so that the compiler works out several at once.
#[derive(Debug)]
pub(super) struct Floors([[f32; Self::COUNT]; FIELDS]);

impl Floors {
    pub(super) const COUNT: usize = 64;

    pub(super) fn new<'a>(
        candidates: impl Iterator<Item = (&'a Solution, &'a Costs)>,
        limits: &Limits,
    ) -> Self {
        let mut fields = [[0.0; Self::COUNT]; FIELDS];
        for (index, (solution, costs)) in candidates.enumerate() {
            let floor: [f32; FIELDS] = bytemuck::cast(Floor::new(solution, costs, limits));
            fields.iter_mut().zip(floor).for_each(|(field, value)| field[index] = value);
        }
        Self(fields)
    }

    /// The bounds of at least the first `count`.
    pub(super) fn us(&self, count: usize, demand: &Demand) -> [f32; Self::COUNT] {
        let mut bounds = [0.0; Self::COUNT];
        for (index, bound) in bounds.iter_mut().enumerate().take(count.next_multiple_of(4)) {
            let floor: [f32; FIELDS] = std::array::from_fn(|field| self.0[field][index]);
            *bound = bytemuck::cast::<_, Floor>(floor).us(demand);
        }
        bounds
    }
}

/// At most `x.ceil()`, which is a library call on x86-64.
#[inline(always)]
fn round_up(x: f32) -> f32 {
    const NO_FRACTION: f32 = (1 << 23) as f32;
    x + 0.499 + NO_FRACTION - NO_FRACTION
}
