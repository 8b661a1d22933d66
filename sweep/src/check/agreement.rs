//! Cases on which the kernels that batch-invariant mode may pick must give the same bits.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use macrotile_runtime::{Activation, Axis, Complex64, Family, Matrix, Scaling, Selector, Solution};

use crate::check::{
    case::{Case, Data},
    fusions::own_fusion,
    suite::Task,
};

/// Aligned, with a k that fills the deepest of those kernels' tiles twice and leaves a tail.
const SIZES: [u64; 3] = [48, 32, 592];

/// Cases that each family's solutions share, whatever their tiles.
pub(super) fn agreement_tasks(selector: &Selector, solutions: &[Arc<Solution>]) -> Vec<Task> {
    let mut families: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for solution in solutions {
        families.entry(solution.family).or_default().push(solution.clone());
    }
    let tasks = families.iter().flat_map(|(&family, members)| {
        cases(family, members).into_iter().map(move |case| {
            let choices =
                members.iter().filter(|it| selector.is_invariant_choice(it, &case.problem));
            Task { solutions: choices.cloned().collect(), case, always_fuses: false }
        })
    });
    tasks.filter(|task| task.solutions.len() > 1).collect()
}

/// The scalars are not powers of two, so that each product with one rounds.
fn cases(family: Family, members: &[Arc<Solution>]) -> Vec<Case> {
    let scalar = |re, im| Complex64::new(re, if family.input.is_complex() { im } else { 0.0 });
    let beta = if family.gating.is_none() { scalar(0.3, -1.1) } else { Complex64::ZERO };
    let bare = Case::tight(family, SIZES).with_data(Data::Reals);
    let weighted = bare.clone().with_scalars(scalar(0.07, 0.9), beta);
    let ragged = Case::tight(family, SIZES.map(|size| size - 1)).with_data(Data::Reals);
    let mut cases = vec![
        bare.clone().with_scalars(1.0, beta).with_scales([Scaling::Vector; 2]),
        weighted.clone().with_bias(Axis::Row),
        ragged.with_scalars(0.07, beta).fused(Axis::Column, Activation::Gelu).misaligned(Matrix::D),
        bare,
    ];
    // A kernel runs its own fusion compiled in, beside others that take their general path.
    let mut seen = HashSet::new();
    let fusions = members.iter().filter_map(|it| own_fusion(it)).filter(|&it| seen.insert(it));
    cases.extend(fusions.map(|fusion| weighted.clone().with_fusion(fusion, Axis::Row)));
    cases
}
