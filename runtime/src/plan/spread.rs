//! How the threads of a thin kernel's block are spread over a problem.

use crate::{
    kernel::args::{Divisor, GemmArgs, ThinArgs},
    problem::{layout::Matrix, product::Problem},
    solution::{
        derive::{Solution, Split},
        thin::Thin,
    },
};

/// How many of its solution's tiles a worker takes at once along each axis. In a thin kernel each
/// is one thread's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spread {
    /// Along m, n and k.
    pub lanes: [u32; 3],
    /// Along the batch.
    pub entries: u32,
}

/// Lanes that read neighbouring addresses together.
const COALESCED: u32 = 32;
/// The lanes whose runs make up a cache line.
const LINE: u32 = 8;
/// The least that a cache writes at once.
const SECTOR_BYTES: u32 = 32;

/// The side of the factor whose loads matter most. Long columns of D count for A.
fn long_side(problem: &Problem) -> usize {
    usize::from(problem.m < problem.n.min(128))
}

/// The fewest lanes, up to `most`, that cover `count` in as few turns as `most` do.
fn balanced(count: u32, most: u32) -> u32 {
    if count <= most { count } else { count.div_ceil(count.div_ceil(most)) }
}

impl Spread {
    /// That of the other loops.
    pub const ONE: Self = Self { lanes: [1; 3], entries: 1 };

    /// Lanes go first where they make loads coalesce, then over D, and then along k or the batch.
    pub(crate) fn new(solution: &Solution, problem: &Problem, workers: u32) -> Self {
        let (tile, sizes) = (solution.result_tile(), problem.sizes());
        let counts = [0, 1, 2].map(|axis| (sizes[axis] as u32).div_ceil(tile[axis]).max(1));
        let (side, threads) = (long_side(problem), solution.footprint.threads);
        let (long, short, steps) = (counts[side], counts[1 - side], counts[2]);
        let k_major = solution.family.trans.k_major()[side];

        // Stores run along m, so rows get more lanes than columns do.
        let short_lanes = balanced(short, if side == 1 { COALESCED } else { LINE });
        let room = threads / short_lanes;
        // Lanes along k cost a sum at the end, which pays less the more a thread's loads are shared.
        let coalescing = (COALESCED / (short_lanes * short_lanes)).max((steps / 8).min(4));
        let least_k_lanes = if k_major { coalescing.clamp(1, steps.min(room)) } else { 1 };
        // With few tiles, and no split to make more, a block takes less of D and more of k.
        let strips = problem.batch.max(1) * u64::from(short.div_ceil(short_lanes));
        let per_worker = |count: u64| count.div_ceil(workers.into()).min(threads.into()) as u32;
        let mut most = room / least_k_lanes;
        if solution.split == Split::None {
            let filling = per_worker(strips.saturating_mul(long.into())).next_power_of_two();
            most = most.min(filling.max(room / steps).max(if k_major { 1 } else { LINE }));
        }
        let long_lanes = match balanced(long, most) {
            lanes if lanes == long || k_major || lanes < LINE => lanes,
            lanes => lanes.next_multiple_of(LINE).min(most / LINE * LINE),
        };

        let room = room / long_lanes;
        // A k that is long enough to need a split must leave each entry a block of its own.
        let entries = match steps / 4 >= room {
            true => 1,
            false => per_worker(strips.saturating_mul(long.div_ceil(long_lanes).into()))
                // Blocks that are nearly empty only take longer to start.
                .max(room / 4 / steps)
                .min(room / least_k_lanes)
                .min(problem.batch.max(1) as u32),
        };
        let mut lanes = [short_lanes, short_lanes, (room / entries).min(steps)];
        lanes[side] = long_lanes;
        Self { lanes, entries }
    }
}

/// What a thin kernel's loads of one factor are like.
pub(crate) struct Loads {
    pub vectors: bool,
    /// The cache lines that a wave touches for each element, as a share of one for each lane.
    pub scatter: f32,
}

impl Thin {
    pub(crate) fn loads(&self, problem: &Problem, matrix: Matrix, spread: Spread) -> Loads {
        let (side, vectors) = (matrix.side(), self.reads_vectors(problem, matrix));
        let operand = &self.operands[side];
        let [rows, columns, k] = spread.lanes.map(|lanes| lanes as f32);
        // The lanes of one wave along each axis.
        let mut left = COALESCED as f32;
        let mut take = |lanes: f32| {
            let taken = lanes.min(left);
            left /= taken;
            taken
        };
        let k_first = self.operands[long_side(problem)].k_major;
        let wave = match k_first {
            true => {
                let [k, rows, columns] = [k, rows, columns].map(&mut take);
                [rows, columns, k]
            }
            false => [rows, columns, k].map(&mut take),
        };
        let (along, across) =
            if operand.k_major { (wave[2], wave[side]) } else { (wave[side], wave[2]) };
        let bytes = problem.input().bytes() as f32;
        let lines_of = |elements: f32| (elements * bytes / 128.0).max(1.0);
        // Short columns share lines, and so do the entries of small matrices.
        let [line_run, k_run] = [operand.run, self.k_run].map(|run| run as f32);
        let (along_run, across_run) =
            if operand.k_major { (k_run, line_run) } else { (line_run, k_run) };
        let pitch = problem.layout(matrix).ld as f32 * across_run;
        let entry = (across * lines_of(along_run * along)).min(lines_of(across * pitch));
        let lines =
            (left * entry).min(lines_of(left * problem.layout(matrix).stride as f32).max(entry));
        let per_load = if vectors { operand.vector } else { 1 };
        Loads { vectors, scatter: lines / (COALESCED * per_load) as f32 }
    }

    /// The bytes of the sectors that a wave's store touches, over those that it writes.
    pub(crate) fn store_scatter(&self, problem: &Problem, spread: Spread) -> f32 {
        let bytes = problem.output.bytes() as u32;
        let [rows, columns, _] = spread.lanes;
        let run = self.run_rows.min(problem.m as u32).max(1);
        let whole_runs = (problem.m | problem.d.ld).is_multiple_of(self.run_rows.into());
        let (stored, covered) = (if whole_runs { run } else { 1 }, rows * run);
        // Where the lanes cover a column, those of the next one carry on from them.
        let carries_on = u64::from(covered) >= problem.d.ld && self.operands[1].run == 1;
        let adjacent = covered * if carries_on { columns } else { 1 };
        let spanned = SECTOR_BYTES.max(adjacent * bytes);
        (spanned * run) as f32 / (adjacent * bytes * stored) as f32
    }

    /// Whether every load of a factor can be a vector, none of which would straddle a column's end.
    fn reads_vectors(&self, problem: &Problem, matrix: Matrix) -> bool {
        let vector = self.operands[matrix.side()].vector;
        problem.column_alignment(matrix) >= vector * problem.input().bytes() as u32
            && problem.extent(matrix)[0] & u64::from(vector - 1) == 0
    }
}

impl ThinArgs {
    pub(super) fn new(thin: &Thin, problem: &Problem, spread: Spread, gemm: GemmArgs) -> Self {
        let [rows, columns, k] = spread.lanes;
        let k_lanes = if thin.operands[long_side(problem)].k_major { [k, 1] } else { [1, k] };
        let [inner_k_lanes, outer_k_lanes] = k_lanes.map(Divisor::new);
        let [a_vectors, b_vectors, gate_vectors] =
            Matrix::FACTORS.map(|matrix| thin.reads_vectors(problem, matrix).into());
        Self {
            gemm,
            inner_k_lanes,
            row_lanes: Divisor::new(rows),
            column_lanes: Divisor::new(columns),
            outer_k_lanes,
            entry_lanes: spread.entries,
            batch: problem.batch as u32,
            a_vectors,
            b_vectors,
            gate_vectors,
            unused: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Arch, DType, Parameters, Trans,
        solution::{derive::Design, parameters::MainLoop},
    };

    #[test]
    fn stores_scatter_where_few_lanes_share_a_column() {
        let scatter = |sizes, width| {
            let problem = Problem::new(DType::F32, Trans::default(), sizes).with_batch(100_000);
            let given = Parameters {
                main_loop: Some(MainLoop::Thin),
                vector_width: Some([width; 2]),
                ..Parameters::tile([4, 8, 1])
            };
            let solution = Solution::new(Arch::SM_90, problem.family(), &given).unwrap();
            let Design::Thin(thin) = &solution.design else { panic!("{}", solution.name) };
            thin.store_scatter(&problem, Spread::new(&solution, &problem, 264))
        };
        // Two lanes write 8 bytes of a sector, or with vectors all 32.
        assert_eq!(scatter([8, 8, 1], 1), 4.0);
        assert_eq!(scatter([8, 8, 1], 4), 1.0);
        assert_eq!(scatter([256, 8, 1], 1), 1.0);
        // Runs that are not aligned go out an element at a time.
        assert_eq!(scatter([255, 8, 1], 4), 4.0);
    }
}
