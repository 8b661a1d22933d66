//! Costs for a solution that no device has timed.

use bytemuck::Zeroable;

use crate::{
    arch::{Arch, Isa},
    instruction::LaneMap,
    problem::dtype::DType,
    select::model::{Costs, Terms},
    solution::{
        derive::{Design, Solution},
        tma_tiling::takes_f64_cores,
    },
};

/// What no data sheet gives. Times are in microseconds, and flows in bytes per clock and unit.
struct Overheads {
    launch: f32,
    /// The least that a trip of the staged loop takes.
    trip: f32,
    /// The least that starting and finishing a tile takes.
    tile: f32,
    /// The share of the matrix units' rate that the staged loop can have.
    efficiency: f32,
    /// From the cache into LDS.
    feed: f32,
    /// The share of the shorter of feeding and arithmetic that the longer does not hide.
    exposed: f32,
    /// Into D.
    store: f32,
    /// How often partial sums cross the memory bus.
    partial_crossings: f32,
    /// The weight of terms that nothing predicts. It only gives a fit somewhere to start.
    slight: f32,
}

impl Overheads {
    /// Fitted to the tiles and speeds that rocBLAS's tuning records for gfx942: see docs/amd.md.
    const AMD: Self = Self {
        launch: 3.45,
        trip: 0.17,
        tile: 0.83,
        efficiency: 1.0,
        feed: 31.5,
        exposed: 0.15,
        store: 5.3,
        partial_crossings: 2.0,
        slight: 0.001,
    };
    const NVIDIA: Self = Self {
        launch: 3.0,
        trip: 0.5,
        tile: 1.0,
        efficiency: 0.7,
        feed: 48.0,
        exposed: 0.3,
        store: 24.0,
        partial_crossings: 1.0,
        slight: 0.1,
    };

    /// The costs of the passes, and of the partial sums that go to one.
    fn passes(&self, per_megabyte: f32) -> Terms {
        Terms {
            repack: self.launch,
            repacked_megabytes: 2.0 * per_megabyte,
            transposed_megabytes: self.slight * 3.0 * per_megabyte,
            reduction: self.launch,
            partial_megabytes: self.partial_crossings * per_megabyte,
            slices: self.slight * 0.3,
            reduction_without_repack: self.slight * self.launch,
            slicing: 3.0 * self.launch,
            // Four bytes are read for every six written.
            sliced_megabytes: 1.7 * per_megabyte,
            ..Terms::zeroed()
        }
    }
}

/// Multiply-adds per clock and unit: three quarters of the 64 that vector instructions can do.
const FMA_RATE: f32 = 48.0;

/// The same for f64, which Radeon cards do far more slowly than Instinct ones.
fn f64_fma_rate(arch: Arch) -> f32 {
    match (arch.isa(), arch) {
        (Isa::Cdna1, _) | (_, Arch::Gfx(0x906)) => FMA_RATE / 2.0,
        (Isa::Gcn | Isa::Rdna1 | Isa::Rdna2, _) => 4.0,
        (Isa::Rdna3 | Isa::Rdna4, _) => 2.0,
        _ => FMA_RATE,
    }
}

impl Costs {
    /// Costs from the architecture's published rates, for a solution that no device has timed.
    pub fn modelled(solution: &Solution) -> Self {
        let isa = solution.arch.isa();
        let input = solution.loop_family().input;
        let overheads = if solution.arch.is_amd() { Overheads::AMD } else { Overheads::NVIDIA };
        // Megahertz, f16 multiply-adds per clock and unit, and megabytes per microsecond.
        let (clock, half_rate, bandwidth) = match isa {
            Isa::Gcn => (1600.0, 64.0, 0.7),
            Isa::Cdna1 => (1500.0, 512.0, 1.2),
            Isa::Cdna2 => (1700.0, 512.0, 1.6),
            Isa::Cdna3 => (1700.0, 1024.0, 5.3),
            Isa::Cdna4 => (2000.0, 2048.0, 8.0),
            Isa::Rdna1 => (1800.0, 64.0, 0.45),
            Isa::Rdna2 => (2200.0, 64.0, 0.5),
            Isa::Rdna3 | Isa::Plain => (2300.0, 256.0, 0.8),
            Isa::Rdna4 => (2500.0, 512.0, 0.6),
            Isa::Ampere => (1400.0, 1024.0, 1.5),
            Isa::Hopper => (1600.0, 2048.0, 3.0),
        };
        let [m, n, k] =
            [solution.tile[0], solution.tile[1], solution.loop_depth()].map(|side| side as f32);
        let (products, rate, loads) = match &solution.design {
            // A complex product is four real ones.
            Design::Tma(_) if takes_f64_cores(input) => {
                (m * n * k, if input.is_complex() { 32.0 } else { 128.0 }, 0.0)
            }
            Design::Tma(_) => (m * n * k, half_rate * 2.0 / input.bytes() as f32, 0.0),
            Design::Thin(_) => return Self::thin(solution, &overheads, clock, bandwidth),
            Design::Staged(staged) => {
                let [atom_m, atom_n, atom_k] = staged.instruction.shape;
                let covered = atom_m
                    * staged.atoms_m
                    * atom_n
                    * staged.atoms_n
                    * staged.waves_m
                    * staged.waves_n;
                let operand = staged.instruction.operand;
                let rate = match (staged.instruction.lanes, operand.bytes()) {
                    (LaneMap::Fma, 8) => f64_fma_rate(solution.arch),
                    (LaneMap::Fma, _) => FMA_RATE * atom_k as f32,
                    // gfx908's bf16 instruction is half as deep as its f16 one, and its i8 as deep.
                    (_, 1 | 2) if isa == Isa::Cdna1 => {
                        half_rate * staged.instruction.k_per_lane() as f32 / 4.0
                    }
                    (_, 1 | 2) => overheads.efficiency * half_rate * 2.0 / operand.bytes() as f32,
                    _ if operand == DType::Tf32 => overheads.efficiency * half_rate / 2.0,
                    _ => 110.0,
                };
                let loads = staged
                    .operands
                    .iter()
                    .map(|operand| operand.rows as f32 * k / operand.vector as f32);
                (covered as f32 * k * if input.is_complex() { 4.0 } else { 1.0 }, rate, loads.sum())
            }
        };
        // Six products for three planes of k, and four times as many for a complex number's six.
        let per_plane =
            if solution.is_sliced() { solution.family.input.bytes() as f32 / 2.0 } else { 1.0 };
        let arithmetic = per_plane * products / rate;
        // Decoding a packed weight takes about as long as loading it unpacked would.
        let feeding = (m + n) * k * input.bytes() as f32 / overheads.feed + loads / 16.0;
        let guards = if solution.is_guarded() { 1.02 } else { 1.0 };
        let iteration = guards
            * (arithmetic.max(feeding) + overheads.exposed * arithmetic.min(feeding))
            / clock;
        let tile = m * n * solution.family.output.bytes() as f32 / overheads.store / clock;
        let latency = if loads == 0.0 { 0.1 } else { overheads.trip };
        let per_megabyte = 1.0 / bandwidth;
        let slight = overheads.slight;
        // Two special functions an element, of which a compute unit does 16 a clock.
        let activation = m * n / solution.family.gating.products() as f32 / 8.0 / clock;
        Self(bytemuck::cast(Terms {
            worker_iterations: latency,
            worker_tiles: overheads.tile,
            iterations: iteration,
            tiles: tile,
            mean_iterations: 0.05 * iteration,
            input_megabytes: per_megabyte,
            output_megabytes: per_megabyte,
            cache_megabytes: slight * 0.5 * per_megabyte,
            launch: overheads.launch * guards,
            crowding: slight * overheads.launch,
            exposed_tiles: slight * tile,
            misaligned_tiles: tile,
            misaligned_iterations: slight * iteration,
            transposed_iterations: slight * 0.5 * iteration,
            loaded_iterations: slight * 0.5 * iteration,
            straddling_megabytes: slight * 3.0 * per_megabyte,
            uncached_megabytes: slight * 0.2 * per_megabyte,
            scattered_megabytes: slight * per_megabyte,
            filling: slight * overheads.launch,
            activated_tiles: activation,
            exposed_activated_tiles: slight * activation,
            straddle: slight * overheads.launch,
            ..overheads.passes(per_megabyte)
        }))
    }

    /// A thin kernel is bound by memory, or by the instructions that its threads issue.
    fn thin(solution: &Solution, overheads: &Overheads, clock: f32, bandwidth: f32) -> Self {
        let ([m, n, k], input) = (solution.tile.map(|side| side as f32), solution.family.input);
        let wide = input.real() == DType::F64;
        let slow_f64 = wide && matches!(solution.arch.isa(), Isa::Rdna3 | Isa::Rdna4);
        let per_product = if input.is_complex() { 4.0 } else { 1.0 }
            * if slow_f64 {
                32.0
            } else if wide || input == DType::I8 {
                2.0
            } else {
                1.0
            };
        let per_element = if input.is_fp8() { 12.0 } else { 4.0 };
        // The time for each of a block's threads to issue one instruction.
        let issue = solution.footprint.threads as f32 / 64.0 / clock;
        let iteration = (m * n * k * per_product + (m + n) * k * per_element) * issue;
        let (tile, per_megabyte) = ((150.0 + 40.0 * n) * issue, 1.0 / bandwidth);
        Self(bytemuck::cast(Terms {
            worker_iterations: 0.7,
            worker_tiles: overheads.tile,
            iterations: iteration,
            tiles: tile,
            mean_iterations: 0.05 * iteration,
            input_megabytes: per_megabyte,
            output_megabytes: per_megabyte,
            cache_megabytes: 0.05 * per_megabyte,
            launch: overheads.launch,
            crowding: 0.05 * overheads.launch,
            exposed_tiles: 0.1 * tile,
            misaligned_tiles: 0.5 * tile,
            misaligned_iterations: (m + n) * k * issue,
            transposed_iterations: 16.0 * (m + n) * k * issue,
            loaded_iterations: 0.05 * iteration,
            straddling_megabytes: 0.01 * per_megabyte,
            uncached_megabytes: 0.01 * per_megabyte,
            scattered_megabytes: 0.5 * per_megabyte,
            filling: 0.05 * overheads.launch,
            straddle: 0.05 * overheads.launch,
            activated_tiles: 10.0 * m * n * issue,
            exposed_activated_tiles: 0.1 * m * n * issue,
            ..overheads.passes(per_megabyte)
        }))
    }
}
