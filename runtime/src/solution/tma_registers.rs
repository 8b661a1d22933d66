//! How Hopper's loop shares the registers between its producer and its multiplying warpgroups.

use serde::Serialize;

use crate::{
    arch::Arch,
    problem::{
        family::{Family, Quantisation},
        groups::Grouping,
    },
    solution::{
        parameters::{Parameters, Refusal, require},
        tma_tiling::{TmaTiling, takes_f64_cores},
    },
};

/// Each thread's registers. Field names are those of the kernel's `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct TmaRegisters {
    /// A multiplying thread's registers that the main loop leaves free.
    #[serde(skip)]
    pub spare_registers: u32,
    /// Registers for a multiplying thread once the producer has given up its own; 0 if it need not.
    pub consumer_registers: u32,
    /// Registers that the producer keeps.
    pub producer_registers: u32,
    /// The block's threads. Registers move only between whole warpgroups.
    #[serde(skip)]
    pub threads: u32,
}

impl TmaRegisters {
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
        tiling: &TmaTiling,
    ) -> Result<Self, Refusal> {
        let &TmaTiling { register_transpose, mma_sync, width, groups, slabs, promote, .. } = tiling;
        let ([_, tile_n, depth], occupancy) = (given.macro_tile, given.occupancy.unwrap_or(1));
        let gathers = family.grouping == Grouping::Gathered;
        let block_scaled = family.quantisation == Quantisation::Blocks;
        let sums = (slabs * tiling.sum_bytes + 4 * u32::from(promote)) * width / 8;
        let others = match family.input {
            // mma.sync takes its operands from registers.
            input if takes_f64_cores(input) => 48 + 2 * tiling.sum_bytes * slabs,
            _ if register_transpose => 32 + 16 * slabs,
            // With less, the fused epilogues of such a tile spill.
            _ if block_scaled && family.grouping == Grouping::M && width > 128 => 48,
            _ if block_scaled => 40,
            _ if mma_sync => 44 + 20 * slabs + width + sums,
            // Two batches of decoded steps, and the next one's codes.
            _ if family.quantisation.format().is_some() => 32 + 32 * slabs.max(depth.min(128) / 64),
            _ => 32,
        };
        let feeding_waves = if gathers || block_scaled { 4 } else { 1 };
        let evenly = arch.registers_per_lane((4 * groups + feeding_waves) * occupancy);
        let held = if tiling.store_rows > 0 {
            slabs * width * family.output.bytes() as u32 / 8
        } else {
            0
        };
        let wanted = sums + others + (24 + held).max(40);
        // One wgmma must fit in the registers that a thread starts with.
        let rebalance = occupancy == 1 && groups > 1 && wanted > evenly && width / 2 + 32 <= evenly;
        let has_gated_groups = !family.gating.is_none() && family.grouping.cut().is_some();
        let copies_much =
            (gathers && tile_n > 128) || (block_scaled && (gathers || has_gated_groups));
        let producer_registers = if groups == 3 || copies_much { 56 } else { 40 };
        let pool = evenly * (groups + 1) - producer_registers;
        let registers = if rebalance { pool / groups / 8 * 8 } else { evenly };
        require!(
            sums + others <= registers,
            "macro_tile",
            "with {} waves a lane's sums need {sums} registers; {arch} has {registers} for everything",
            4 * groups
        );
        Ok(Self {
            spare_registers: registers.saturating_sub(sums + others + 8),
            consumer_registers: if rebalance { registers } else { 0 },
            producer_registers,
            threads: 128 * groups + if rebalance { 128 } else { 32 * feeding_waves },
        })
    }
}
