//! Seeded random cases around the boundaries of a tile.

use std::{collections::HashSet, sync::Arc};

use fastrand::Rng;
use macrotile_runtime::{
    Activation, Axis, Batching, BiasVector, Complex64, Cut, DType, Gating, Op, Problem, Scaling,
    Selector, Solution,
};

use crate::check::{
    case::{BlockOrder, Case, Data},
    edges::{pipeline_depth, scaled_trips, tile_of, within_range},
    fusions::own_fusion,
    suite::Task,
};

/// `count` cases, drawn around each solution's tile in turn. Each is for that solution and for
/// the selector's pick, unless that would be one more gated, grouped or quantised kernel to
/// compile. A longer run with the same seed starts with the same cases.
pub fn random_tasks(
    selector: &Selector,
    solutions: &[Arc<Solution>],
    count: usize,
    seed: u64,
) -> Vec<Task> {
    let (mut rng, mut solutions) = (Rng::with_seed(seed), solutions.to_vec());
    rng.shuffle(&mut solutions);
    let names: HashSet<_> = solutions.iter().map(|solution| &solution.name).collect();
    let task = |solution: &Arc<Solution>| {
        let case = random_case(solution, rng.u64(..));
        let pick = selector.select(&case.problem, u64::MAX).ok();
        let mut both = vec![solution.clone()];
        let pick = pick.map(|(choice, _)| choice.candidate.solution.clone());
        both.extend(pick.filter(|it| it.family == it.family.plain() || names.contains(&it.name)));
        both.dedup_by(|x, y| x.name == y.name);
        Task::new(selector, case, &both)
    };
    solutions.iter().cycle().take(count).map(task).collect()
}

/// A case of a solution's family, with sizes at or near multiples of its tile.
pub fn random_case(solution: &Solution, seed: u64) -> Case {
    let (rng, family) = (&mut Rng::with_seed(seed), solution.family);
    let ([m, n, k], guarded) = (tile_of(solution), solution.is_guarded());
    let vector = 16 / family.input.bytes() as u64;
    // One misaligned thing sends an operand through the repack, so half of the cases have none.
    let aligned = !guarded || rng.bool();
    let trips = if rng.u8(..8) == 0 { 2 * pipeline_depth(solution) + 2 } else { 3 };
    let trips = trips.max(scaled_trips(solution));
    let mut sizes = [(m, 2), (n, 2), (k, trips)].map(|(tile, most)| {
        let tiles = rng.u64(0..=most).min(rng.u64(1..=most));
        let step = if aligned && rng.u8(..4) > 0 { vector } else { 1 };
        match rng.u8(..4) {
            _ if !guarded => tiles.max(1) * tile,
            0 => (tiles * tile).max(1),
            1 => tiles * tile + step,
            2 => (tiles * tile).saturating_sub(step).max(1),
            _ => (tiles.saturating_sub(1) * tile + rng.u64(1..=tile)).next_multiple_of(step),
        }
    });
    if let Some(cut) = family.grouping.cut() {
        sizes[cut as usize] *= rng.u64(1..=3);
    }
    let sizes = if rng.u8(..50) == 0 { [sizes[0], sizes[1], 0] } else { sizes };
    let mut case = Case::tight(family, within_range(solution, sizes));
    case.seed = seed;
    if family.is_quantised() {
        let orders = [BlockOrder::AlongK, BlockOrder::AcrossLines, BlockOrder::Broadcast];
        case = case.with_group_size(rng.u64(..));
        case.block_orders = [(); 2].map(|()| pick(rng, &orders));
        case.result_terms = [rng.bool(), rng.bool()];
    }
    if let Some(cut) = family.grouping.cut() {
        case = draw_groups(case, cut, [m, n, k][cut as usize], rng);
    }
    case.data = if rng.bool() { Data::Integers } else { Data::Reals };
    case.gate_first = rng.bool();
    case.problem.epilogue.aux = (rng.u8(..4) == 0).then_some(case.problem.d);
    draw_layouts(&mut case.problem, aligned, rng);
    case.in_place = rng.bool();
    if case.in_place {
        case.problem.c = case.problem.d;
    }
    draw_scalars(&mut case, rng);
    case = draw_epilogue(case, rng);
    if let Some(fusion) = own_fusion(solution).filter(|_| rng.u8(..3) == 0) {
        case = case.with_fusion(fusion, pick(rng, &[Axis::Row, Axis::Column]));
    }
    if rng.u8(..3) == 0 {
        case = case.with_wide_bias();
    }
    if !family.grouping.is_none() && rng.u8(..4) > 0 {
        case = case.with_vectors_per_group(pick(rng, &[0, 0, 1, 8]));
    }
    // A plan must take a C that its problem did not announce.
    if rng.u8(..8) == 0 { case } else { case.noting_c() }
}

fn pick<T: Copy>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())]
}

/// Groups that end anywhere, at a tile's `side`, at once or one later, and perhaps before the cut does.
fn draw_groups(case: Case, cut: Cut, side: u64, rng: &mut Rng) -> Case {
    let (length, most) = (case.problem.sizes()[cut as usize], pick(rng, &[1, 3, 6, 6, 20]));
    let (count, mut end) = (rng.u64(1..=most), 0);
    let mut ends = Vec::from_iter((0..count).map(|_| {
        let size = match rng.u8(..8) {
            0 => 0,
            1 => 1,
            2 => side,
            3 => side - end % side,
            _ => rng.u64(0..=2 * length.div_ceil(count)),
        };
        end = length.min(end + size);
        end as i32
    }));
    if rng.bool() {
        ends[count as usize - 1] = length as i32;
    }
    let columns = rng.u64(1..=2 * case.problem.n);
    let case = case.with_ends(ends).gathering_from(columns);
    if rng.u8(..3) == 0 { case.scattered() } else { case }
}

fn draw_layouts(problem: &mut Problem, aligned_inputs: bool, rng: &mut Rng) {
    let mut conjugate = |op| if op == Op::T && rng.bool() { Op::C } else { op };
    (problem.a.op, problem.b.op) = (conjugate(problem.a.op), conjugate(problem.b.op));
    if problem.groups().is_none() && rng.u8(..4) == 0 {
        let pointers = problem.epilogue.gating() != Gating::Interleaved && rng.bool();
        problem.batching = if pointers { Batching::Pointers } else { Batching::Strided };
        problem.batch = rng.u64(1..=3);
    }
    for matrix in Vec::from_iter(problem.matrices()) {
        let (dtype, [rows, columns]) = (problem.dtype(matrix), problem.extent(matrix));
        let input = matrix.is_factor();
        let is_packed = problem.packing(matrix).is_some();
        let aligned = if input { aligned_inputs || is_packed } else { rng.bool() };
        let step = if aligned { 16 / dtype.bytes() as u64 } else { 1 };
        let ld = match rng.u8(..6) {
            0 if input && !is_packed && problem.batching != Batching::Single => {
                rng.u64(1..=rows.max(1))
            }
            0..3 => rows.max(1),
            _ => rows + rng.u64(1..=9),
        };
        let mut ld = ld.next_multiple_of(step);
        let stride = match rng.u8(..5) {
            0 if !matrix.is_result() => 0,
            // Entries that take turns within each column, as attention heads do.
            1 => {
                let stride = ld;
                ld *= problem.entries(matrix);
                stride
            }
            _ => ld * columns + step * rng.u64(0..3),
        };
        let least = dtype.real().bytes() as u32;
        let alignment = if aligned { 16 } else { (least << rng.u32(0..4)).min(16) };
        *problem.layout_mut(matrix) = macrotile_runtime::Layout { ld, stride, alignment };
    }
}

fn draw_scalars(case: &mut Case, rng: &mut Rng) {
    let (Problem { output, k, .. }, input) = (case.problem, case.problem.input());
    let reals = matches!(case.data, Data::Reals);
    let mut scalar = |usual: &[f64]| {
        let mut part = |usual: &[f64]| match reals && rng.bool() {
            true => 4.0 * rng.f64() - 2.0,
            false => pick(rng, usual),
        };
        Complex64::new(
            part(usual),
            if input.is_complex() { part(&[0.0, 0.0, 1.0, -0.5]) } else { 0.0 },
        )
    };
    case.alpha = scalar(&[1.0, 1.0, 1.0, 1.0, 2.0, 2.0, -1.0, -3.0, 0.5, 0.25, 0.0]);
    case.beta = scalar(&[0.0, 0.0, -0.0, 1.0, 3.0, -0.5]);
    if reals && input == DType::I8 && matches!(output, DType::I8 | DType::F16) {
        // Otherwise nearly every result would saturate.
        case.alpha /= 100.0 * (k.max(1) as f64).sqrt();
    }
    case.on_device = [rng.u8(..5) == 0, rng.u8(..5) == 0];
    if case.problem.epilogue.gate.is_some() {
        (case.beta, case.on_device[1]) = (Complex64::ZERO, false);
    }
}

fn draw_epilogue(mut case: Case, rng: &mut Rng) -> Case {
    let problem = &mut case.problem;
    let axis = pick(rng, &[None, None, None, Some(Axis::Row), Some(Axis::Column)]);
    problem.epilogue.bias = axis.map(|axis| BiasVector { axis, dtype: problem.output });
    if problem.input().is_complex() {
        return case;
    }
    if problem.epilogue.gate.is_some() || rng.u8(..4) == 0 {
        problem.epilogue.activation = pick(rng, Activation::ALL);
    }
    if problem.input().bytes() == 1 || rng.u8(..4) == 0 {
        let kinds = [Scaling::None, Scaling::Tensor, Scaling::Vector];
        return case.with_scales([(); 2].map(|()| pick(rng, &kinds)));
    }
    case
}
