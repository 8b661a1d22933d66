//! The numbers behind `kernels/loop/tma.hip`, Hopper's warp-specialised loop.

use serde::Serialize;

use crate::{
    arch::{Arch, Footprint},
    problem::{dtype::DType, family::Family, groups::Cut},
    solution::{
        main_loop::Derived,
        parameters::{MainLoop, Parameters, Refusal, require},
        slices::sliced_family,
        tma_memory::{LINE_BYTES, TmaMemory, TmaOperand},
        tma_registers::TmaRegisters,
        tma_tiling::{TmaTiling, takes_f64_cores},
    },
};

/// Hopper's loop's configuration, which the kernel sees as one `Config`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Tma {
    /// Who multiplies what.
    #[serde(flatten)]
    pub tiling: TmaTiling,
    /// Each thread's registers.
    #[serde(flatten)]
    pub registers: TmaRegisters,
    /// A and B.
    #[serde(skip)]
    pub operands: [TmaOperand; 2],
    /// The parts of shared memory.
    #[serde(flatten)]
    pub memory: TmaMemory,
    /// The first tiles along k, which are fetched into the cache while the previous kernel still runs.
    #[serde(skip)]
    pub prefetch: u32,
}

impl Tma {
    pub(super) fn derive(
        arch: Arch,
        family: Family,
        given: &Parameters,
    ) -> Result<Derived<Self>, Refusal> {
        let sum = family.input.compute();
        let family = if given.slices == Some(true) { sliced_family(family) } else { family };
        check_supported(arch, family, given)?;
        let tiling = TmaTiling::derive(family, sum, given)?;
        let registers = TmaRegisters::derive(arch, family, given, &tiling)?;
        let (operands, tile_bytes) = TmaOperand::pair(family, given.macro_tile, &tiling)?;
        let memory = TmaMemory::derive(arch, family, given, &tiling, &operands[0], tile_bytes)?;

        let TmaTiling { swapped, register_transpose, cluster_m, cluster_n, cluster_k, .. } = tiling;
        let (waves, stages, occupancy) =
            (tiling.waves(), memory.stages, given.occupancy.unwrap_or(1));
        let cluster = match cluster_k {
            1 => format!("c{cluster_m}x{cluster_n}"),
            blocks => format!("ck{blocks}"),
        };
        Ok(Derived {
            footprint: Footprint {
                threads: registers.threads,
                lds_bytes: memory.lds_bytes,
                cluster_blocks: cluster_m * cluster_n * cluster_k,
            },
            numbers: Self {
                tiling,
                registers,
                operands,
                memory,
                prefetch: given.prefetch.unwrap_or(stages / 2),
            },
            resident_blocks: occupancy,
            parameters: Parameters {
                main_loop: Some(MainLoop::Tma),
                waves: Some(waves),
                stages: Some(stages),
                occupancy: Some(occupancy),
                cluster: Some([cluster_m, cluster_n]),
                cluster_k: (cluster_k > 1).then_some(cluster_k),
                swap_operands: Some(swapped),
                register_transpose: register_transpose.then_some(true),
                prefetch: given.prefetch.filter(|&tiles| tiles != stages / 2),
                swizzle: None,
                guarded: None,
                ..*given
            },
            label: format!(
                "tma_w{}x{}_{cluster}_s{stages}_o{occupancy}{}",
                waves[0],
                waves[1],
                if register_transpose { "_rt" } else { "" }
            ),
        })
    }
}

/// Refuses the types, groups, keys and depths that the loop does not have.
fn check_supported(arch: Arch, family: Family, given: &Parameters) -> Result<(), Refusal> {
    use DType::*;
    let (input, cut) = (family.input, family.grouping.cut());
    require!(arch.limits().tma, "main_loop", "tma needs sm_90, not {arch}");
    require!(
        matches!(input, F16 | Bf16 | Tf32 | F8E4M3 | F8E5M2 | I8) || takes_f64_cores(input),
        "main_loop",
        "the tma loop has no {input}"
    );
    require!(
        !matches!(input, F32 | C32) || given.main_loop == Some(MainLoop::Tma),
        "main_loop",
        "{input} takes the tma loop only with `main_loop: tma` or `slices: true`"
    );
    require!(
        given.instruction.is_none(),
        "instruction",
        "the tma loop derives wgmma's shape from the tile"
    );
    require!(given.vector_width.is_none(), "vector_width", "the tma loop loads whole boxes");
    require!(given.swizzle != Some(false), "swizzle", "the tma loop always swizzles");
    require!(
        given.guarded != Some(false),
        "guarded",
        "the tma loop's guards are free, so it always has them"
    );

    require!(
        cut.is_none() || !takes_f64_cores(input),
        "main_loop",
        "the tma loop has no groups of {input}"
    );
    require!(
        cut != Some(Cut::K) || input.bytes() == 2,
        "main_loop",
        "wgmma reads {input} only along k, where TMA cannot start or stop at a group's end"
    );

    let depth = given.macro_tile[2];
    let line = LINE_BYTES / input.bytes() as u32;
    // Half lines spare TMA the filling of the other half, which is slow.
    let takes_half_lines = given.main_loop == Some(MainLoop::Tma)
        && input.bytes() == 2
        && cut.is_none()
        && family.quantisation.is_none();
    require!(
        depth.is_multiple_of(line)
            || given.slices == Some(true)
            || (takes_half_lines && 2 * depth == line),
        "macro_tile",
        "a depth of {depth} is not a multiple of {line}, 128 bytes of {input}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Solution, Trans};

    #[test]
    fn f32_and_c32_take_this_loop_only_when_asked() {
        for input in [DType::F32, DType::C32] {
            let loop_of = |main_loop| {
                let given = Parameters { main_loop, ..Parameters::tile([64, 32, 32]) };
                let family = Family::new(input, Trans::LAYOUTS[0]);
                Solution::new(Arch::SM_90, family, &given).unwrap().parameters.main_loop
            };
            assert_eq!(loop_of(Some(MainLoop::Tma)), Some(MainLoop::Tma));
            assert_ne!(loop_of(None), Some(MainLoop::Tma));
        }
    }
}
