//! Costs for a solution that no device has timed.

use super::Costs;
use crate::{Design, Isa, LaneMap, Solution};

impl Costs {
    /// Costs from the architecture's published rates, for a solution that no device has timed.
    pub fn modelled(solution: &Solution) -> Self {
        let isa = solution.arch.isa();
        let input = solution.family.input;
        // Megahertz, f16 multiply-adds per clock and unit, and megabytes per microsecond.
        let (clock, half_rate, bandwidth) = match isa {
            Isa::Cdna2 => (1700.0, 512.0, 1.3),
            Isa::Cdna3 => (1700.0, 1024.0, 4.0),
            Isa::Cdna4 => (2000.0, 2048.0, 6.0),
            Isa::Rdna3 | Isa::Plain => (2300.0, 256.0, 0.8),
            Isa::Rdna4 => (2500.0, 512.0, 0.6),
            Isa::Ampere => (1400.0, 1024.0, 1.5),
            Isa::Hopper => (1600.0, 2048.0, 3.0),
        };
        let [m, n, k] = solution.tile.map(|side| side as f32);
        let (products, rate, loads) = match &solution.design {
            Design::Tma(_) => (m * n * k, half_rate * 2.0 / input.bytes() as f32, 0.0),
            Design::Staged(staged) => {
                let [atom_m, atom_n, _] = staged.instruction.shape;
                let covered = atom_m
                    * staged.atoms_m
                    * atom_n
                    * staged.atoms_n
                    * staged.waves_m
                    * staged.waves_n;
                let operand = staged.instruction.operand;
                let rate = match (staged.instruction.lanes, operand.bytes()) {
                    (LaneMap::Fma, _) => 48.0,
                    (_, 1 | 2) => 0.7 * half_rate * 2.0 / operand.bytes() as f32,
                    _ if operand == crate::DType::Tf32 => 0.35 * half_rate,
                    _ => 110.0,
                };
                let loads = staged
                    .operands
                    .iter()
                    .map(|operand| operand.rows as f32 * k / operand.vector as f32);
                (covered as f32 * k * if input.is_complex() { 4.0 } else { 1.0 }, rate, loads.sum())
            }
        };
        let arithmetic = products / rate;
        let feeding = (m + n) * k * input.bytes() as f32 / 48.0 + loads / 16.0;
        let guards = if solution.is_guarded() { 1.02 } else { 1.0 };
        let iteration = guards * (arithmetic.max(feeding) + 0.3 * arithmetic.min(feeding)) / clock;
        let tile = m * n * solution.family.output.bytes() as f32 / 24.0 / clock;
        let latency = if loads == 0.0 { 0.1 } else { 0.5 };
        let per_megabyte = 1.0 / bandwidth;
        Self([
            3.0 * guards,
            latency,
            1.0,
            iteration,
            tile,
            0.05 * iteration,
            per_megabyte,
            tile,
            3.0,
            2.0 * per_megabyte,
            3.0,
            per_megabyte,
        ])
    }
}
