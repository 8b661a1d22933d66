//! The matrix instructions of the staged loop, as data.

use crate::{
    arch::{Arch, Isa},
    problem::dtype::DType,
};

/// Which lane holds which element. `kernels/multiply/atom.h` and the emulator each spell these out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LaneMap {
    /// No matrix unit: each lane sums a small square by itself, with fused multiply-adds or
    /// packed dot products.
    Fma,
    /// CDNA's MFMA.
    Mfma,
    /// CDNA's f64 MFMA, whose lanes hold every fourth row.
    MfmaF64,
    /// RDNA3's WMMA, which repeats A and B in both halves of the wave.
    Wmma3,
    /// RDNA4's WMMA.
    Wmma4,
    /// NVIDIA's `mma.sync`.
    MmaSync,
}

/// One wave-wide product of an m x k and a k x n matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// The type of A as the instruction reads it, and of B unless they are `mixed`.
    pub operand: DType,
    /// m, n and k.
    pub shape: [u32; 3],
    /// Where the elements are.
    pub lanes: LaneMap,
    /// Whether it reads B as the [other 8-bit float](DType::other_fp8).
    pub mixed: bool,
}

/// For each family: operand types, then shapes in order of preference.
type Rows = &'static [(&'static [DType], &'static [[u32; 3]])];

fn table(isa: Isa) -> (LaneMap, Rows) {
    use DType::*;
    const HALVES: &[DType] = &[F16, Bf16];
    const SINGLE: (&[DType], &[[u32; 3]]) = (&[F32], &[[16, 16, 4], [32, 32, 2]]);
    const DOUBLE: (&[DType], &[[u32; 3]]) = (&[F64], &[[16, 16, 4]]);
    match isa {
        Isa::Cdna1 => (
            LaneMap::Mfma,
            &[
                (&[F16], &[[16, 16, 16], [32, 32, 8]]),
                (&[Bf16], &[[16, 16, 8], [32, 32, 4]]),
                (&[I8], &[[16, 16, 16]]),
                SINGLE,
            ],
        ),
        Isa::Cdna2 => (
            LaneMap::Mfma,
            &[(HALVES, &[[16, 16, 16], [32, 32, 8]]), (&[I8], &[[16, 16, 16]]), SINGLE, DOUBLE],
        ),
        Isa::Cdna3 => (
            LaneMap::Mfma,
            &[
                (HALVES, &[[16, 16, 16], [32, 32, 8]]),
                (&[I8, F8E4M3Fnuz, F8E5M2Fnuz], &[[16, 16, 32]]),
                (&[Tf32], &[[16, 16, 8]]),
                SINGLE,
                DOUBLE,
            ],
        ),
        Isa::Cdna4 => (
            LaneMap::Mfma,
            &[
                (HALVES, &[[16, 16, 32], [16, 16, 16], [32, 32, 16], [32, 32, 8]]),
                (&[I8], &[[16, 16, 64], [16, 16, 32]]),
                (&[F8E4M3, F8E5M2], &[[16, 16, 32]]),
                SINGLE,
                DOUBLE,
            ],
        ),
        Isa::Rdna3 => (LaneMap::Wmma3, &[(&[F16, Bf16, I8], &[[16, 16, 16]])]),
        Isa::Rdna4 => (LaneMap::Wmma4, &[(&[F16, Bf16, I8, F8E4M3, F8E5M2], &[[16, 16, 16]])]),
        Isa::Ampere => (
            LaneMap::MmaSync,
            &[(HALVES, &[[16, 8, 16]]), (&[I8], &[[16, 8, 32]]), (&[Tf32], &[[16, 8, 8]])],
        ),
        Isa::Hopper => (
            LaneMap::MmaSync,
            &[
                (HALVES, &[[16, 8, 16]]),
                (&[I8], &[[16, 8, 32]]),
                (&[Tf32], &[[16, 8, 8]]),
                (&[F64], &[[16, 8, 8], [16, 8, 4]]),
            ],
        ),
        Isa::Gcn | Isa::Rdna1 | Isa::Rdna2 | Isa::Plain => (LaneMap::Fma, &[]),
    }
}

impl Instruction {
    /// The matrix instructions that can multiply `input` on `arch`, best first. Where the
    /// hardware lacks the type, they take a wider one that holds each of its values exactly.
    pub fn available(arch: Arch, input: DType) -> impl Iterator<Item = Self> {
        let wider = match input.real() {
            // gfx908 multiplies f16 twice as fast as bf16.
            fp8 if fp8.is_fp8() && arch.isa() == Isa::Cdna1 => Some(DType::F16),
            // bf16 and not f16, because gfx90a's MFMA flushes f16 subnormals.
            fp8 if fp8.is_fp8() => Some(DType::Bf16),
            DType::Tf32 => Some(DType::F32),
            // Hopper's f64 tensor cores match its f32 FMA rate with far fewer instructions.
            DType::F32 if arch.isa() == Isa::Hopper => Some(DType::F64),
            _ => None,
        };
        let (family, rows) = table(arch.isa());
        // gfx942 and gfx950 read fp8 differently, and only the first has tf32.
        let disputed = arch == Arch::GfxGeneric(0x942) && wider.is_some();
        (!disputed).then_some(input.real()).into_iter().chain(wider).flat_map(move |operand| {
            let f64_mfma = family == LaneMap::Mfma && operand == DType::F64;
            let lanes = if f64_mfma { LaneMap::MfmaF64 } else { family };
            let rows = rows.iter().filter(move |(types, _)| types.contains(&operand));
            rows.flat_map(|row| row.1).map(move |&shape| Self {
                operand,
                shape,
                lanes,
                mixed: false,
            })
        })
    }

    /// The stand-in made of fused multiply-adds: eight lanes along m, each with 16 bytes of rows.
    pub fn fma(arch: Arch, input: DType) -> Self {
        let side = 16 / input.compute().bytes() as u32;
        let shape = [8 * side, arch.wave_size() / 8 * side, 1];
        Self { operand: input.compute().real(), shape, lanes: LaneMap::Fma, mixed: false }
    }

    /// The same square of sums from packed dot products, where they are the best that `arch` has
    /// for `input`. Each takes a register of A and one of B: two f16, or four i8.
    pub fn dot(arch: Arch, input: DType) -> Option<Self> {
        let operand = if input.is_fp8() { DType::F16 } else { input };
        let [m, n, _] = Self::fma(arch, input).shape;
        let shape = [m, n, 4 / operand.bytes() as u32];
        (arch.has_packed_dots() && matches!(operand, DType::F16 | DType::I8)).then_some(Self {
            operand,
            shape,
            lanes: LaneMap::Fma,
            mixed: false,
        })
    }

    /// The type of B as the instruction reads it.
    pub fn operand_b(self) -> DType {
        self.operand.partner(self.mixed)
    }

    /// Whether this is one of [`Self::dot`].
    pub fn is_dot(self) -> bool {
        self.lanes == LaneMap::Fma && self.shape[2] > 1
    }

    /// Groups of lanes that hold different parts of k.
    pub fn k_groups(self) -> u32 {
        match self.lanes {
            LaneMap::Fma | LaneMap::Wmma3 => 1,
            LaneMap::Mfma | LaneMap::MfmaF64 => 64 / self.shape[0],
            LaneMap::Wmma4 => 2,
            LaneMap::MmaSync => 4,
        }
    }

    /// The elements of k that a lane holds for each of its rows.
    pub fn k_per_lane(self) -> u32 {
        self.shape[2] / self.k_groups()
    }
}
