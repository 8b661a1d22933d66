//! The numbers behind `kernels/groups.h`.

use serde::Serialize;

use crate::{
    problem::groups::{Cut, Grouping},
    solution::derive::{Design, Solution},
};

/// How a kernel lays its tiles over groups. Field names are those of the kernel's `Config`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct GroupTiling {
    grouped: bool,
    cuts_m: bool,
    cuts_n: bool,
    cuts_k: bool,
    gathers: bool,
    /// A worker tile's side along a cut of m or n.
    pub strip: u32,
    /// A shorter strip's time follows its length in these steps.
    pub strip_step: u32,
    /// A group's first tile starts on a multiple of this.
    granule: u32,
}

impl GroupTiling {
    pub const NONE: Self = Self {
        grouped: false,
        cuts_m: false,
        cuts_n: false,
        cuts_k: false,
        gathers: false,
        strip: 1,
        strip_step: 1,
        granule: 1,
    };

    pub fn of(solution: &Solution) -> Self {
        let Some(cut) = solution.family.grouping.cut() else { return Self::NONE };
        let strip = solution.worker_tile()[usize::from(cut != Cut::M)];
        let is_contiguous = |side: usize, k_major: bool| match cut {
            Cut::K => k_major,
            _ => side == cut as usize && !k_major,
        };
        let (granule, strip_step) = match &solution.design {
            // TMA moves whole chunks of 16 bytes, of elements that have two or more.
            Design::Tma(tma) => {
                let has_chunks = cut == Cut::M || is_contiguous(1, tma.operands[1].k_major);
                let step =
                    tma.tiling.narrowing_step.map_or(strip, |step| step * tma.tiling.cluster_n);
                (if has_chunks { 8 } else { 1 }, step)
            }
            Design::Staged(staged) => {
                let sides = staged.operands.iter().enumerate();
                let along_cut = sides.filter(|(side, it)| is_contiguous(*side, it.k_major));
                // Runs of D's rows are stored faster when they are aligned.
                let run = if cut == Cut::M && strip.is_multiple_of(4) { 4 } else { 1 };
                (along_cut.map(|(_, it)| it.vector).fold(run, u32::max), strip)
            }
            Design::Thin(_) => (1, strip),
        };
        Self {
            grouped: true,
            cuts_m: cut == Cut::M,
            cuts_n: cut == Cut::N,
            cuts_k: cut == Cut::K,
            gathers: solution.family.grouping == Grouping::Gathered,
            strip,
            strip_step,
            granule,
        }
    }
}
