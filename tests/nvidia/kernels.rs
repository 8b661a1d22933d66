//! NVRTC compiles each kind of kernel, and none spills.

use std::{collections::HashSet, sync::Arc};

use macrotile::{
    Activation, Arch, DType, Design, Family, Fusion, Gating, Grouping, Kernel, Parameters, Problem,
    Selector, Solution, Store, Target, builtin_catalog,
    generator::{Jit, Resources, render},
};
use macrotile_sweep::check::{quantised_sample, solutions_of};

fn target(arch: Arch) -> Target {
    Target { arch, emulated: false }
}

/// Every built-in solution, with a gate and without.
fn solutions(arch: Arch) -> Vec<Arc<Solution>> {
    let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
    let families = Gating::ALL.map(|gating| Family::all().map(move |it| it.with_gating(gating)));
    let candidates = families.into_iter().flatten().flat_map(|family| selector.candidates(family));
    candidates.map(|candidate| candidate.solution.clone()).collect()
}

/// The built-in solutions of some types, with every kind of groups and of gate.
fn grouped_solutions(arch: Arch, inputs: &[DType]) -> Vec<Arc<Solution>> {
    let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
    let plain = Family::all().filter(|family| inputs.contains(&family.input));
    let families =
        plain.flat_map(Family::variants).filter(|it| !it.grouping.is_none() && !it.is_quantised());
    let candidates = families.flat_map(|family| selector.candidates(family));
    candidates.map(|candidate| candidate.solution.clone()).collect()
}

/// The built-in quantised solutions of layers, which are TN, with no gate and no groups.
fn quantised_solutions(arch: Arch) -> Vec<Arc<Solution>> {
    let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
    let layers = Family::all().filter(|family| family.trans.to_string() == "TN");
    let is_wanted = |it: &Family| it.is_quantised() && it.gating.is_none() && it.grouping.is_none();
    solutions_of(&selector, layers.flat_map(Family::variants).filter(is_wanted))
}

/// A solution's kernels: its passes, the usual one, and a fused one for each of `fusions`.
fn kernels_of(solution: &Arc<Solution>, fusions: &[Fusion]) -> Vec<Kernel> {
    let problem = Problem::of_family(solution.family, [1024; 3]);
    let fused = fusions.iter().map(|fusion| Kernel::main(solution, &fusion.example(problem)));
    Kernel::before_main(solution, true)
        .into_iter()
        .chain([Kernel::Gemm(solution.clone()), Kernel::reduce(solution)])
        .chain(fused)
        .collect()
}

/// Whether some wgmma is not waited for at once. When ptxas cannot prove that the accumulators are
/// left alone, it waits after every one, which halves the speed and is not an error.
fn overlaps_wgmmas(cubin: &[u8]) -> bool {
    // In Hopper's 128-bit instructions: the opcodes of wgmma, and its field for no scoreboard.
    const NO_SCOREBOARD: u128 = 7 << 84;
    let instructions = cubin.as_chunks().0.iter().map(|&bytes| u128::from_le_bytes(bytes));
    let mut wgmmas = instructions.filter(|bits| matches!(bits & 0xfff, 0x9f0..=0x9f3 | 0xdf0));
    wgmmas.any(|bits| bits & NO_SCOREBOARD == NO_SCOREBOARD)
}

/// The names of the kernels that spill. One that does not compile, or that serialises its wgmmas,
/// fails the test.
fn spilling(arch: Arch, mut kernels: Vec<Kernel>) -> Vec<String> {
    let mut names = HashSet::new();
    kernels.retain(|kernel| names.insert(kernel.name()));
    let compiled = Jit::new(Store::cache()).compile_all(&kernels, target(arch), &|| {});
    let spill = |(kernel, code): (&Kernel, macrotile::Result<macrotile::Code>)| {
        let code = code.unwrap_or_else(|error| panic!("{error}"));
        let has_wgmma =
            |it: &Arc<Solution>| matches!(&it.design, Design::Tma(tma) if !tma.tiling.mma_sync);
        let is_serialised =
            kernel.solution().is_some_and(has_wgmma) && !overlaps_wgmmas(&code.bytes);
        assert!(!is_serialised, "{} waits after each wgmma", kernel.name());
        let bytes =
            Resources::of_cubin(&code.bytes).expect("a cubin lists its resources").scratch_bytes;
        (bytes > 0).then(|| format!("{}: {bytes} bytes", kernel.name()))
    };
    kernels.iter().zip(compiled).filter_map(spill).collect()
}

/// What decides which parts of the source a kernel uses.
fn kind(solution: &Solution) -> String {
    let Family { input, output, gating, .. } = solution.family;
    let class = (input.bytes(), input.is_complex(), input.is_fp8(), solution.is_sliced());
    match &solution.design {
        Design::Tma(tma) if gating.is_none() => {
            format!(
                "tma {class:?} {} {:?}",
                output.bytes(),
                (tma.tiling.swapped, tma.tiling.register_transpose, tma.tiling.mma_sync)
            )
        }
        Design::Tma(tma) => format!("tma {gating:?} {}", tma.tiling.swapped),
        Design::Staged(staged) if gating.is_none() => {
            format!("staged {:?} {}", staged.instruction, input.is_complex())
        }
        Design::Staged(_) => format!("staged {gating:?}"),
        Design::Thin(_) => format!("thin {gating:?}"),
    }
}

const fn fusion(activation: Activation, aux: bool, vectors: bool) -> Fusion {
    Fusion { activation, aux, vectors }
}

const FUSIONS: [Fusion; 3] = [
    fusion(Activation::Relu, false, false),
    fusion(Activation::Gelu, true, false),
    fusion(Activation::GeluErf, false, true),
];

#[test]
fn each_kind_of_hopper_kernel_compiles_and_does_not_spill() {
    let (mut kinds, mut kernels) = (HashSet::new(), vec![Kernel::Repack]);
    // Solutions files list their largest tiles first, and those have the fewest registers to spare.
    for solution in solutions(Arch::SM_90).iter().filter(|solution| kinds.insert(kind(solution))) {
        let half = solution.family.input == DType::F16 && solution.family.output == DType::F16;
        let fusions =
            if half && solution.family.gating.is_none() { &FUSIONS } else { &FUSIONS[1..2] };
        kernels.extend(kernels_of(solution, if half { fusions } else { &[] }));
    }
    assert!(kernels.iter().any(|kernel| matches!(kernel, Kernel::Fused(..))));
    assert_eq!(spilling(Arch::SM_90, kernels), [""; 0]);
}

#[test]
fn each_kind_of_grouped_hopper_kernel_compiles_and_does_not_spill() {
    let (mut kinds, mut kernels) = (HashSet::new(), Vec::new());
    for solution in grouped_solutions(Arch::SM_90, &[DType::Bf16, DType::F8E4M3, DType::F32]) {
        let Family { input, output, trans, gating, grouping, .. } = solution.family;
        // The layouts of row-major experts, and of their weights' gradient.
        let usual = if grouping == Grouping::K { "NT" } else { "TN" };
        let is_expert_gate =
            (input, grouping, gating) == (DType::Bf16, Grouping::Gathered, Gating::Separate);
        let is_usual = trans.to_string() == usual && output == input.default_output();
        if is_usual && (gating.is_none() || is_expert_gate) && kinds.insert(solution.family) {
            let problem = Problem::of_family(solution.family, [1024; 3]);
            let silu = fusion(Activation::Silu, true, false).example(problem);
            kernels.push(Kernel::main(&solution, if is_expert_gate { &silu } else { &problem }));
        }
    }
    assert_eq!(kernels.len(), 13);
    assert_eq!(spilling(Arch::SM_90, kernels), [""; 0]);
}

#[test]
fn each_kind_of_quantised_hopper_kernel_compiles_and_does_not_spill() {
    let sample = quantised_sample(&quantised_solutions(Arch::SM_90), false);
    assert!(sample.iter().any(|it| it.parameters.cluster_k.is_some()));
    assert!(sample.iter().any(|it| it.family.mixed && matches!(it.design, Design::Tma(_))));
    assert_eq!(
        spilling(Arch::SM_90, sample.iter().flat_map(|it| kernels_of(it, &[])).collect()),
        [""; 0]
    );
}

#[test]
fn the_portable_loop_compiles_for_earlier_cards() {
    for arch in [Arch::Sm(75), Arch::Sm(80)] {
        let first = solutions(arch).into_iter().find(|it| it.family.input == DType::F16).unwrap();
        assert_eq!(spilling(arch, kernels_of(&first, &[])), [""; 0], "{arch}");
    }
}

#[test]
fn a_spill_is_seen() {
    let family = Family::new(DType::F16, Default::default());
    let given = Parameters {
        waves: Some([2, 2]),
        vector_width: Some([1, 1]),
        occupancy: Some(3),
        ..Parameters::tile([128, 128, 32])
    };
    let kernel = Kernel::Gemm(Arc::new(Solution::new(Arch::SM_90, family, &given).unwrap()));
    assert!(render(&kernel, target(Arch::SM_90)).unwrap().contains("mma.sync"));
    assert_eq!(spilling(Arch::SM_90, vec![kernel]).len(), 1);
}

/// This compiles thousands of kernels.
#[test]
#[ignore]
fn no_built_in_hopper_kernel_spills() {
    let kernels =
        solutions(Arch::SM_90).into_iter().flat_map(|solution| kernels_of(&solution, &FUSIONS));
    assert_eq!(spilling(Arch::SM_90, kernels.collect()), [""; 0]);
}

/// So does this.
#[test]
#[ignore]
fn no_grouped_hopper_kernel_spills() {
    let all = grouped_solutions(Arch::SM_90, &DType::INPUTS);
    assert_eq!(spilling(Arch::SM_90, all.into_iter().map(Kernel::Gemm).collect()), [""; 0]);
}

/// And this, hundreds.
#[test]
#[ignore]
fn no_quantised_hopper_kernel_spills() {
    let all = quantised_solutions(Arch::SM_90);
    assert_eq!(
        spilling(Arch::SM_90, all.iter().flat_map(|it| kernels_of(it, &[])).collect()),
        [""; 0]
    );
}

#[test]
fn a_tile_of_hoppers_loop_is_not_lent_to_the_portable_one() {
    let is_staged = |it: &Arc<Solution>| matches!(it.design, Design::Staged(_));
    let staged = Vec::from_iter(solutions(Arch::SM_90).into_iter().filter(is_staged));
    let (plain, gated): (Vec<_>, Vec<_>) = staged.iter().partition(|it| it.family.gating.is_none());
    assert!(!gated.is_empty());
    for solution in gated {
        let lender = (solution.family.plain(), solution.tile);
        assert!(plain.iter().any(|it| (it.family, it.tile) == lender), "{}", solution.name);
    }
}
