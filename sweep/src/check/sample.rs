//! Picks a few solutions that stand for many.

use std::{collections::HashSet, sync::Arc};

use macrotile_runtime::{Design, Grouping, Solution, Split, Tma};

/// A few of the solutions that between them have every instruction, type, loader and way of
/// dividing the work that any of them has and, if `every_tile`, every tile of every type.
pub fn representatives(solutions: &[Arc<Solution>], every_tile: bool) -> Vec<Arc<Solution>> {
    cover(solutions, |solution| {
        let (family, parameters) = (solution.family, solution.parameters);
        let (kind, variant, tma) = (kind(solution), variant(solution), is_tma(solution));
        let tile = every_tile.then_some((solution.tile, parameters.waves));
        vec![
            format!("{} {kind} {:?} {tile:?}", family.input, parameters.instruction),
            format!("{} to {} {tma}", family.input, family.output),
            format!("{} {} {tma}", family.input.bytes(), family.trans),
            format!("{kind} {variant} {tile:?} {:?}", (family.gating, family.grouping)),
            format!("{} {} {tma}", division(solution), family.input.compute()),
            format!("{:?}", every_tile.then_some((family.input, family.trans))),
        ]
    })
}

/// A few gated solutions that between them have each kind of gate in each main loop, and each way
/// of dividing the work. With `every_design`, they also have each kind of gate in every variant of
/// a loop and every layout of A, and every instruction and size of output.
pub fn gated_sample(solutions: &[Arc<Solution>], every_design: bool) -> Vec<Arc<Solution>> {
    cover(solutions, |solution| {
        let (family, tma) = (solution.family, is_tma(solution));
        let (kind, gating, bytes) = (kind(solution), family.gating, family.input.bytes());
        let mut traits = vec![format!("{gating:?} {tma}"), format!("{} {tma}", division(solution))];
        if every_design {
            traits.extend([
                format!("{gating:?} {kind} {}", variant(solution)),
                format!("{gating:?} {bytes} {} {tma}", family.trans.0),
                format!("{bytes} {kind} {:?}", solution.parameters.instruction),
                format!("{} to {} {tma}", solution.sum(), family.output.bytes()),
                format!("{:?}", tma.then_some((&solution.tile[..2], solution.parameters.waves))),
            ]);
        }
        traits
    })
}

/// A few grouped solutions that between them have each kind of groups and of gate in each main
/// loop. With `every_design`, they also have each size of input, and each kind of groups in every
/// layout of the factor that is cut and in the edge kernels.
pub fn grouped_sample(solutions: &[Arc<Solution>], every_design: bool) -> Vec<Arc<Solution>> {
    cover(solutions, |solution| {
        let (family, tma) = (solution.family, is_tma(solution));
        let (grouping, bytes) = (family.grouping, family.input.bytes());
        let mut traits =
            vec![format!("{grouping:?} {tma}"), format!("gate {:?} {tma}", family.gating)];
        if every_design {
            let k_major = family.trans.k_major()[usize::from(grouping != Grouping::M)];
            traits.extend([
                format!("{grouping:?} {k_major} {tma}"),
                format!("{grouping:?} edge {}", solution.is_edge_kernel()),
                format!("{bytes} {}", kind(solution)),
            ]);
        }
        traits
    })
}

/// A few quantised solutions that between them have each format, each design of Hopper's loop, mixed
/// types and an 8-bit float result. With `every_design`, they also have each of those in every kind
/// of loop and type, each of Hopper's tiles, and a gate, each kind of groups and a split of k.
pub fn quantised_sample(solutions: &[Arc<Solution>], every_design: bool) -> Vec<Arc<Solution>> {
    cover(solutions, |solution| {
        let family = solution.family;
        let is_packed = family.quantisation.format().is_some();
        let what = (is_packed, family.quantisation.is_none(), family.mixed, family.output.is_fp8());
        let mut traits = vec![
            format!("{}", family.quantisation),
            format!("{:?} {:?}", (what.0, what.1), tma_design(solution)),
            format!("mixed {} {}", family.mixed, is_tma(solution)),
            format!("fp8 {} {}", family.output.is_fp8(), is_tma(solution)),
        ];
        if every_design {
            traits.extend([
                format!("{what:?} {} {}", kind(solution), solution.is_edge_kernel()),
                format!(
                    "{} {} {:?}",
                    family.quantisation,
                    family.input,
                    tma_design(solution).map(|it| it.0)
                ),
                format!(
                    "{:?}",
                    (
                        what.0,
                        what.1,
                        is_tma(solution).then_some(solution.tile),
                        solution.parameters.cluster_k
                    )
                ),
                format!("{:?}", family.output.is_fp8().then_some(family.output)),
                format!("{:?} {:?}", (what.0, what.1, is_tma(solution)), family.gating),
                format!("{:?} {:?}", (what.0, what.1, is_tma(solution)), family.grouping),
                format!("{:?} {}", (what.0, what.1, what.3), division(solution)),
            ]);
        }
        traits
    })
}

fn is_tma(solution: &Solution) -> bool {
    matches!(solution.design, Design::Tma(_))
}

/// For Hopper's loop: whether it multiplies by mma.sync, and whether a cluster shares k.
fn tma_design(solution: &Solution) -> Option<(bool, bool)> {
    let Design::Tma(tma) = &solution.design else { return None };
    Some((tma.tiling.mma_sync, tma.tiling.cluster_k > 1))
}

/// The main loop, and how its lanes hold a tile.
fn kind(solution: &Solution) -> String {
    match &solution.design {
        Design::Staged(staged) => format!("{:?}", staged.instruction.lanes),
        Design::Tma(_) => "tma".into(),
        Design::Thin(_) => "thin".into(),
    }
}

/// How the main loop gets its operands.
fn variant(solution: &Solution) -> String {
    match &solution.design {
        Design::Staged(it) => format!("{:?}", (it.guarded, it.wide_offsets, it.stages)),
        Design::Thin(_) => format!("{:?}", &solution.tile[..2]),
        Design::Tma(Tma { tiling: it, .. }) => {
            let cluster = (solution.parameters.cluster, it.cluster_k > 1);
            format!("{:?}", (it.swapped, it.register_transpose, cluster))
        }
    }
}

fn division(solution: &Solution) -> &'static str {
    match solution.split {
        Split::None => "whole",
        Split::Slices(_) => "split",
        Split::Stream => "stream",
    }
}

/// A greedy cover of the solutions' traits: first those that are new in every way, at last those
/// that are new in one.
fn cover(
    solutions: &[Arc<Solution>],
    traits: impl Fn(&Solution) -> Vec<String>,
) -> Vec<Arc<Solution>> {
    let mut left: Vec<_> = solutions.iter().map(|solution| (solution, traits(solution))).collect();
    let (mut chosen, mut covered) = (Vec::new(), HashSet::new());
    for wanted in (1..=left.first().map_or(0, |first| first.1.len())).rev() {
        left.retain(|(solution, traits)| {
            let take = traits.iter().filter(|&name| !covered.contains(name)).count() >= wanted;
            if take {
                covered.extend(traits.clone());
                chosen.push(Arc::clone(solution));
            }
            !take
        });
    }
    chosen
}
