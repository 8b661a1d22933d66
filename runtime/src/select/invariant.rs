//! Batch-invariant mode: a family keeps to the kernels that add along k in one order.
//!
//! Every store path has the same epilogue arithmetic, so an element's bits then depend only on its
//! row of A, its column of B and its own terms. k is never split. A split that suited a few columns
//! would cost many columns far more, and would make the bits depend on the workspace too.

use crate::{
    arch::Limits,
    instruction::Instruction,
    plan::fit::Fit,
    problem::product::Problem,
    select::table::Table,
    solution::derive::{Design, Solution, Split},
};

/// Unsplit kernels of one family and one order give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SumOrder {
    /// Hopper's loop goes straight along k and promotes every 128 bytes, whatever its tile. Of the
    /// two products in an imaginary part, the operands' places decide which is added first.
    Tma { swaps_complex_parts: bool },
    /// The staged loop takes its last iteration first, and deals runs of k to groups of lanes.
    Staged { instruction: Instruction, depth: u32, run_depth: Option<u32> },
}

impl SumOrder {
    /// A thin kernel has none, since its lanes are spread to suit m and n. Nor has one on slices,
    /// since a value in any column can hand the whole product to the native kernel. Hopper's
    /// narrowest tiles for packed weights shuffle k, and cannot serve many columns well.
    fn of(solution: &Solution) -> Option<Self> {
        match &solution.design {
            _ if solution.is_sliced() || solution.parameters.cluster_k.is_some() => None,
            Design::Tma(tma) if tma.tiling.mma_sync && !solution.family.quantisation.is_none() => {
                None
            }
            Design::Tma(tma) => Some(Self::Tma {
                swaps_complex_parts: tma.tiling.swapped && solution.family.input.is_complex(),
            }),
            Design::Staged(staged) => Some(Self::Staged {
                instruction: staged.instruction,
                depth: solution.tile[2],
                run_depth: (staged.instruction.k_groups() > 1).then_some(staged.run_depth),
            }),
            _ => None,
        }
    }

    /// Of the orders that can run any size, the one with the most and the largest tiles. Costs have
    /// no part in this, so timings do not change the bits.
    pub(super) fn for_table(table: &Table, limits: &Limits) -> Option<Self> {
        let solutions = || table.candidates.iter().map(|candidate| &*candidate.solution);
        let breadth = |&order: &Self| {
            let members = solutions().take(table.tiles).filter(|it| Self::of(it) == Some(order));
            let mut tiles = Vec::from_iter(members.map(|it| [it.tile[0], it.tile[1]]));
            tiles.sort_unstable();
            tiles.dedup();
            tiles.as_flattened().iter().sum::<u32>()
        };
        let complete = solutions().filter(|it| takes_any_size(it, limits)).filter_map(Self::of);
        // Of several, this gives the last, so the earliest wins.
        complete.rev().max_by_key(breadth)
    }

    /// Whether a solution that runs in this way adds in this order.
    pub(super) fn is_kept_by(self, solution: &Solution, fit: &Fit) -> bool {
        Self::of(solution) == Some(self) && fit.schedule.shares == 0
    }
}

fn takes_any_size(solution: &Solution, limits: &Limits) -> bool {
    let least = Problem::of_family(solution.family, [1; 3]);
    solution.split == Split::None
        && solution.max_size == [Problem::MAX_SIZE as u32; 3]
        && solution.fit(&least, limits, u64::MAX).is_ok()
}
