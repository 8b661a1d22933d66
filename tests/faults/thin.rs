//! Problems that cannot fill a tile, and sizes and strides at which speed could collapse.

use macrotile::{
    Arch, Batching, Context, DType, Family, Gating, Matrix, Problem, RawGemm, RawMatrix, Selector,
    builtin_catalog, formats::Source,
};
use macrotile_sweep::check::{Case, Task, edge_tasks, solutions_of};

use crate::support::*;

fn selector(arch: Arch) -> Selector {
    Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap())
}

fn shipped_context() -> Context {
    let device = CONTEXT.device().clone();
    let catalog = builtin_catalog(device.info().target.arch).unwrap();
    Context::new(device, catalog, JIT.clone(), None)
}

#[test]
fn thin_kernels_pass_the_edge_cases() {
    let context = shipped_context();
    let gated = [("i8 TN", Gating::Separate), ("f8e4m3 NT", Gating::Interleaved)];
    let gated = gated.map(|(name, gating)| family(name).with_gating(gating));
    let mut thin = solutions_of(context.selector(), gated.into_iter().chain([family("c32 TT")]));
    thin.retain(|solution| solution.is_thin());
    check_tasks(&context, &edge_tasks(&context, &thin));
}

#[test]
fn thin_sums_of_i8_do_not_overflow() {
    let (context, family, k) = (shipped_context(), family("i8 TN f32"), 140_000);
    let mut thin = solutions_of(context.selector(), [family]);
    thin.retain(|solution| solution.is_thin());
    let case = Case::tight(family, [1, 1, k]).with_batch(2, Batching::Strided);
    for solution in &thin {
        let fit = solution.fit(&case.problem, context.selector().limits(), u64::MAX).unwrap();
        let depth = solution.tile[2] * fit.schedule.spread.lanes[2];
        assert!(fit.schedule.whole_tiles == 0 && fit.schedule.share_iterations * depth < 1 << 17);
    }
    check_tasks(&context, &[Task::new(context.selector(), case, &thin)]);
}

#[test]
fn every_architecture_gives_the_thinnest_problems_to_thin_kernels() {
    let list = Source::new("thin.csv", &include_bytes!("../../benches/thin.csv")[..]);
    for arch in Arch::SHIPPED.into_iter().chain([Arch::Gfx(0x1030), Arch::Sm(75)]) {
        let selector = selector(arch);
        let problems = list.problems_for(arch).unwrap().into_iter().map(|row| row.problem);
        for problem in problems.filter(|problem| problem.m.max(problem.n) <= 6) {
            let (choice, _) = selector.select(&problem, u64::MAX).unwrap();
            let solution = &choice.candidate.solution;
            assert!(solution.is_thin(), "{problem} on {arch}: {}", solution.name);
        }
    }
}

#[test]
fn any_k_is_split_and_no_stride_needs_the_edge_kernel() {
    for arch in [Arch::SM_90, Arch::GFX942, Arch::Gfx(0x1030)] {
        let selector = selector(arch);
        for family in Family::all() {
            let pick = |problem, workspace| selector.select(&problem, workspace).unwrap().0;
            let long = Problem::of_family(family, [144, 16, Problem::MAX_SIZE]);
            assert!(pick(long, u64::MAX).fit.schedule.shares > 1, "{long} on {arch}");
            let strided = Problem::of_family(family, [512; 3]).with_ld(Matrix::A, (1 << 31) + 1);
            for workspace in [0, u64::MAX] {
                let reason = selector.select(&strided, workspace).unwrap().1;
                assert_ne!(reason, macrotile::Reason::Fallback, "{strided} on {arch}");
            }
        }
    }
    let large = Problem::of_family(family("f16 NN"), [2048; 3]).with_ld(Matrix::A, 1 << 28);
    assert!(selector(Arch::GFX942).select(&large, u64::MAX).unwrap().0.fit.repacks_any());
}

#[test]
fn no_floor_hides_a_thin_kernel() {
    let mut random = fastrand::Rng::with_seed(1);
    for arch in [Arch::SM_90, Arch::GFX942] {
        let selector = selector(arch);
        for family in FAMILIES.iter().copied().cycle().take(2000) {
            let [m, n, k, batch] = [(); 4].map(|()| (14.0 * random.f64()).exp2() as u64);
            let problem = Problem::of_family(family, [m, n, k]).with_batch(batch);
            let thin = selector.candidates(family).iter().filter(|one| one.solution.is_thin());
            let (pick, _) = selector.select(&problem, u64::MAX).unwrap();
            for choice in thin.filter_map(|one| selector.assess(one, &problem, u64::MAX).ok()) {
                assert!(pick.predicted_us <= choice.predicted_us, "{problem} on {arch}");
            }
        }
    }
}

#[test]
fn a_pointer_array_that_declares_its_alignment_is_read_in_place() {
    let lower = |pointer_alignment| {
        let [a, b, d] = [8, 1 << 20, 2 << 20].map(|address| RawMatrix {
            pointer_alignment,
            ..RawMatrix::new(address, DType::F16, [2048; 2], [1, 2048])
        });
        RawGemm { batch: 4, batching: Batching::Pointers, ..RawGemm::new(a, b, d) }.lower()
    };
    let selector = selector(Arch::GFX942);
    let repacks = |alignment| {
        selector.select(&lower(alignment).unwrap().0, u64::MAX).unwrap().0.fit.repacks_any()
    };
    assert!(repacks(0) && !repacks(16) && !repacks(256));
    assert!(lower(24).unwrap_err().to_string().contains("must be a power of two"));
}

#[test]
fn the_shipped_logic_brings_no_optional_kernel_into_a_whole_library() {
    let arch = Arch::SM_90;
    let catalog = || builtin_catalog(arch).unwrap().without_optional_kinds();
    let mut untuned = catalog();
    untuned.logic.clear();
    let recipes_alone = Selector::new(arch, arch.limits(), untuned);
    for stored in catalog().logic.iter().flat_map(|logic| &logic.solutions) {
        let offered = recipes_alone.candidates(stored.family);
        let is_offered = offered.iter().any(|candidate| candidate.solution.name == stored.name);
        assert!(is_offered, "{} should be `optional`, or left out", stored.name);
    }
}
