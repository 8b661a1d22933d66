//! Guesses the kernels that a program will need next: those of the same layer at other token counts.

use std::cmp::Reverse;

use crate::{
    kernel::entry::Kernel,
    plan::route::route,
    problem::{factor::Op, product::Problem},
    select::selector::Selector,
};

/// Token counts are tried up to 2 to this power, in even steps of their logarithm.
const DOUBLINGS: u16 = 14;
const STEPS_PER_DOUBLING: u16 = 8;
const MOST_NEIGHBOURS: usize = 16;

/// The kernels for `problem` at other token counts. Those that serve the most counts come first.
pub(super) fn likely_kernels(
    selector: &Selector,
    problem: &Problem,
    workspace_limit: u64,
) -> Vec<Kernel> {
    let mut votes: Vec<(String, Kernel, u32)> = Vec::new();
    for step in 0..=DOUBLINGS * STEPS_PER_DOUBLING {
        let tokens = (f32::from(step) / f32::from(STEPS_PER_DOUBLING)).exp2().round();
        // Programs favour powers of two.
        let weight = if step.is_multiple_of(STEPS_PER_DOUBLING) { 4 } else { 1 };
        let other = with_tokens(*problem, tokens as u64);
        let choices = selector.likely_choices(&other, workspace_limit);
        for kernel in choices.iter().flat_map(|it| route(&it.candidate.solution, &other, &it.fit)) {
            let name = kernel.name();
            match votes.iter_mut().find(|vote| vote.0 == name) {
                Some(vote) => vote.2 += weight,
                None => votes.push((name, kernel, weight)),
            }
        }
    }
    votes.sort_by_key(|vote| Reverse(vote.2));
    votes.into_iter().map(|vote| vote.1).take(MOST_NEIGHBOURS).collect()
}

/// Tokens are B's columns as it is stored: n in a layer's forward product and its input's gradient,
/// and k in its weight's gradient.
fn with_tokens(problem: Problem, tokens: u64) -> Problem {
    let resized = match problem.b.op {
        Op::N => Problem { n: tokens, ..problem },
        _ => Problem { k: tokens, ..problem },
    };
    resized.matrices().fold(resized, |all, matrix| {
        all.with_ld(matrix, all.layout(matrix).ld.max(all.extent(matrix)[0]))
    })
}
