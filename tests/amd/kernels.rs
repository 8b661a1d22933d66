//! A sample of the shipped kernels, compiled for real. `benches/amd_kernels` reads them all.

use macrotile::{
    Arch, DType, Design, Family, Kernel, LaneMap, Store, Target, Trans, generator::Jit,
};

use crate::{family, listing::Listing, shipped};

fn compile(arch: Arch, kernels: &[Kernel]) -> Vec<Listing> {
    let target = Target { arch, emulated: false };
    let compiled = Jit::new(Store::cache()).compile_all(kernels, target, &|| ());
    let listings: Vec<_> =
        compiled.into_iter().map(|code| Listing::new(&code.unwrap().bytes)).collect();
    for (kernel, listing) in kernels.iter().zip(&listings) {
        assert_eq!(listing.spills(), 0, "{arch} {}", kernel.name());
        assert_eq!(listing.number("wavefront_size"), arch.wave_size());
        assert_eq!(listing.number("group_segment_fixed_size"), kernel.footprint().lds_bytes);
    }
    listings
}

#[test]
fn the_largest_f16_tile_is_lean_and_overlaps_its_loads() {
    let twins = Trans::LAYOUTS.map(|trans| shipped(Arch::GFX942, Family::new(DType::F16, trans)));
    let largest = twins.concat().into_iter().filter(|solution| solution.tile == [256, 256, 64]);
    let listings = compile(Arch::GFX942, &Vec::from_iter(largest.map(Kernel::Gemm)));
    assert_eq!(listings.len(), 8);
    for pair in listings.chunks(2) {
        let [exact, guarded] = [0, 1].map(|twin| pair[twin].main_loop().unwrap());
        assert!(exact.others_each() <= 0.96, "{}", exact.others_each());
        assert!(guarded.others_each() <= 1.15 * exact.others_each());
        for trip in [exact, guarded] {
            assert_eq!(trip.arithmetic, 128);
            assert!(3 * trip.covering >= 2 * 128, "only {} MFMAs hide a load", trip.covering);
        }
    }
}

/// The emulator never sees a builtin's spelling, so each instruction is compiled once.
#[test]
fn every_shipped_instruction_compiles_without_spills() {
    for arch in Arch::SHIPPED.into_iter().filter(|arch| arch.is_amd()) {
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
        assert!(compile(arch, &kernels).iter().all(Listing::uses_matrix_units), "{arch}");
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
