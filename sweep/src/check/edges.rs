//! The built-in cases: the edges of each kernel's own tile.

use std::{collections::BTreeMap, sync::Arc};

use macrotile_runtime::{
    Activation::{Gelu, GeluErf, Relu, Silu},
    Axis::{Column, Row},
    Batching::{self, Pointers, Strided},
    Complex64, Context, Cut, Fusion, Gating, Matrix, Op, Scaling, Solution, Trans,
};

use crate::check::{
    agreement::agreement_tasks,
    case::{Case, Data::Reals},
    fusions::own_fusion,
    routing::Routing,
    suite::Task,
};

/// The emulator is spared a case whose tiles add up to more products than this.
const EMULATED_PRODUCTS: u64 = 1 << 26;

/// The nearest sizes that a solution's stated range and multiples allow.
pub(super) fn within_range(solution: &Solution, sizes: [u64; 3]) -> [u64; 3] {
    [0, 1, 2].map(|axis| {
        let [least, most, multiple] =
            [solution.min_size, solution.max_size, solution.multiples].map(|x| u64::from(x[axis]));
        let raised = match sizes[axis] < least {
            true => sizes[axis] + least.next_multiple_of(solution.tile[axis].into()),
            false => sizes[axis],
        };
        raised.next_multiple_of(multiple).min(most / multiple * multiple)
    })
}

/// The m and n that one worker covers, and the k of one trip.
pub(super) fn tile_of(solution: &Solution) -> [u64; 3] {
    let [m, n] = solution.worker_tile();
    // A thin kernel's depends on the problem, so this is one of many.
    let [rows, columns] = if solution.is_thin() { [5, 3] } else { [1, 1] };
    [rows * m, columns * n, solution.worker_depth()].map(u64::from)
}

/// The trips that are in flight at once.
pub(super) fn pipeline_depth(solution: &Solution) -> u64 {
    u64::from(solution.parameters.stages.unwrap_or(1)) + 1
}

/// The trips that take a quantised kernel into a third block or group; 0 for any other.
pub(super) fn scaled_trips(solution: &Solution) -> u64 {
    let is_scaled = !solution.family.quantisation.is_none();
    if is_scaled { 2 * Scaling::BLOCK / u64::from(solution.tile[2]) + 1 } else { 0 }
}

/// Makes cases of a solution's family.
struct Maker<'a>(&'a Solution);

impl Maker<'_> {
    /// The sizes decide whether an interleaved gate comes first, and how large a packed group is.
    fn plain(&self, sizes: [u64; 3]) -> Case {
        let case = Case::tight(self.0.family, within_range(self.0, sizes));
        Case {
            gate_first: (sizes[2] + sizes[2] / u64::from(self.0.tile[2])).is_multiple_of(2),
            ..case.with_group_size(sizes.iter().sum())
        }
    }

    /// With these scalars, except that a gate leaves no C for beta.
    fn weighted(&self, sizes: [u64; 3], alpha: f64, beta: f64) -> Case {
        let beta = if self.0.family.gating.is_none() { beta } else { 0.0 };
        self.plain(sizes).with_scalars(alpha, beta).spread(Matrix::Gate)
    }

    /// With both scalars at work. Complex types get complex ones, and conjugate what they can.
    fn scaled(&self, sizes: [u64; 3]) -> Case {
        if !self.0.family.input.is_complex() {
            return self.weighted(sizes, 2.0, 3.0);
        }
        let conjugate =
            |op, bit| if op == Op::T && (sizes[0] + sizes[2]) & bit == 0 { Op::C } else { op };
        let Trans(a, b) = self.0.family.trans;
        self.plain(sizes)
            .with_scalars(Complex64::new(2.0, -1.0), Complex64::new(3.0, 0.5))
            .with_problem(|problem| {
                (problem.a.op, problem.b.op) = (conjugate(a, 1), conjugate(b, 2))
            })
    }

    /// Exact, ragged but aligned, and ragged and unaligned: between them, every path.
    fn essential(&self) -> Vec<Case> {
        if let Some(cut) = self.0.family.grouping.cut() {
            return Cutter::new(self, cut).essential();
        }
        let ([m, n, k], depth) = (tile_of(self.0), pipeline_depth(self.0));
        let vector = 16 / self.0.family.input.bytes() as u64;
        let short = |side: u64| ((side - 1) / vector * vector).max(vector);
        let whole = self.scaled([2 * m, n, (depth + 1) * k]).with_data(Reals);
        let ragged = self.scaled([m + vector, short(n), 2 * k + vector]);
        let unaligned = self.scaled([m - 1, n + 1, depth * k + 1]);
        vec![
            whole.fused(Row, Gelu).padded(16).with_aux(),
            ragged.fused(Column, Relu).with_wide_bias().with_device_scalars(),
            unaligned.misaligned(Matrix::Gate).misaligned(Matrix::D),
            self.plain([m + 1, n + 1, 1]),
        ]
        .into_iter()
        .chain(self.across_blocks())
        .collect()
    }

    /// For a quantised kernel: several blocks or groups along each axis, the last of them ragged.
    fn across_blocks(&self) -> Vec<Case> {
        let (k, side) = (scaled_trips(self.0) * tile_of(self.0)[2], Scaling::BLOCK + 16);
        let cases = [[side, 5, k + 48], [16, side, k + 1], [3, 2, 3 * k + 16]].into_iter().zip(0..);
        let case = |(sizes, choice): ([u64; 3], u64)| {
            let scales =
                [0, 1].map(|side| if side == choice { Scaling::Tensor } else { Scaling::Vector });
            self.plain(sizes).with_group_size(choice).with_scales(scales).with_data(Reals)
        };
        cases.filter(|_| k > 0).map(case).collect()
    }

    fn all(&self, context: &Context) -> Vec<Case> {
        if let Some(cut) = self.0.family.grouping.cut() {
            return Cutter::new(self, cut).all(context);
        }
        let [m, n, k] = tile_of(self.0);
        let all_misaligned =
            |case: Case| case.clone().problem.matrices().fold(case, Case::misaligned);
        let pointers = if self.0.family.gating == Gating::Interleaved { Strided } else { Pointers };
        let mut cases = self.essential();
        cases.extend([
            self.plain([m, n, k]),
            self.scaled([m, n, 2 * k]).with_batch(2, pointers).with_aux().misaligned(Matrix::D),
            self.weighted([m, n, 0], 1.0, 2.0),
            self.weighted([m, n, k], 0.0, 0.0).fused(Column, Silu),
            self.weighted([m, n, k], 0.0, 2.0).with_bias(Row).with_device_scalars(),
            self.weighted([m, n, k], -1.0, 0.0).with_device_scalars(),
            self.plain([m + 1, n - 1, k - 1]).with_data(Reals).padded(64),
            self.scaled([m, n, k]).fused(Row, GeluErf).with_wide_bias().with_data(Reals),
            self.scaled([m, n, k]).with_aux().misaligned(Matrix::Aux),
            self.scaled([1, n + 1, k + 1]).padded(1),
            self.scaled([m + 1, 1, k]).with_data(Reals).fused(Column, Silu).misaligned(Matrix::A),
            self.scaled([1, 1, 2 * k + 1]).fused(Row, Relu).with_aux(),
            self.plain([8, 1, 9 * k]).with_data(Reals),
            self.weighted([8, 3, 9 * k], 0.0, 0.0).fused(Column, Relu).with_device_scalars(),
            self.plain([1, 1, 0]),
            self.weighted([3, 2, 5], 0.0, 2.0),
            all_misaligned(self.scaled([2, 4, 3]).fused(Row, Relu).with_batch(2, Strided)),
            all_misaligned(self.scaled([5, 3, 7]).with_batch(3, pointers).with_aux()),
            self.scaled([6, 5, 4]).with_batch(2, Strided).with_problem(|problem| {
                (problem.a.layout.stride, problem.b.layout.ld) = (0, 2);
            }),
        ]);
        if self.0.is_thin() {
            cases.extend(self.thin_shapes(pointers));
        }
        // Many tiles: past one band of the tile order, and more than a persistent grid holds.
        let workers = u64::from(self.0.workers(context.selector().limits()));
        let (band, bands_of_rows) =
            (self.0.tile_order.unsigned_abs().min(16), self.0.tile_order < 0);
        let [rows, columns] = if bands_of_rows { [band.into(), 1] } else { [1, band.into()] };
        let many = [
            (9, self.scaled([2 * m + 1, 2 * n + 1, 1])),
            (2 * u64::from(band + 1), self.plain([rows * m + 1, columns * n + 1, 2])),
            (2 * workers + 6, self.outnumbering(context, self.scaled([16, 5, 2 * k]))),
        ];
        cases.extend(self.affordable(context, many));
        if context.selector().limits().tma {
            let [plain, ragged, with_c, with_misaligned_c] = self.overlapping(context);
            let scales = [Scaling::Tensor; 2];
            let biased = with_c.with_bias(Row).with_wide_bias().with_scales(scales);
            cases.extend([plain, ragged, biased, with_misaligned_c]);
        }
        cases
    }

    /// Those of some cases, each with its tiles' trips, that the device has time for.
    fn affordable<const COUNT: usize>(
        &self,
        context: &Context,
        cases: [(u64, Case); COUNT],
    ) -> impl Iterator<Item = Case> {
        let (products, emulated) =
            (tile_of(self.0).iter().product::<u64>(), context.device().info().target.emulated);
        let affordable = move |trips| !emulated || trips * products <= EMULATED_PRODUCTS;
        cases.into_iter().filter(move |case| affordable(case.0)).map(|case| case.1)
    }

    /// Shapes that spread a thin kernel's threads along each axis, with and without vectors.
    fn thin_shapes(&self, pointers: Batching) -> [Case; 8] {
        [
            self.scaled([1030, 1, 70]).with_bias(Row),
            self.plain([2, 1100, 36]).with_data(Reals),
            self.scaled([3, 2, 20_001]).fused(Column, Relu),
            self.plain([8, 4, 4096]).with_batch(2, Strided),
            self.scaled([132, 40, 4]).with_aux(),
            self.scaled([3, 3, 3]).with_batch(1500, Strided).fused(Row, Relu),
            self.plain([4, 8, 40]).with_batch(700, Strided),
            self.scaled([5, 2, 9]).with_batch(700, pointers),
        ]
    }

    /// Cases in which a persistent block stores one tile while it multiplies the next: whole rows,
    /// ragged rows, an aligned C with ragged sides, and a misaligned C.
    fn overlapping(&self, context: &Context) -> [Case; 4] {
        let [m, n, k] = tile_of(self.0);
        let apart = |case| Case { in_place: false, ..case };
        [
            self.plain([m, n.min(72), 5 * k]),
            self.plain([m - 1, n.min(24), 5 * k]),
            self.scaled([m.max(32) - 16, n - 3, 5 * k]),
            apart(self.scaled([m, n.min(24), 6 * k])).misaligned(Matrix::C),
        ]
        .map(|case| self.outnumbering(context, case))
    }

    /// A batch with more tiles than there are workers. A solution's least size may be many already.
    fn outnumbering(&self, context: &Context, case: Case) -> Case {
        let ([m, n, _], workers) = (tile_of(self.0), self.0.workers(context.selector().limits()));
        let tiles = (case.problem.m / m).max(1) * (case.problem.n / n).max(1);
        case.with_batch(u64::from(workers + 3).div_ceil(tiles).max(2), Strided)
    }

    /// Cases for the kernel that has the solution's own fusion compiled in. The first is small.
    fn with_own_fusion(&self, context: &Context) -> Vec<Case> {
        let Some(fusion) = own_fusion(self.0) else { return Vec::new() };
        if let Some(cut) = self.0.family.grouping.cut() {
            return Cutter::new(self, cut).with_fusion(fusion, context);
        }
        let [m, n, k] = tile_of(self.0);
        let [plain, _, with_c, with_misaligned_c] = self.overlapping(context);
        let small = self.scaled([m + 16, n + 1, 2 * k]).with_data(Reals).with_device_scalars();
        let zeroed = self.weighted([m, n, k], 0.0, 0.0).with_device_scalars();
        vec![
            small.with_fusion(fusion, Column).with_wide_bias(),
            zeroed.with_fusion(fusion, Row),
            self.scaled([m - 1, n, 9 * k]).with_fusion(fusion, Row),
            plain.with_data(Reals).with_fusion(fusion, Row),
            with_c.with_fusion(fusion, Column),
            with_misaligned_c.with_fusion(fusion, Row).with_wide_bias(),
        ]
    }
}

/// Makes cases of a grouped solution's family.
struct Cutter<'a> {
    maker: &'a Maker<'a>,
    cut: Cut,
    tile: [u64; 3],
    /// The tile's length along the cut.
    side: u64,
}

impl<'a> Cutter<'a> {
    fn new(maker: &'a Maker, cut: Cut) -> Self {
        let tile = tile_of(maker.0);
        Self { maker, cut, tile, side: tile[cut as usize] }
    }

    /// Groups of these lengths, in a cut that is their total rounded up to a `multiple`. That takes
    /// its place among `sizes`.
    fn weighted(
        &self,
        mut sizes: [u64; 3],
        lengths: &[u64],
        multiple: u64,
        [alpha, beta]: [f64; 2],
    ) -> Case {
        sizes[self.cut as usize] = lengths.iter().sum::<u64>().max(1).next_multiple_of(multiple);
        let case = self.maker.weighted(sizes, alpha, beta);
        // A solution's own range may have shortened the cut.
        let (length, columns) =
            (case.problem.sizes()[self.cut as usize] as i32, case.problem.n / 2 + 1);
        let ends = Routing::of_sizes(lengths.iter().copied()).ends;
        case.with_ends(ends.into_iter().map(|end| end.min(length))).gathering_from(columns)
    }

    fn plain(&self, sizes: [u64; 3], lengths: &[u64], multiple: u64) -> Case {
        self.weighted(sizes, lengths, multiple, [1.0, 0.0])
    }

    fn scaled(&self, sizes: [u64; 3], lengths: &[u64], multiple: u64) -> Case {
        self.weighted(sizes, lengths, multiple, [2.0, 3.0])
    }

    /// Ragged, empty and single-line groups, and some that are whole tiles.
    fn ragged(&self) -> [u64; 6] {
        [self.side, 3, 0, 1, self.side + 9, self.side / 2 + 2]
    }

    /// More groups than a persistent grid has workers, so that each goes from one to another.
    fn crowd(&self, context: &Context) -> Vec<u64> {
        let workers = u64::from(self.maker.0.workers(context.selector().limits()));
        (0..2 * workers + 3).map(|group| group * 7 % 23).collect()
    }

    fn essential(&self) -> Vec<Case> {
        let ([m, n, k], side, ragged) = (self.tile, self.side, self.ragged());
        let depth = pipeline_depth(self.maker.0).max(scaled_trips(self.maker.0));
        let fused = self.scaled([m, n, 2 * k], &ragged, 16).with_data(Reals).fused(Row, Gelu);
        let scattered =
            self.scaled([m + 16, n + 16, k + 16], &[0, 5, 2 * side + 1], 16).scattered();
        let unaligned = self.scaled([m - 1, n + 1, k + 1], &[1, side, 7], 1);
        vec![
            self.plain([m, n, (depth + 1) * k], &ragged, 16).with_vectors_per_group(0),
            fused.with_vectors_per_group(0).padded(16).with_aux(),
            scattered
                .fused(Column, Relu)
                .with_wide_bias()
                .with_vectors_per_group(1)
                .with_device_scalars(),
            unaligned.misaligned(Matrix::Gate).misaligned(Matrix::D),
        ]
    }

    fn all(&self, context: &Context) -> Vec<Case> {
        let (tile @ [m, n, k], side, ragged) = (self.tile, self.side, self.ragged());
        let long = (pipeline_depth(self.maker.0) + 1) * side;
        let per_tensor = |case: Case, gap| {
            case.with_bias(Row).with_scales([Scaling::Tensor; 2]).with_vectors_per_group(gap)
        };
        let unsound = self.scaled(tile, &[2 * side + 5], 16).scattered();
        let mut cases = self.essential();
        cases.extend([
            self.plain(tile, &[side], 1),
            self.plain(tile, &[3, long + 2], 16).with_data(Reals),
            self.scaled(tile, &[0, 0], side + 16).fused(Row, Silu).with_aux(),
            per_tensor(self.scaled(tile, &ragged, 16), 0),
            per_tensor(self.plain(tile, &[5, side], 4 * side).scattered(), 1),
            self.scaled(tile, &[side + 1, 2], 16).scattered().with_aux().misaligned(Matrix::D),
            self.weighted(tile, &[2, side], 16, [0.0, 2.0]).with_bias(Row).with_device_scalars(),
            self.scaled([m, n, 0], &[2, 0, 9], 16).with_bias(Column).with_vectors_per_group(3),
            self.scaled([3, 2, 5], &[1, 1, 0, 1], 1).misaligned(Matrix::A).misaligned(Matrix::B),
            unsound.with_ends([side as i32, 3, -5, i32::MAX, i32::MIN, 7]),
        ]);
        let crowd = self.crowd(context);
        let many = [
            (24, self.plain([m + 16, n + 16, 16], &[3, 9 * side + 1], 16)),
            (crowd.len() as u64, self.plain([m, n, 2 * k], &crowd, 16)),
            (crowd.len() as u64, per_tensor(self.scaled([16, 16, k], &crowd, 16), 0)),
        ];
        cases.extend(self.maker.affordable(context, many));
        cases
    }

    /// Cases for the kernel that has a fusion compiled in. The first is small.
    fn with_fusion(&self, fusion: Fusion, context: &Context) -> Vec<Case> {
        let ([m, n, k], ragged) = (self.tile, self.ragged());
        let cases = [
            (self.scaled([m + 16, n + 16, 2 * k], &ragged, 16).with_data(Reals), Column, 1),
            (self.plain([m, n, 5 * k], &ragged, 16).scattered(), Row, 0),
            (self.plain([m, n, 5 * k], &self.crowd(context), 16), Row, 0),
        ];
        cases
            .map(|(case, axis, gap)| case.with_fusion(fusion, axis).with_vectors_per_group(gap))
            .into()
    }
}

/// Solutions that differ only inside a tile share their cases, and so their references.
/// `kind` keeps apart those that must not.
fn tasks<Kind: Ord>(
    context: &Context,
    solutions: &[Arc<Solution>],
    kind: impl Fn(&Solution) -> Kind,
    cases: impl Fn(Maker) -> Vec<Case>,
) -> Vec<Task> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for solution in solutions {
        let range = (solution.min_size, solution.max_size, solution.multiples);
        let walk = (pipeline_depth(solution), solution.tile_order, solution.resident_blocks);
        let key = (solution.family, tile_of(solution), range, walk, kind(solution));
        groups.entry(key).or_default().push(solution.clone());
    }
    let of_group = |group: &Vec<Arc<Solution>>| {
        let task = |case| Task::new(context.selector(), case, group);
        cases(Maker(&group[0])).into_iter().map(task).collect::<Vec<_>>()
    };
    groups.values().flat_map(of_group).filter(|task| !task.solutions.is_empty()).collect()
}

/// For each TMA solution, at most `count` cases with its own fusion.
fn fusion_tasks(context: &Context, solutions: &[Arc<Solution>], count: usize) -> Vec<Task> {
    let kind = |solution: &Solution| own_fusion(solution).map(|fusion| fusion.to_string());
    let cases = |maker: Maker| maker.with_own_fusion(context).into_iter().take(count).collect();
    tasks(context, solutions, kind, cases)
}

/// About thirty cases for each solution, around the edges of its tile.
pub fn edge_tasks(context: &Context, solutions: &[Arc<Solution>]) -> Vec<Task> {
    let usual = tasks(context, solutions, |_| (), |maker| maker.all(context));
    let shared = agreement_tasks(context.selector(), solutions);
    [usual, fusion_tasks(context, solutions, usize::MAX), shared].concat()
}

/// Four cases for each solution, three of them ragged, and a fifth for a TMA kernel's fusion.
pub fn quick_tasks(context: &Context, solutions: &[Arc<Solution>]) -> Vec<Task> {
    let usual = tasks(context, solutions, |_| (), |maker| maker.essential());
    [usual, fusion_tasks(context, solutions, 1)].concat()
}
