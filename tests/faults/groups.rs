//! Grouped products. Every check also runs twice and compares the bits, and guards every operand.

use std::sync::LazyLock;

use fastrand::Rng;
use macrotile::{Activation, Axis, Cut, DType, Family, Gating, Grouping, Matrix, Operands};
use macrotile_sweep::check::{Case, Data, Fault, Routing, edge_tasks, random_tasks, solutions_of};

use crate::support::*;

/// Each kind of groups with the cut along and across memory, each kind of gate, and each size of type.
static GROUPED: LazyLock<Vec<Family>> = LazyLock::new(|| {
    let families = [
        ("f16 NN", Grouping::M, Gating::None),
        ("f32 TN", Grouping::M, Gating::None),
        ("bf16 TN", Grouping::N, Gating::None),
        ("f8e4m3 NT", Grouping::N, Gating::Interleaved),
        ("bf16 NT", Grouping::K, Gating::None),
        ("i8 TN", Grouping::K, Gating::None),
        ("bf16 TN", Grouping::Gathered, Gating::Separate),
    ];
    families.map(|(name, grouping, gating)| Family { grouping, gating, ..family(name) }).into()
});

fn cut_of(family: Family) -> Cut {
    family.grouping.cut().unwrap()
}

/// A case of one group, with a cut of this length and small other sides.
fn of_length(family: Family, length: u64) -> Case {
    let mut sizes = [48, 32, 80];
    sizes[cut_of(family) as usize] = length;
    Case { seed: seed(), ..Case::tight(family, sizes) }
}

/// The same with groups of these lengths.
fn in_groups(family: Family, length: u64, lengths: impl IntoIterator<Item = u64>) -> Case {
    of_length(family, length).with_ends(Routing::of_sizes(lengths).ends)
}

/// The same with all that the family takes of C, `aux`, indices and each group's own vectors.
fn with_everything(case: Case) -> Case {
    let beta = if case.problem.epilogue.gate.is_some() { 0.0 } else { 2.0 };
    let fused = case.with_scalars(-1.0, beta).fused(Axis::Row, Activation::Relu).with_aux();
    fused.scattered().gathering_from(37).with_vectors_per_group(0)
}

#[test]
fn grouped_kernels_pass_the_edge_cases_and_random_ones() {
    let all = solutions_of(CONTEXT.selector(), GROUPED.iter().copied());
    check_tasks(&CONTEXT, &edge_tasks(&CONTEXT, &all));
    check_tasks(&CONTEXT, &random_tasks(CONTEXT.selector(), &all, 400, seed()));
}

#[test]
fn groups_may_be_ragged_empty_single_lines_or_one() {
    check(GROUPED.iter().flat_map(|&family| {
        let lengths: [&[u64]; 5] =
            [&[304], &[0], &[1; 19], &[0, 0, 131, 0, 1, 0, 0], &[7, 129, 1, 64, 95]];
        let cases = lengths.map(|lengths| in_groups(family, 304, lengths.iter().copied()));
        cases.into_iter().flat_map(|case| [case.clone(), with_everything(case)])
    }));
}

#[test]
fn there_may_be_thousands_of_groups() {
    let rng = &mut Rng::with_seed(seed());
    check(GROUPED.iter().map(|&family| {
        // The emulator pays for a whole tile in each group that has one.
        let occupied = if is_emulated() { 16 } else { 2 };
        let length = |_| if rng.u8(..occupied) == 0 { rng.u64(1..=3) } else { 0 };
        let lengths = Vec::from_iter((0..2500).map(length));
        let mut sizes = [8, 8, 16];
        sizes[cut_of(family) as usize] = lengths.iter().sum::<u64>().next_multiple_of(16);
        let case = Case::tight(family, sizes).with_ends(Routing::of_sizes(lengths).ends);
        case.with_bias(Axis::Row).with_vectors_per_group(0)
    }));
}

/// A value that is in range, just outside it, or as far from it as can be.
fn any_index(rng: &mut Rng, length: u64) -> i32 {
    let (within, length) = (rng.i32(0..length as i32), length as i32);
    let far = [-1, -length, length, length + 1, 2 * length, i32::MAX, i32::MIN, rng.i32(..)];
    if rng.bool() { within } else { far[rng.usize(..far.len())] }
}

#[test]
fn bad_ends_and_indices_touch_nothing_outside_the_operands() {
    let rng = &mut Rng::with_seed(seed());
    let mut cases = Vec::new();
    for &family in GROUPED.iter() {
        let whole = of_length(family, 304);
        let fixed = [[200, 100, 0], [-1, -300, 304], [100, 305, 9000], [i32::MAX, i32::MIN, 304]];
        cases.extend(fixed.map(|ends| whole.clone().with_ends(ends)));
        for round in 0..6 {
            let ends = Vec::from_iter((0..rng.u8(2..12)).map(|_| any_index(rng, 304)));
            let case = whole.clone().with_ends(ends);
            cases.push(if round % 2 == 0 { with_everything(case) } else { case });
        }
        if cut_of(family) == Cut::N {
            let mut case = with_everything(in_groups(family, 304, [100, 3, 190]));
            case.routing.scatter = (0..304).map(|_| any_index(rng, 304)).collect();
            if family.grouping == Grouping::Gathered {
                case.routing.gather = (0..304).map(|_| any_index(rng, 37)).collect();
            }
            cases.push(case);
        }
    }
    check(cases);
}

/// The second and fourth groups are NaN, and so is what lies past the last.
#[test]
fn a_nan_stays_in_its_own_group() {
    let ends = [13, 22, 150, 151, 290];
    check(GROUPED.iter().filter(|family| family.input != DType::I8).flat_map(|&family| {
        let cut = cut_of(family);
        let data = Data::given(move |matrix, [row, column]| {
            let along_cut = match (cut, matrix) {
                (Cut::M, Matrix::A | Matrix::Gate) | (Cut::K, Matrix::B) => Some(row),
                (Cut::N, Matrix::B) | (Cut::K, Matrix::A | Matrix::Gate) => Some(column),
                _ => None,
            };
            let group = along_cut.map(|place| ends.partition_point(|&end| end as u64 <= place));
            if group.is_some_and(|it| it % 2 == 1) { f64::NAN } else { ((row + column) % 3) as f64 }
        });
        let mut case = of_length(family, 304).with_ends(ends).with_data(data);
        if family.grouping == Grouping::Gathered {
            case.routing.gather = (0..304).collect();
        }
        [case.clone(), case.padded(1)]
    }));
}

#[test]
fn a_grouped_call_works_with_workspace_or_none() {
    for &family in GROUPED.iter() {
        let case = with_everything(in_groups(family, 91, [30, 0, 55]));
        for bytes in [0, 1 << 24] {
            check_selected(&CONTEXT, &case, bytes).unwrap();
        }
    }
}

/// The checker itself: one line in the wrong group is seen.
#[test]
fn a_call_with_other_ends_is_found_wrong() {
    for &family in GROUPED.iter() {
        let (case, device) = (in_groups(family, 64, [20, 30]), CONTEXT.device());
        let mut other = device.alloc(8).unwrap();
        let stream = device.stream().unwrap();
        stream.write(&mut other, 0, bytemuck::cast_slice(&[21, 50])).unwrap();
        stream.synchronize().unwrap();
        let outcome = rig(device).load(&case).unwrap().check(0, |operands, workspace, stream| {
            let operands = Operands { ends: other.address(), ..*operands };
            // SAFETY: the trial holds the other operands, and the ends outlive its wait.
            unsafe { CONTEXT.gemm(&case.problem, &operands, workspace, stream.raw()) }
        });
        assert!(matches!(outcome, Err(Fault::Wrong { .. })), "{case}: {outcome:?}");
    }
}
