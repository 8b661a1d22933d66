//! How a problem's tiles are dealt to workers. `kernels/scheduler.h` walks the result.

use crate::{
    kernel::reduce::slot_sides,
    plan::spread::Spread,
    problem::{dtype::DType, groups::Cut, product::Problem},
    solution::derive::{Solution, Split},
};

/// A launch is a list of jobs: whole tiles first, then equal shares of the other tiles'
/// iterations laid end to end. Shares leave partial sums that the reduce kernel adds in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// How a thin kernel's block is laid over the problem.
    pub spread: Spread,
    /// The rows and columns of D in a worker's tile.
    pub tile: [u32; 2],
    /// Worker tiles along m.
    pub tiles_m: u32,
    /// Worker tiles along n.
    pub tiles_n: u32,
    /// Main-loop iterations that cover k.
    pub iterations: u32,
    /// Tiles that one worker finishes alone.
    pub whole_tiles: u32,
    /// Tiles that are cut into shares.
    pub shared_tiles: u32,
    /// The number of shares.
    pub shares: u32,
    /// Iterations in a share.
    pub share_iterations: u32,
    /// Iterations from one shared tile to the next: `iterations`, padded when slices must align.
    pub tile_pitch: u32,
    /// Workers that run at once.
    pub workers: u32,
}

/// Kernels count tiles and iterations in 32 bits.
const MAX_COUNT: u64 = i32::MAX as u64;

/// The longest k at which an i32 holds any sum of i8 products, each of which is at most 2^14.
pub(super) const MAX_I32_DEPTH: u32 = (1 << 17) - 1;

impl Schedule {
    /// Deals out a problem, unless it has more tiles than a kernel can count.
    #[inline(always)]
    pub fn new(solution: &Solution, problem: &Problem, workers: u32) -> Option<Self> {
        let spread =
            if solution.is_thin() { Spread::new(solution, problem, workers) } else { Spread::ONE };
        let tile @ [tile_m, tile_n] =
            [0, 1].map(|side| solution.worker_tile()[side] * spread.lanes[side]);
        let depth = solution.worker_depth() * spread.lanes[2];
        let entries = match spread.entries {
            1 => problem.batch,
            together => (problem.batch as u32).div_ceil(together).into(),
        };
        let (tiles_m, tiles_n) =
            ((problem.m as u32).div_ceil(tile_m), (problem.n as u32).div_ceil(tile_n));
        // `kernels/groups.h` gives each group, and what lies past the last, a strip to spare.
        let strips = |length: u64, side: u32| length / u64::from(side) + entries + 1;
        let tiles = match problem.cut() {
            Some(Cut::M) => strips(problem.m, tile_m) * u64::from(tiles_n),
            Some(Cut::N) => strips(problem.n, tile_n) * u64::from(tiles_m),
            _ => (u64::from(tiles_m) * u64::from(tiles_n)).saturating_mul(entries),
        };
        let tiles = (tiles <= MAX_COUNT).then_some(tiles as u32)?;
        let iterations = (problem.k as u32).div_ceil(depth);
        let whole = Self {
            spread,
            tile,
            tiles_m,
            tiles_n,
            iterations,
            whole_tiles: tiles,
            shared_tiles: 0,
            shares: 0,
            share_iterations: 1,
            tile_pitch: 1,
            workers,
        };
        let split = match problem.k > MAX_I32_DEPTH.into() && solution.sum() == DType::I32 {
            true => {
                Self::split_against_overflow(solution, [iterations, depth], workers / tiles.max(1))
            }
            false => solution.split,
        };
        let (shared_tiles, slices) = match split {
            Split::None => (0, 1),
            Split::Slices(slices) => (tiles, slices),
            Split::Stream => (tiles % workers, workers / (tiles % workers).max(1)),
        };
        // A slot holds one entry's sums.
        if shared_tiles == 0 || iterations < 2 || spread.entries > 1 {
            return Some(whole);
        }
        // Slices that end with their tiles write half as many partial sums as shares that
        // straddle tiles, which is worth a few idle workers.
        let aligned = split != Split::Stream || 8 * shared_tiles * slices >= 7 * workers;
        let share_iterations = match aligned {
            true => iterations.div_ceil(slices),
            false => {
                (u64::from(shared_tiles) * u64::from(iterations)).div_ceil(workers.into()) as u32
            }
        };
        if share_iterations == iterations {
            return Some(whole);
        }
        let tile_pitch =
            if aligned { iterations.next_multiple_of(share_iterations) } else { iterations };
        let total = u64::from(shared_tiles) * u64::from(tile_pitch);
        (total <= MAX_COUNT).then_some(Self {
            whole_tiles: tiles - shared_tiles,
            shared_tiles,
            shares: (total as u32).div_ceil(share_iterations),
            share_iterations,
            tile_pitch,
            ..whole
        })
    }

    /// Slices whose i32 sums cannot overflow. The reduction adds them in 64 bits.
    #[cold]
    fn split_against_overflow(
        solution: &Solution,
        [iterations, depth]: [u32; 2],
        workers_per_tile: u32,
    ) -> Split {
        let wanted = match solution.split {
            Split::None => 1,
            Split::Slices(slices) => slices,
            Split::Stream => workers_per_tile,
        };
        Split::Slices(wanted.max(iterations.div_ceil(MAX_I32_DEPTH / depth)))
    }

    /// What a grouped problem's jobs are likely to come to, as a schedule of
    /// [its even groups](Problem::evenly_grouped). Real ones end half way through a tile, on average.
    pub(crate) fn for_even_groups(mut self, problem: &Problem) -> Self {
        let (Some(cut), even) = (problem.cut(), problem.evenly_grouped()) else { return self };
        let count = match cut {
            Cut::M => &mut self.tiles_m,
            Cut::N => &mut self.tiles_n,
            Cut::K => &mut self.iterations,
        };
        let groups = even.batch as f32;
        let spare = if problem.batch > 1 { 0.5 } else { 0.0 };
        let each = (*count as f32 / groups + spare).max(1.0);
        *count = each.round() as u32;
        if cut != Cut::K {
            let across = if cut == Cut::M { self.tiles_n } else { self.tiles_m };
            self.whole_tiles = (each * groups * across as f32) as u32;
        }
        self
    }

    /// Whole tiles and shares.
    pub fn jobs(&self) -> u32 {
        self.whole_tiles + self.shares
    }

    /// Whether some share ends one tile and begins another.
    pub(crate) fn straddles(&self) -> bool {
        !self.tile_pitch.is_multiple_of(self.share_iterations)
    }

    /// The sides of a slot for partial sums.
    pub(crate) fn slot_sides(&self) -> [u32; 2] {
        slot_sides(self.tile)
    }

    /// The size of a slot, with any gate's sums.
    pub(crate) fn slot_bytes(&self, solution: &Solution) -> u32 {
        let [rows, columns] = self.slot_sides();
        rows * columns * solution.family.gating.products() * solution.sum().bytes() as u32
    }

    /// Tiles of partial sums that the workspace holds. Share s of shared tile t has slot s + t.
    pub fn slots(&self) -> u32 {
        (self.shares + self.shared_tiles).saturating_sub(1)
    }
}
