//! How much of a tile's epilogue the TMA loop puts off until the next tile's wgmmas are running.

use serde::Serialize;

use crate::{
    problem::{
        epilogue::{Activation, Gating},
        family::Family,
    },
    solution::{tma::Tma, tma_memory::STORE_COLUMNS, tma_tiling::TmaTiling},
};

/// What a warp keeps in spare registers. Field names are those of the kernel's `Config`.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Holding {
    /// The last store steps of a tile that wait.
    held_steps: u32,
    /// Whether they wait as sums, so that the activation overlaps the wgmmas too. Otherwise they
    /// wait as finished elements, of which more fit.
    holds_sums: bool,
}

impl Tma {
    pub(crate) fn holding(&self, family: Family, activation: Activation) -> Holding {
        let TmaTiling { store_rows, slabs, width, cluster_k, .. } = self.tiling;
        let spare_registers = self.registers.spare_registers;
        let holds_sums = activation.is_costly();
        // An interleaved gate's shuffles need the spare registers.
        let has_room = spare_registers >= 32 && family.gating != Gating::Interleaved;
        if store_rows == 0 || !has_room || cluster_k > 1 {
            return Holding { held_steps: 0, holds_sums: false };
        }
        let products = family.gating.products();
        let element_bytes = if holds_sums { 4 * products } else { family.output.bytes() as u32 };
        let lane_elements = store_rows * STORE_COLUMNS / 32;
        let step_registers = lane_elements * element_bytes / 4;
        let steps = slabs * width / products / store_rows;
        // More activations than this outlast the wgmmas that they run under.
        let registers = if holds_sums { spare_registers.min(64) } else { spare_registers };
        Holding { held_steps: steps.min(registers / step_registers), holds_sums }
    }
}
