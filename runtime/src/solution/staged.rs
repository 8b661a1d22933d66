//! The numbers behind `kernels/loop/staged.hip`, the portable loop.

use serde::Serialize;

use crate::{
    arch::{Arch, Footprint, Isa},
    instruction::{Instruction, LaneMap},
    problem::{
        dtype::DType,
        epilogue::Gating,
        family::{Family, Quantisation},
    },
    solution::{
        main_loop::{Derived, check_lds, lds_share},
        parameters::{InstructionChoice, MainLoop, Parameters, Refusal, require},
        slices::{planes, sliced_family},
        staged_choices::{
            CELL_BYTES, WaveLayouts, choice_of, choose_instruction, choose_vectors, power_of_two_in,
        },
        staged_registers::{LaneRegisters, RegisterBudget},
    },
};

/// How one operand's tile travels from global memory into LDS.
///
/// "Rows" run along m for A and along n for B. LDS holds `[k / cell_depth][row][k % cell_depth]`,
/// and a cell is what one lane reads at a time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct StagedOperand {
    /// Rows of the macro tile. A separate gate has half of A's, and is laid out as A is.
    pub rows: u32,
    /// Rows in LDS: what the waves cover, rounded up to whole swizzle groups.
    pub lds_rows: u32,
    /// Where the operand starts within a stage, in operand elements.
    pub lds_offset: u32,
    /// Whether k is contiguous in global memory.
    pub k_major: bool,
    /// Elements in one global load.
    pub vector: u32,
    /// Loads at consecutive k that a thread transposes in registers before writing LDS.
    pub stack: u32,
    /// Stacks that each thread moves for one tile.
    pub rounds: u32,
    /// A cell's place among eight is XORed with `(k / swizzle_depth) % 8`, rotated left by
    /// `swizzle_rotation` bits, and with `(row / swizzle_rows) & swizzle_row_mask`. A skewed
    /// layout adds the same terms, unmasked.
    pub swizzle_depth: u32,
    /// See `swizzle_depth`.
    pub swizzle_rotation: u32,
    /// See `swizzle_depth`.
    pub swizzle_rows: u32,
    /// See `swizzle_depth`.
    pub swizzle_row_mask: u32,
}

/// The portable loop's configuration. Field names are those of the kernel's `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Staged {
    /// The instruction.
    #[serde(skip)]
    pub instruction: Instruction,
    /// The type of the sums that leave the loop.
    #[serde(skip)]
    pub sum: DType,
    /// A and B.
    #[serde(skip)]
    pub operands: [StagedOperand; 2],
    /// Whether sizes need not be multiples of the tile.
    pub guarded: bool,
    /// Whether offsets within a tile are 64-bit.
    pub wide_offsets: bool,
    /// Whether LDS addresses are permuted.
    pub swizzle: bool,
    /// Whether that is by shifting cells and not by XOR. It takes more LDS and fewer registers.
    pub skewed: bool,
    /// Whether the loop keeps one set of operands, and fixes the order of its instructions.
    pub interleaved: bool,
    /// Whether the sums leave the epilogue too few registers to finish two runs of rows at a time.
    pub few_registers: bool,
    /// From A's tile to a separate gate's within a stage, in operand elements.
    pub gate_offset: u32,
    /// Waves along m.
    pub waves_m: u32,
    /// Waves along n.
    pub waves_n: u32,
    /// A wave's instructions along m. The second half are a separate gate's.
    pub atoms_m: u32,
    /// A wave's instructions along n.
    pub atoms_n: u32,
    /// Consecutive k in an LDS cell.
    pub cell_depth: u32,
    /// Consecutive rows in an LDS cell.
    pub cell_rows: u32,
    /// The k that a lane reads from LDS for one row in one step.
    pub lane_depth: u32,
    /// Consecutive k that one lane reads, over successive cells.
    pub run_depth: u32,
    /// Steps in a tile.
    pub steps: u32,
    /// Tiles in LDS.
    pub stages: u32,
    /// Operand elements in one stage.
    pub stage_elements: u32,
    /// Where two iterations' block scales start in LDS, after the stages, in bytes.
    pub scales_offset: u32,
    /// Instructions along m whose sums pass through LDS together on their way out.
    pub piece_atoms: u32,
    /// Elements between the columns of such a piece.
    pub piece_pitch: u32,
    /// Elements from one piece to the next. A wave has one, and another for a separate gate.
    pub piece_elements: u32,
    /// The registers that a lane is expected to need beyond those that it can have.
    #[serde(skip)]
    pub expected_spills: u32,
}

/// What is settled before the waves are.
#[derive(Clone, Copy)]
struct Request<'a> {
    arch: Arch,
    family: Family,
    given: &'a Parameters,
    edge: bool,
    instruction: Instruction,
    sum: DType,
}

impl Staged {
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
        edge: bool,
    ) -> Result<Derived<Self>, Refusal> {
        require!(given.prefetch.unwrap_or(0) == 0, "prefetch", "only the tma loop prefetches");
        require!(given.cluster.is_none(), "cluster", "only the tma loop has clusters");
        require!(
            given.swap_operands.is_none(),
            "swap_operands",
            "only the tma loop swaps operands"
        );
        require!(given.cluster_k.is_none(), "cluster_k", "only the tma loop has clusters");
        require!(
            given.register_transpose.is_none(),
            "register_transpose",
            "only the tma loop has the choice"
        );
        let (sum, sliced) = (family.input.compute(), given.slices == Some(true));
        let family = if sliced { sliced_family(family) } else { family };
        // An i32 overflows past a k of 2^17, where the other kernels split k through workspace.
        let sums_in_f64 =
            edge && family.input == DType::I8 && given.instruction == Some(InstructionChoice::Fma);
        let (instruction, sum) = match sums_in_f64 {
            true => (Instruction::fma(arch, DType::F64), DType::F64),
            false => (choose_instruction(arch, family.input, given)?, sum),
        };
        let instruction =
            Instruction { mixed: family.mixed && instruction.operand.is_fp8(), ..instruction };
        let request = Request { arch, family, given, edge, instruction, sum };
        let derived = given
            .waves
            .map_or_else(|| request.with_best_waves(), |waves| request.with_waves(waves))?;
        if sliced {
            let is_mfma = instruction.lanes == LaneMap::Mfma;
            require!(is_mfma, "slices", "the staged loop multiplies them only with MFMA");
            let whole_planes = derived.numbers.steps.is_multiple_of(planes(sum));
            require!(whole_planes, "macro_tile", "its depth is less than one step of the loop");
        }
        Ok(derived)
    }
}

impl Request<'_> {
    /// A, and any separate gate.
    fn a_matrices(&self) -> u32 {
        if self.family.gating == Gating::Separate { 2 } else { 1 }
    }

    /// The real numbers in an element.
    fn parts(&self) -> u32 {
        if self.family.input.is_complex() { 2 } else { 1 }
    }

    fn is_block_scaled(&self) -> bool {
        self.family.quantisation == Quantisation::Blocks
    }

    /// A lane's registers for one instruction's sums. Block scales need a second set.
    fn atom_registers(&self) -> u32 {
        let Instruction { operand, shape: [m, n, _], .. } = self.instruction;
        let parts = if self.sum.is_complex() || self.is_block_scaled() { 2 } else { 1 };
        m * n * parts * operand.compute().bytes() as u32 / 4 / self.arch.wave_size()
    }

    /// What a lane can have when each compute unit holds `blocks` blocks of `waves` waves.
    fn registers_per_lane(&self, waves: u32, blocks: u32) -> u32 {
        let registers = self.arch.registers_per_lane(self.arch.sharing_waves(waves, blocks));
        // Only matrix instructions can use the second half of CDNA's.
        match (self.instruction.lanes, self.arch.isa()) {
            (LaneMap::Fma, Isa::Cdna1) => registers / 2,
            (LaneMap::Fma, _) => registers.min(256),
            _ => registers,
        }
    }

    /// The best layout of waves that fits LDS and the registers, or else the one that spills least.
    fn with_best_waves(&self) -> Result<Derived<Staged>, Refusal> {
        let [atom_m, atom_n, _] = self.instruction.shape;
        let layouts = WaveLayouts {
            arch: self.arch,
            tile: self.given.macro_tile,
            atom: [self.a_matrices() * atom_m, atom_n],
            atom_registers: self.a_matrices() * self.atom_registers(),
        };
        let badness = |&waves: &[u32; 2]| layouts.badness(waves);
        let usual = self.with_waves(layouts.all().min_by_key(badness).unwrap_or([1, 1]));
        if usual.as_ref().is_ok_and(|derived| derived.numbers.expected_spills == 0) {
            return usual;
        }
        let others = layouts.all().filter_map(|waves| Some((self.with_waves(waves).ok()?, waves)));
        let best = others.min_by_key(|(it, waves)| (it.numbers.expected_spills, badness(waves)));
        best.map_or(usual, |(derived, _)| Ok(derived))
    }

    fn with_waves(&self, [waves_m, waves_n]: [u32; 2]) -> Result<Derived<Staged>, Refusal> {
        let Self { arch, family, given, edge, instruction, sum } = *self;
        let [tile_m, tile_n, depth] = given.macro_tile;
        let [atom_m, atom_n, atom_k] = instruction.shape;
        let a_matrices = self.a_matrices();
        let rows = [tile_m / a_matrices, tile_n];
        let operand_bytes = self.parts() * instruction.operand.bytes() as u32;
        let sum_bytes = sum.bytes() as u32;

        let (waves, occupancy) = (waves_m * waves_n, given.occupancy.unwrap_or(1));
        let (threads, most_threads) = (waves * arch.wave_size(), arch.limits().threads);
        require!(
            threads <= most_threads,
            "waves",
            "{waves} waves are {threads} threads; {arch} allows {most_threads}"
        );
        let (a_atoms, atoms_n) =
            (rows[0].div_ceil(atom_m * waves_m), tile_n.div_ceil(atom_n * waves_n));
        let atoms_m = a_matrices * a_atoms;
        let sums = atoms_m * atoms_n * self.atom_registers();
        let registers = self.registers_per_lane(waves, occupancy);
        require!(
            sums < registers,
            "macro_tile",
            "with {waves} waves a lane's sums need {sums} registers; {arch} has {registers} for everything"
        );

        let per_cell = CELL_BYTES / operand_bytes;
        let (cell_rows, lane_depth) = match instruction.lanes {
            LaneMap::Fma => (per_cell / atom_k, atom_k),
            _ => (
                1,
                power_of_two_in(depth / instruction.k_groups(), per_cell)
                    .max(instruction.k_per_lane()),
            ),
        };
        let cell_depth = lane_depth.min(per_cell);

        let k_major = family.trans.k_major();
        let narrowest_bytes = if instruction.is_dot() { 4 } else { 8 };
        let vectors = choose_vectors(family, given, rows, threads, cell_depth, narrowest_bytes)?;
        // A lane that reads all of one load's cells lets a single swizzle serve reads and writes.
        let mut longest = [0, 1].map(|side| if k_major[side] { vectors[side] } else { 1 });
        if family.quantisation.format().is_some() {
            longest[0] = longest[0].min(per_cell);
        }
        let run_depth = power_of_two_in(depth / instruction.k_groups(), longest[0].max(longest[1]))
            .max(cell_depth);
        let covered = [atom_m * a_atoms * waves_m, atom_n * atoms_n * waves_n];
        let swizzle = given.swizzle.unwrap_or(true);
        let (skewed, mut stage_elements) = (swizzle && !arch.is_amd(), 0);
        let operands = [0, 1].map(|side| {
            let (rows, k_major, vector) = (rows[side], k_major[side], vectors[side]);
            let loads = rows * depth / vector;
            // On AMD each 64-bit offset in a stack takes two scalar registers, which can run out.
            let short = edge && arch.is_amd() && operand_bytes == 1;
            let tallest = if k_major { 1 } else { cell_depth.min(if short { 4 } else { 16 }) };
            // A taller stack gives wider LDS writes, but may leave threads without one. A dot
            // product's cell has several rows, so it must be written in its whole depth.
            let busy = loads.div_ceil(threads).next_power_of_two();
            let stack = if instruction.is_dot() { tallest } else { tallest.min(busy) };
            let swizzle_depth = if k_major { vector.max(run_depth) } else { run_depth };
            let vector_cells = (vector / cell_rows).max(1);
            let row_skew =
                if skewed && !k_major && vector_cells > 1 { covered[side] / 8 } else { 0 };
            let lds_rows = (covered[side] + row_skew).next_multiple_of(8 * cell_rows);
            let k_skew =
                if skewed { (depth / swizzle_depth * 9 / 4).next_multiple_of(8) } else { 0 };
            let lds_offset = stage_elements;
            let matrices = if side == 0 { a_matrices } else { 1 };
            stage_elements += matrices * (lds_rows * depth + k_skew * cell_depth * cell_rows);
            StagedOperand {
                rows,
                lds_rows,
                lds_offset,
                k_major,
                vector,
                stack,
                rounds: (loads / stack).div_ceil(threads),
                swizzle_depth,
                swizzle_rotation: if k_major && depth / swizzle_depth == 2 { 2 } else { 1 },
                swizzle_rows: vector_cells.max(8),
                swizzle_row_mask: if k_major { 0 } else { vector_cells.min(8) - 1 },
            }
        });

        let (stage_bytes, share) = (stage_elements * operand_bytes, lds_share(arch, occupancy));
        let scaled_lines =
            if self.is_block_scaled() { a_matrices * covered[0] + covered[1] } else { 0 };
        let scale_bytes = 2 * scaled_lines * size_of::<f32>() as u32;
        let stages =
            given.stages.unwrap_or(if 2 * stage_bytes + scale_bytes <= share { 2 } else { 1 });
        require!(
            stages <= 2,
            "stages",
            "the staged loop has 1 or 2, with one more tile in registers, not {stages}"
        );
        let piece_pitch = |atoms: u32| atoms * atom_m + CELL_BYTES / sum_bytes;
        let pieces_bytes =
            |atoms: u32| waves * a_matrices * atom_n * piece_pitch(atoms) * sum_bytes;
        let piece_fits = |&atoms: &u32| {
            a_atoms.is_multiple_of(atoms)
                && atoms * atom_m <= 64
                && pieces_bytes(atoms) <= stages * stage_bytes
        };
        let piece_atoms = (1..=a_atoms).rfind(piece_fits).unwrap_or(1);
        let lds_bytes = pieces_bytes(piece_atoms).max(stages * stage_bytes + scale_bytes);
        check_lds(arch, lds_bytes, share)?;

        // Smaller tiles have too few instructions between a fragment's read and its use.
        let interleaved =
            arch.is_amd() && instruction.lanes != LaneMap::Fma && atoms_m >= 4 && atoms_n >= 2;
        let by_lds = (occupancy..=16).rfind(|&blocks| lds_bytes <= lds_share(arch, blocks));
        let by_registers = (occupancy..=16)
            .rfind(|&blocks| self.registers_per_lane(waves, blocks) >= sums * 3 / 2 + 56);

        let guarded = given.guarded.unwrap_or(true);
        let choice = choice_of(instruction);
        let label = format!(
            "i{choice}_w{waves_m}x{waves_n}_v{}x{}_s{stages}_o{occupancy}{}_{}",
            vectors[0],
            vectors[1],
            if swizzle { "" } else { "_linear" },
            if edge {
                "any"
            } else if guarded {
                "guarded"
            } else {
                "exact"
            },
        );
        let mut numbers = Staged {
            instruction,
            sum,
            gate_offset: operands[1].lds_offset / 2,
            operands,
            guarded,
            wide_offsets: edge,
            swizzle,
            skewed,
            interleaved,
            few_registers: false,
            waves_m,
            waves_n,
            atoms_m,
            atoms_n,
            cell_depth,
            cell_rows,
            lane_depth,
            run_depth,
            steps: depth / (lane_depth * instruction.k_groups()),
            stages,
            stage_elements,
            scales_offset: stages * stage_bytes,
            piece_atoms,
            piece_pitch: piece_pitch(piece_atoms),
            piece_elements: atom_n * piece_pitch(piece_atoms),
            expected_spills: 0,
        };
        if arch.is_amd() {
            self.fit_registers(&mut numbers, threads, registers);
        }
        Ok(Derived {
            numbers,
            footprint: Footprint { threads, lds_bytes, cluster_blocks: 1 },
            resident_blocks: by_lds.min(by_registers).unwrap_or(occupancy),
            parameters: Parameters {
                main_loop: Some(MainLoop::Staged),
                instruction: Some(choice),
                waves: Some([waves_m, waves_n]),
                vector_width: Some(vectors),
                stages: Some(stages),
                swizzle: Some(swizzle),
                guarded: Some(guarded),
                occupancy: Some(occupancy),
                prefetch: None,
                ..*given
            },
            label,
        })
    }
}

impl Request<'_> {
    /// Takes the loop and the epilogue that need fewer registers, where the others would spill.
    fn fit_registers(&self, staged: &mut Staged, threads: u32, total: u32) {
        // Past 256 registers, the rest are accumulation registers. gfx908's sums are always there.
        let is_matrix = self.instruction.lanes != LaneMap::Fma;
        let halved = is_matrix && (total > 256 || self.arch.isa() == Isa::Cdna1);
        let (lane, budget) =
            (self.lane_registers(staged, threads), RegisterBudget { total, halved });
        // In the other loop, the compiler may read every step's fragments before a matrix
        // instruction uses the first.
        let fragment_sets = if is_matrix { staged.steps.max(2) } else { 2 };
        staged.interleaved |= lane.excess(budget, fragment_sets) > 0;
        staged.few_registers = !lane.has_room_for_two_runs(budget);
        staged.expected_spills = if staged.interleaved { lane.excess(budget, 1) } else { 0 };
    }

    fn lane_registers(&self, staged: &Staged, threads: u32) -> LaneRegisters {
        let (instruction, depth) = (self.instruction, self.given.macro_tile[2]);
        let operand_bytes = self.parts() * instruction.operand.bytes() as u32;
        let fragment = (staged.lane_depth * staged.cell_rows * operand_bytes).div_ceil(4);
        let mut lane = LaneRegisters {
            sums: staged.atoms_m * staged.atoms_n * self.atom_registers(),
            fragments: (staged.atoms_m + staged.atoms_n) * fragment,
            complex: self.family.input.is_complex(),
            ..LaneRegisters::default()
        };
        for (index, side) in staged.operands.iter().enumerate() {
            let matrices = if index == 0 { self.a_matrices() } else { 1 };
            let load = (side.vector * self.family.element_bits(index)).div_ceil(32);
            lane.loads += matrices * side.rounds * (side.stack * load + 1);
            if index == 0 && self.family.quantisation.format().is_some() {
                // Each load has a header with its offset, and one at a time is decoded.
                lane.loads += 2 * matrices * side.rounds + side.vector * operand_bytes / 4;
            }
            let writes = match side.k_major {
                // Rounds of whole rows differ by a constant.
                true if (threads * side.vector).is_multiple_of(depth) => 1,
                true => side.rounds,
                false => side.rounds * (side.vector / staged.cell_rows).max(1),
            };
            // A lane's reads need an address for each value of the swizzle's two terms.
            let swizzles_by_k = side.k_major || staged.cell_rows == 1;
            let k_terms = if swizzles_by_k { (depth / side.swizzle_depth).min(8) } else { 1 };
            let period = side.swizzle_rows * (side.swizzle_row_mask + 1) * staged.cell_rows;
            let reads =
                (k_terms / instruction.k_groups()).max(1) * (period / instruction.shape[0]).max(1);
            lane.addresses += writes + reads;
        }
        lane
    }
}
