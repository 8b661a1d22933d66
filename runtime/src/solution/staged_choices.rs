//! What the staged loop chooses where a solution leaves it open: instruction, waves and vectors.

use std::fmt::Display;

use crate::{
    arch::{Arch, BLOCK_SIMDS},
    instruction::{Instruction, LaneMap},
    problem::{dtype::DType, family::Family},
    solution::parameters::{InstructionChoice, Parameters, Refusal, require},
};

/// The widest LDS or global access.
pub(super) const CELL_BYTES: u32 = 16;

/// The largest power of two, up to `most`, that divides `size`.
pub(super) fn power_of_two_in(size: u32, most: u32) -> u32 {
    1 << (size | most).trailing_zeros()
}

/// How a solutions file names an instruction.
pub(super) fn choice_of(instruction: Instruction) -> InstructionChoice {
    match instruction.lanes {
        _ if instruction.is_dot() => InstructionChoice::Dot,
        LaneMap::Fma => InstructionChoice::Fma,
        _ => InstructionChoice::Matrix(instruction.shape),
    }
}

/// The one that was asked for, or else the fastest whose k divides the tile's.
pub(super) fn choose_instruction(
    arch: Arch,
    input: DType,
    given: &Parameters,
) -> Result<Instruction, Refusal> {
    let (depth, fma) = (given.macro_tile[2], Instruction::fma(arch, input));
    let divides = |instruction: &Instruction| depth.is_multiple_of(instruction.shape[2]);
    let all =
        || Instruction::available(arch, input).chain(Instruction::dot(arch, input)).chain([fma]);
    let Some(asked) = given.instruction else { return Ok(all().find(divides).unwrap_or(fma)) };
    let Some(instruction) = all().find(|&instruction| choice_of(instruction) == asked) else {
        let others = Vec::from_iter(all().map(|other| choice_of(other).to_string())).join(", ");
        let rule = format!("{arch} has no {asked} for {input}; it has {others}");
        return Err(Refusal { key: "instruction", rule });
    };
    require!(
        divides(&instruction),
        "macro_tile",
        "a depth of {depth} is not a multiple of the k of {asked}"
    );
    Ok(instruction)
}

/// The ways to deal a tile's atoms to waves along m and n.
pub(super) struct WaveLayouts {
    pub arch: Arch,
    pub tile: [u32; 3],
    /// The rows and columns that a wave's share is a multiple of.
    pub atom: [u32; 2],
    /// A lane's registers for the sums of that much.
    pub atom_registers: u32,
}

impl WaveLayouts {
    pub(super) fn all(&self) -> impl Iterator<Item = [u32; 2]> + use<> {
        let [most_m, most_n] = self.atoms().map(|atoms| atoms.min(16));
        let most_waves = self.arch.limits().threads / self.arch.wave_size();
        (1..=most_m).flat_map(move |m| (1..=most_n.min(most_waves / m)).map(move |n| [m, n]))
    }

    fn atoms(&self) -> [u32; 2] {
        [0, 1].map(|side| self.tile[side].div_ceil(self.atom[side]))
    }

    /// Least for four waves where the tile has work for them, and for more where a lane's sums
    /// would take over half of its registers.
    pub(super) fn badness(&self, [m, n]: [u32; 2]) -> impl Ord + use<> {
        let ([atoms_m, atoms_n], waves) = (self.atoms(), m * n);
        let (each_m, each_n) = (atoms_m.div_ceil(m), atoms_n.div_ceil(n));
        // Beside 128 sums, the portable loop's loads spill on NVIDIA.
        let most = if self.arch.is_amd() { 128 } else { 96 };
        let half = (self.arch.registers_per_lane(waves).next_multiple_of(8) / 2).min(most);
        let excess = (each_m * each_n * self.atom_registers).saturating_sub(half);
        // The busiest SIMD sets the time.
        let time = each_m * each_n * waves.div_ceil(BLOCK_SIMDS);
        let lds_reads = each_m * self.atom[0] + each_n * self.atom[1];
        (excess, time, waves, lds_reads)
    }
}

pub(super) fn choose_vectors(
    family: Family,
    given: &Parameters,
    rows: [u32; 2],
    threads: u32,
    cell_depth: u32,
    narrowest_bytes: u32,
) -> Result<[u32; 2], Refusal> {
    let (input, depth) = (family.input, given.macro_tile[2]);
    let mut vectors = [1; 2];
    for (side, k_major) in family.trans.k_major().into_iter().enumerate() {
        let (rows, widest) = (rows[side], 8 * CELL_BYTES / family.element_bits(side));
        let format = family.weight_format(side);
        // Codes are read in whole words. Decoding takes long, so every thread should have some.
        let narrowest = format.map_or(1, |format| 32 / format.bits());
        let busy = (rows * depth / threads).max(narrowest).next_power_of_two();
        let extent = if k_major { depth } else { rows };
        // Across rows, a narrower load leaves each thread enough of k to fill a whole cell.
        let fills_cells = (rows * depth / threads / cell_depth)
            .max(narrowest_bytes / input.bytes() as u32)
            .next_power_of_two();
        let wanted = match format {
            Some(_) => busy,
            None if k_major => widest,
            None => fills_cells,
        };
        let derived = power_of_two_in(extent, widest.min(wanted));
        let name: &dyn Display = format.as_ref().map_or(&input, |format| format);
        let vector = given.vector_width.map_or(derived, |widths| widths[side]);
        require!(
            vector.is_power_of_two() && vector <= widest,
            "vector_width",
            "{vector} is not a power of two up to {widest}, the {name} elements in 16 bytes"
        );
        require!(
            vector >= narrowest,
            "vector_width",
            "{name} is read {narrowest} or more at a time"
        );
        require!(
            extent.is_multiple_of(vector),
            "vector_width",
            "{vector} does not divide the tile's side of {extent}"
        );
        vectors[side] = vector;
    }
    Ok(vectors)
}
