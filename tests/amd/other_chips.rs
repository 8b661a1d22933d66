//! Chips other than the five main ones, and LLVM's generic targets.

use std::sync::Arc;

use macrotile::{
    Arch, Bundle, DType, DeviceId, Kernel, MainLoop, Parameters, Problem, Solution, Store, Target,
    builtin_catalog,
    generator::{BundleWriter, Jit, Library},
    open_bundle,
};
use macrotile_sweep::check::{Allocation, Case, Rig};

use crate::{family, kernels::compile, listing::Listing, selector, shipped};

fn pick(arch: Arch, input: DType, trans: &str, sizes: [u64; 3]) -> Arc<Solution> {
    let problem = Problem::of_family(family(input, trans), sizes);
    selector(arch).select(&problem, u64::MAX).unwrap().0.candidate.solution.clone()
}

fn largest(arch: &str, input: DType, trans: &str) -> Listing {
    let arch = arch.parse().unwrap();
    compile(arch, &[Kernel::Gemm(pick(arch, input, trans, [8192; 3]))]).remove(0)
}

#[test]
fn each_chip_uses_its_fastest_instruction_without_spilling() {
    use DType::{Bf16, F16, I8};
    for (arch, input, trans, opcode) in [
        ("gfx803", F16, "NN", "v_fma_f32"),
        ("gfx900", I8, "TN", "v_mad_i32_i24"),
        ("gfx906", I8, "TN", "v_dot4_i32_i8"),
        ("gfx908", Bf16, "NT", "v_mfma_f32_16x16x8bf16"),
        ("gfx1010", F16, "TT", "v_fmac_f32"),
        ("gfx1012", F16, "NT", "v_dot2"),
        ("gfx1030", I8, "NN", "v_dot4"),
        ("gfx1103", F16, "NT", "v_wmma_f32_16x16x16_f16"),
        ("gfx1151", Bf16, "NN", "v_wmma_f32_16x16x16_bf16"),
        ("gfx1200", I8, "TN", "v_wmma_i32_16x16x16_iu8"),
        ("gfx10-3-generic", F16, "TN", "v_dot2"),
    ] {
        assert!(largest(arch, input, trans).has(opcode), "{arch} {input} has no {opcode}");
    }
}

/// These come nearest to GCN's limits: the reduction in vector registers, the thin tile in scalar ones.
#[test]
fn gcn_has_the_registers_for_a_reduction_and_the_widest_thin_tile() {
    let arch = Arch::Gfx(0x900);
    let parameters = Parameters {
        main_loop: Some(MainLoop::Thin),
        vector_width: Some([1, 1]),
        ..Parameters::tile([4, 8, 4])
    };
    let thin = Solution::new(arch, family(DType::F32, "NT"), &parameters).unwrap();
    compile(arch, &[Kernel::reduce(&thin), Kernel::Gemm(Arc::new(thin))]);
}

#[test]
fn loops_without_a_matrix_unit_are_mostly_arithmetic() {
    for arch in ["gfx906", "gfx1030"] {
        for (input, unit) in [(DType::F16, "dot"), (DType::F32, "fma")] {
            let listing = largest(arch, input, "TN");
            let trip = listing.main_loop().unwrap();
            assert_eq!(listing.unit(), unit);
            assert!(trip.arithmetic_share() >= 0.75, "{arch} {input}: {}", trip.arithmetic_share());
            assert!(2 * trip.covering >= trip.arithmetic, "{arch} {input} waits for its loads");
        }
    }
}

#[test]
fn a_chip_takes_its_siblings_tiles() {
    let tiles = |arch: &str| {
        let all = shipped(arch.parse().unwrap(), family(DType::Bf16, "TN"));
        Vec::from_iter(all.iter().map(|solution| solution.tile))
    };
    for chip in ["gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1153", "gfx11-generic"] {
        assert_eq!(tiles(chip), tiles("gfx1100"), "{chip}");
        let decode = pick(chip.parse().unwrap(), DType::Bf16, "TN", [4096, 4, 4096]);
        assert_eq!(decode.tile[1], 16, "{chip}");
    }
    for (chip, sibling) in [("gfx1200", "gfx1201"), ("gfx940", "gfx942"), ("gfx1035", "gfx1030")] {
        assert_eq!(tiles(chip), tiles(sibling), "{chip}");
    }
}

/// gfx1012 has dot products and its generic target has none, so their kernels differ.
#[test]
fn a_generic_bundle_serves_each_chip_of_its_family() {
    let target: Target = "emulator:gfx10-1-generic".parse().unwrap();
    assert_eq!(target.to_string(), "emulator:gfx10-1-generic");
    let case = Case::tight(family(DType::F16, "NN"), [64, 40, 48]);
    let catalog = builtin_catalog(target.arch).unwrap();
    let library = Library::for_problems(target, catalog, &[case.problem]).unwrap();
    let directory = tempfile::tempdir().unwrap();
    let writer = BundleWriter::open(directory.path()).unwrap();
    writer.write_code(&library, &Jit::new(Store::cache()), &|| ()).unwrap();

    let open = |chip| {
        open_bundle(DeviceId::Emulator(Arch::Gfx(chip)), Bundle::open(directory.path()).unwrap())
    };
    let context = open(0x1012).unwrap();
    let plan = context.plan(&case.problem, 0).unwrap();
    let mut rig = Rig::new(context.device(), Allocation::Exact).unwrap();
    // SAFETY: the rig made the operands for this problem.
    let checked = rig
        .load(&case)
        .unwrap()
        .check(0, |operands, space, stream| unsafe { plan.launch(operands, space, stream.raw()) });
    checked.unwrap();
    let refusal = open(0x1030).err().unwrap().to_string();
    assert!(refusal.contains("no kernels for emulator:gfx1030"), "{refusal}");
}
