//! A sample of the shipped kernels, compiled for real. `benches/amd_kernels` reads them all.

use macrotile::{Arch, DType, Design, Family, Gating, Grouping, Kernel, LaneMap, Trans};

use crate::{
    family,
    listing::Listing,
    shipped,
    survey::{main_targets, survey},
};

/// Compiles built-in kernels, none of which may spill or enable the dispatch pointer.
pub fn compile(arch: Arch, kernels: &[Kernel]) -> Vec<Listing> {
    survey(&Vec::from_iter(kernels.iter().map(|kernel| (arch, kernel.clone()))), |compiled| {
        assert_eq!(compiled.faults(), [""; 0]);
        assert_eq!(compiled.resources.spills, 0, "{}", compiled.label());
        assert_eq!(compiled.listing.number("wavefront_size"), arch.wave_size());
        if compiled.kernel != Kernel::Repack {
            assert_eq!(compiled.resources.lds_bytes, compiled.kernel.footprint().lds_bytes);
        }
        compiled.listing
    })
}

#[test]
fn no_kind_of_kernel_enables_the_dispatch_pointer() {
    for arch in [Arch::GFX942, Arch::Gfx(0x1030)] {
        let edge = shipped(arch, family(DType::F64, "NN")).pop().unwrap();
        let kernels = [Kernel::Repack, Kernel::reduce(&edge), Kernel::Gemm(edge)];
        assert!(!compile(arch, &kernels).iter().any(Listing::enables_dispatch_pointer));
    }
    let source = "extern \"C\" __attribute__((global)) void reads(unsigned* to) {
        *to = __builtin_amdgcn_grid_size_x();
    }";
    let code = macrotile::generator::Jit::new(None).compile("reads", source, Arch::GFX942.into());
    assert!(Listing::new(&code.unwrap().bytes).enables_dispatch_pointer());
}

#[test]
fn the_largest_f16_tile_is_lean_and_overlaps_its_loads() {
    let twins = Trans::LAYOUTS.map(|trans| shipped(Arch::GFX942, Family::new(DType::F16, trans)));
    let largest = twins.concat().into_iter().filter(|solution| solution.tile == [256, 256, 64]);
    let listings = compile(Arch::GFX942, &Vec::from_iter(largest.map(Kernel::Gemm)));
    assert_eq!(listings.len(), 8);
    // As docs/amd.md has them, for NN, NT, TN and TT. Tensile's assembly has 0.96.
    for (pair, most) in listings.chunks(2).zip([0.73, 0.88, 0.58, 0.73]) {
        let [exact, guarded] = [0, 1].map(|twin| pair[twin].main_loop().unwrap());
        for trip in [exact, guarded] {
            assert!(trip.others_each() < most + 0.005, "{} over {most}", trip.others_each());
            assert_eq!(trip.arithmetic, 128);
            assert!(3 * trip.covering >= 2 * 128, "only {} MFMAs hide a load", trip.covering);
        }
    }
}

#[test]
fn groups_add_little_to_the_largest_f16_tiles_main_loop() {
    let kinds = [
        (Grouping::None, "TN"),
        (Grouping::M, "TN"),
        (Grouping::N, "TN"),
        (Grouping::Gathered, "TN"),
        (Grouping::None, "NT"),
        (Grouping::K, "NT"),
    ];
    let kernels = kinds.map(|(grouping, trans)| {
        let all = shipped(Arch::GFX942, family(DType::F16, trans).with_grouping(grouping));
        Kernel::Gemm(all.into_iter().find(|solution| solution.tile == [256, 256, 64]).unwrap())
    });
    let mut dense = 0;
    for ((grouping, _), listing) in kinds.into_iter().zip(compile(Arch::GFX942, &kernels)) {
        let trip = listing.main_loop().unwrap();
        dense = if grouping.is_none() { trip.instructions() } else { dense };
        assert_eq!(trip.arithmetic, 128);
        assert!(100 * trip.instructions() <= 115 * dense, "{grouping}: {}", trip.instructions());
    }
}

#[test]
fn a_grouped_kernel_of_each_kind_compiles_without_spills_for_each_target() {
    let families = [
        family(DType::Bf16, "TN").with_grouping(Grouping::Gathered).with_gating(Gating::Separate),
        family(DType::Bf16, "NT").with_grouping(Grouping::K),
        family(DType::F32, "NN").with_grouping(Grouping::M),
        family(DType::I8, "TN").with_grouping(Grouping::N),
    ];
    for arch in main_targets() {
        // Solutions files list their largest tiles first.
        compile(arch, &families.map(|family| Kernel::Gemm(shipped(arch, family).remove(0))));
    }
}

/// The emulator never sees a builtin's spelling, so each instruction is compiled once.
#[test]
fn every_shipped_instruction_compiles_without_spills() {
    for arch in main_targets().chain([Arch::Gfx(0x908)]) {
        let (mut instructions, mut kernels) = (Vec::new(), Vec::new());
        for solution in
            DType::INPUTS.into_iter().flat_map(|input| shipped(arch, family(input, "TN")))
        {
            let Design::Staged(staged) = &solution.design else { unreachable!() };
            let instruction = staged.instruction;
            if instruction.lanes != LaneMap::Fma && !instructions.contains(&instruction) {
                instructions.push(instruction);
                kernels.push(Kernel::Gemm(solution));
            }
        }
        assert!(kernels.len() >= 3, "{arch}");
        assert!(compile(arch, &kernels).iter().all(|it| it.unit() == "matrix"), "{arch}");
    }
}

#[test]
fn loads_of_single_narrow_elements_stay_in_flight() {
    let all = [DType::F16, DType::I8].map(|input| shipped(Arch::GFX942, family(input, "NT")));
    let single = all.concat().into_iter().filter(|solution| {
        solution.parameters.vector_width == Some([1, 1]) && solution.footprint.threads > 64
    });
    let listings = compile(Arch::GFX942, &Vec::from_iter(single.map(Kernel::Gemm)));
    assert_eq!(listings.len(), 3);
    for trip in listings.iter().map(|listing| listing.main_loop().unwrap()) {
        assert!(4 * trip.covering >= trip.arithmetic, "only {} MFMAs hide a load", trip.covering);
    }
}
