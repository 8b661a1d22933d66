//! The numbers behind `kernels/pass/reduce.hip`.

use std::fmt;

use crate::{
    arch::{Arch, Footprint, Isa},
    problem::dtype::DType,
    solution::derive::Solution,
};

/// The sides of a slot for a tile's partial sums, which lie in whole squares of 8.
pub(crate) fn slot_sides(tile: [u32; 2]) -> [u32; 2] {
    tile.map(|side| side.next_multiple_of(8))
}

/// A kernel that adds the partial sums of a split k.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reduction {
    /// The partial sums' type.
    pub sum: DType,
    /// D's type.
    pub output: DType,
    /// Whether each slot holds a gate's sums too.
    pub gated: bool,
    /// Whether several threads share the slots of one element, where elements are few. That takes
    /// LDS, which would keep the reduction from starting beside a kernel that has it all.
    pub tree: bool,
}

impl Reduction {
    /// A reduction is over in microseconds, so the time to start its blocks counts, and they are large.
    pub const FOOTPRINT: Footprint = Footprint { threads: 256, lds_bytes: 0, cluster_blocks: 1 };

    /// The threads that share an element in a tree.
    pub(crate) const TREE_LANES: u32 = 8;

    pub(crate) fn of(solution: &Solution) -> Self {
        let family = solution.family;
        Self {
            sum: solution.sum(),
            output: family.output,
            gated: !family.gating.is_none(),
            tree: solution.is_thin(),
        }
    }

    /// What a block needs.
    pub(crate) fn footprint(self) -> Footprint {
        // A total has at least 64 bits, for the sake of i32.
        let totals = (1 + u32::from(self.gated)) * self.sum.bytes().max(8) as u32;
        let lds_bytes = if self.tree { Self::FOOTPRINT.threads * totals } else { 0 };
        Footprint { lds_bytes, ..Self::FOOTPRINT }
    }

    /// The threads that share the slots of each thread's elements.
    pub(crate) fn slot_lanes(self, thread_elements: u32) -> u32 {
        if self.tree && thread_elements == 1 { Self::TREE_LANES } else { 1 }
    }

    /// The most elements of D that a thread has the registers for: one run of four rows, or two.
    pub(crate) fn most_thread_elements(self) -> u32 {
        if self.sum.bytes() == 4 && !self.gated { 8 } else { 4 }
    }

    /// The blocks that must fit on a compute unit together.
    pub(crate) fn occupancy(self, arch: Arch) -> u32 {
        // At 4, one wave of blocks holds all the partial sums of a full device.
        let wanted = match (self.most_thread_elements(), self.output) {
            // Its epilogue is in f64, and would spill.
            (8, DType::I32) => 3,
            (8, _) => 4,
            _ => 1,
        };
        // These have half the vector registers of later chips.
        if matches!(arch.isa(), Isa::Gcn | Isa::Cdna1) { wanted.min(2) } else { wanted }
    }

    /// The elements for each thread: as few as will leave a compute unit at most two blocks.
    pub(crate) fn thread_elements(self, elements: u64, compute_units: u32) -> u32 {
        match elements.div_ceil((2 * compute_units * Self::FOOTPRINT.threads).into()) {
            // In a tree, that would be eight blocks.
            ..=1 if self.tree && elements > (compute_units * Self::FOOTPRINT.threads).into() => 4,
            ..=1 => 1,
            2..=4 => 4,
            _ => self.most_thread_elements(),
        }
    }
}

/// The end of the kernel's name.
impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (gated, tree) =
            (if self.gated { "_gated" } else { "" }, if self.tree { "_tree" } else { "" });
        write!(f, "{}_{}{gated}{tree}", self.sum, self.output)
    }
}
