//! Everything that the host and a kernel must agree on. The generator declares it to the kernel's
//! source, and a bundle records its digest.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    arch::{BLOCK_SIMDS, Footprint, Isa, Target},
    digest::digest,
    kernel::{
        args::{
            BlockScaleArgs, Divisor, EpilogueArgs, FactorMaps, Field, Fields, GemmArgs, LoopArgs,
            MatrixArgs, ReduceArgs, RepackArgs, RepackJob, SchedulerArgs, SliceArgs, SliceJob,
            StagedArgs, ThinArgs, TmaArgs, flag,
        },
        entry::Kernel,
        fusion::Fusion,
        group_tiling::GroupTiling,
        reduce::slot_sides,
        repack::Repack,
        slicing,
    },
    problem::{
        dtype::DType,
        epilogue::{Activation, Gating},
        family::Quantisation,
        packing::WeightFormat,
    },
    solution::derive::{Design, Solution},
};

/// Raise this when an argument or a constant keeps its name and changes its meaning.
const REVISION: u32 = 1;

/// What a kernel's source is told.
#[derive(Clone, Debug, Default)]
pub struct Declarations {
    /// The members of `Config`: numbers, booleans, and structs of those.
    pub constants: Map<String, Value>,
    /// Names for element types.
    pub types: Vec<(&'static str, DType)>,
    /// The argument structs. The entry point takes the last.
    pub structs: Vec<Struct>,
}

/// An argument struct's layout.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Struct {
    /// Its name.
    pub name: &'static str,
    /// Its size.
    pub size: usize,
    /// Whether it holds tensor maps, which must lie on 64 bytes.
    pub aligned: bool,
    /// Its fields.
    pub fields: &'static [Field],
}

impl Struct {
    /// The layout of `T`.
    pub fn of<T: Fields>() -> Self {
        let aligned = T::FIELDS.iter().any(|field| field.kind == "TensorMap");
        Self { name: T::NAME, size: size_of::<T>(), aligned, fields: T::FIELDS }
    }
}

/// What compiled code assumes of its launches. Code whose contract is not today's is never launched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contract {
    /// What a block needs.
    pub footprint: Footprint,
    /// The digest of its [`Declarations`].
    pub digest: String,
}

impl Declarations {
    /// What the intrinsics need to know, for `occupancy` blocks on each compute unit.
    pub fn new(footprint: Footprint, occupancy: u32, target: Target) -> Self {
        let arch = target.arch;
        let waves = arch.sharing_waves(footprint.threads / arch.wave_size(), occupancy);
        Self::default().with(json!({
            "threads": footprint.threads,
            "lds_bytes": footprint.lds_bytes,
            "wave_size": arch.wave_size(),
            "occupancy": occupancy,
            "waves_per_simd": waves.div_ceil(BLOCK_SIMDS).min(8),
            "has_chiplets": arch.limits().chiplets > 1,
            "hides_barriers": matches!(arch.isa(), Isa::Gcn | Isa::Cdna1),
            // The last word of a buffer descriptor; 0 where we do not know it.
            "buffer_flags": match arch.isa() {
                Isa::Gcn | Isa::Cdna1 | Isa::Cdna2 | Isa::Cdna3 | Isa::Cdna4 => 0x0002_0000,
                Isa::Rdna1 | Isa::Rdna2 => 0x3101_4000,
                Isa::Rdna3 | Isa::Rdna4 => 0x3100_4000,
                _ => 0,
            },
        }))
    }

    /// The flags and the activations, by the names that kernels use.
    pub fn enumerators() -> Vec<(String, u32)> {
        let flags = flag::ALL.iter().map(|&(name, bit)| (name.to_owned(), bit));
        let activations = Activation::ALL.iter().map(|&it| (it.name().to_uppercase(), it as u32));
        let count = ("ACTIVATIONS".to_owned(), Activation::ALL.len() as u32);
        flags.chain(activations).chain([count]).collect()
    }

    /// The same with an object's fields as further constants.
    fn with(mut self, constants: Value) -> Self {
        if let Value::Object(constants) = constants {
            self.constants.extend(constants);
        }
        self
    }

    /// The same with what the scheduler and the epilogue need.
    fn with_epilogue(mut self, sum: DType, output: DType, scalar: DType, gated: bool) -> Self {
        // f64 holds every i32 exactly.
        let arithmetic = if output == DType::I32 { DType::F64 } else { scalar };
        self.types.extend([
            ("Sum", sum),
            ("Output", output),
            ("Scalar", arithmetic),
            ("DeviceScalar", scalar),
        ]);
        self.structs.extend([
            Struct::of::<Divisor>(),
            Struct::of::<MatrixArgs>(),
            Struct::of::<SchedulerArgs>(),
            Struct::of::<EpilogueArgs>(),
        ]);
        self.with(json!({"gated": gated, "run_rows": 4})).with(json!(GroupTiling::NONE))
    }

    fn for_solution(solution: &Solution, fusion: Fusion, target: Target) -> Self {
        let (family, occupancy) = (solution.family, solution.parameters.occupancy.unwrap_or(1));
        let (scalar, format) = (family.input.compute().scalar(), family.quantisation.format());
        let mut all = Self::new(solution.footprint, occupancy, target)
            .with_epilogue(solution.sum(), family.output, scalar, !family.gating.is_none())
            .with(json!({
                "depth": solution.loop_depth(),
                "sliced": solution.is_sliced(),
                "block_rows": solution.result_tile()[0],
                "separate_gate": family.gating == Gating::Separate,
                "interleaved_gate": family.gating == Gating::Interleaved,
                    "block_scaled": family.quantisation == Quantisation::Blocks,
                    "Packed": {
                        "bits": format.map_or(0, WeightFormat::bits),
                        "header_bytes": format.map_or(1, WeightFormat::header_bytes),
                        "floats": matches!(format, Some(WeightFormat::F8E4M3 | WeightFormat::Mxfp4)),
                        "zero_points": format.is_some_and(WeightFormat::has_zero_points),
                    },
            }))
            .with(json!(GroupTiling::of(solution)));
        all.types.push(("Input", solution.loop_family().input));
        all.structs.extend([
            Struct::of::<BlockScaleArgs>(),
            Struct::of::<LoopArgs>(),
            Struct::of::<GemmArgs>(),
        ]);
        match &solution.design {
            Design::Staged(staged) => {
                let (atom, [m, n, k]) = (staged.instruction, staged.instruction.shape);
                all.types.extend([
                    ("InputB", solution.loop_family().input_b()),
                    ("Operand", atom.operand),
                ]);
                all.structs.push(Struct::of::<StagedArgs>());
                all.with(json!(staged)).with(json!({
                    "A": staged.operands[0],
                    "B": staged.operands[1],
                    "atom_m": m,
                    "atom_n": n,
                    "atom_k": k,
                    "atom_sums": m * n / target.arch.wave_size(),
                    "k_groups": atom.k_groups(),
                }))
            }
            Design::Thin(thin) => {
                all.structs.push(Struct::of::<ThinArgs>());
                all.with(json!(thin)).with(json!({"A": thin.operands[0], "B": thin.operands[1]}))
            }
            Design::Tma(tma) => {
                all.structs.extend([Struct::of::<FactorMaps>(), Struct::of::<TmaArgs>()]);
                all.with(json!(tma)).with(json!(tma.holding(family, fusion.activation))).with(
                    json!({
                        "A": tma.operands[0],
                        "B": tma.operands[1],
                        "slot_rows": slot_sides(solution.worker_tile())[0],
                        "activation": fusion.activation as u32,
                        "writes_aux": fusion.aux,
                        "takes_vectors": fusion.vectors,
                    }),
                )
            }
        }
    }
}

impl Kernel {
    /// What this kernel's source is told.
    pub fn declarations(&self, target: Target) -> Declarations {
        match self {
            Self::Gemm(solution) => Declarations::for_solution(solution, Fusion::default(), target),
            Self::Fused(solution, fusion) => Declarations::for_solution(solution, *fusion, target),
            Self::Repack => {
                let mut all = Declarations::new(self.footprint(), 1, target);
                all.structs.extend([Struct::of::<RepackJob>(), Struct::of::<RepackArgs>()]);
                all.with(json!({
                    "chunks": Repack::CHUNKS,
                    "transpose_side": Repack::TRANSPOSE_SIDE,
                    // Only TMA needs transposes, and on AMD their code would take every register.
                    "transposes": target.arch.limits().tma,
                }))
            }
            Self::Slice(input) => {
                // Enough blocks to keep the memory busy, with registers for a thread's 32 elements.
                let occupancy = if input.is_complex() { 2 } else { 3 };
                let mut all = Declarations::new(self.footprint(), occupancy, target);
                all.types.push(("Input", *input));
                all.structs.extend([
                    Struct::of::<MatrixArgs>(),
                    Struct::of::<SliceJob>(),
                    Struct::of::<SliceArgs>(),
                ]);
                all.with(json!({"piece_rows": slicing::PIECE[0], "piece_depth": slicing::PIECE[1]}))
            }
            Self::Reduce(reduction) => {
                let most = reduction.most_thread_elements();
                let (sum, output) = (reduction.sum, reduction.output);
                let occupancy = reduction.occupancy(target.arch);
                let mut all = Declarations::new(self.footprint(), occupancy, target).with_epilogue(
                    sum,
                    output,
                    sum.scalar(),
                    reduction.gated,
                );
                all.structs.push(Struct::of::<ReduceArgs>());
                all.with(
                    json!({"most_thread_elements": most, "slot_lanes": reduction.slot_lanes(1)}),
                )
            }
        }
    }

    /// What this kernel's code assumes of its launches.
    pub fn contract(&self, target: Target) -> Contract {
        let Declarations { constants, types, structs } = self.declarations(target);
        let layout = |declared: &Struct| {
            let fields = declared.fields.iter().map(|it| json!([it.name, it.kind, it.offset]));
            json!([declared.name, declared.size, Vec::from_iter(fields)])
        };
        let layouts = Vec::from_iter(structs.iter().map(layout));
        let all = json!([REVISION, constants, types, layouts, Declarations::enumerators()]);
        Contract { footprint: self.footprint(), digest: digest(all.to_string().as_bytes()) }
    }
}
