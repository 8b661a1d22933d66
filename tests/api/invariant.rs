//! Batch-invariant mode. The data is inexact, so another order of additions shows in the bits.

use std::{collections::HashSet, sync::Arc};

use macrotile::{
    Arch, Buffer, Context, DType, Device, DeviceId, Error, Family, HostGemm, Matrix, Operands,
    Plan, Problem, Selector, Shape, Tiling, Trans, View, Workspace, builtin_catalog,
};

use crate::refused;

const TN: Trans = Trans::LAYOUTS[2];

/// A context of its own, since the mode belongs to the context.
fn open() -> Context {
    let id = DeviceId::from_env().unwrap().unwrap_or(DeviceId::Emulator(Arch::GFX942));
    let context = macrotile::open(id).unwrap();
    context.set_batch_invariant(true);
    context
}

/// A longer list starts as a shorter one does.
fn noise(device: &Device, count: u64, seed: u64) -> Buffer {
    let mut random = fastrand::Rng::with_seed(seed);
    let bytes = Vec::from_iter((0..count).flat_map(|_| (random.f32() - 0.5).to_ne_bytes()));
    let mut buffer = device.alloc(bytes.len()).unwrap();
    device.stream().unwrap().write(&mut buffer, 0, &bytes).unwrap();
    buffer
}

/// The bytes of D.
fn run(device: &Device, plan: &Plan) -> Vec<u8> {
    let problem = plan.problem();
    let [a, b, d] = [Matrix::A, Matrix::B, Matrix::D]
        .map(|matrix| noise(device, problem.layout(matrix).stride * problem.batch, matrix as u64));
    let operands = Operands::new(a.address(), b.address(), d.address());
    let scratch = device.alloc(plan.workspace_bytes().max(1) as usize).unwrap();
    let workspace = Workspace { address: scratch.address(), bytes: plan.workspace_bytes() };
    let (stream, mut result) = (device.stream().unwrap(), vec![0; d.len()]);
    // SAFETY: each buffer has the size that the problem asks for, and outlives the read.
    unsafe { plan.launch(&operands, workspace, stream.raw()).unwrap() };
    stream.read(&d, 0, &mut result).unwrap();
    result
}

#[test]
fn a_column_keeps_its_bits_at_any_n_and_batch_and_only_in_the_mode() {
    let context = open();
    let first_columns = || {
        HashSet::<Vec<u8>>::from_iter([(1, 1), (2, 1), (40, 1), (700, 1), (1, 9)].map(
            |(n, batch)| {
                let problem = Problem::new(DType::F32, TN, [32, n, 1024]).with_batch(batch);
                run(context.device(), &context.plan(&problem, u64::MAX).unwrap())[..32 * 4].to_vec()
            },
        ))
    };
    assert_eq!(first_columns().len(), 1);
    context.set_batch_invariant(false);
    assert!(first_columns().len() > 1, "the problems are too easy to show anything");
}

#[test]
fn every_family_of_every_target_has_unsplit_picks() {
    for arch in Arch::SHIPPED.into_iter().chain([Arch::Sm(80)]) {
        let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
        selector.set_batch_invariant(true);
        let variants = Family::new(DType::Bf16, TN).variants();
        for family in Family::all().filter(|family| family.input != DType::I8).chain(variants) {
            for sizes in [[0, 1, 5], [1, 1, 1 << 20], [4097, 3, 0], [3, 70_000, 4095]] {
                let problem = Problem::of_family(family, sizes);
                let (choice, _) = selector.select(&problem, u64::MAX).unwrap();
                let solution = &choice.candidate.solution;
                assert_eq!(choice.fit.schedule.shares, 0, "{arch} {problem}");
                assert!(!solution.is_thin() && !solution.is_sliced(), "{arch} {problem}");
            }
        }
    }
}

#[test]
fn a_lack_of_workspace_is_an_error_and_not_other_bits() {
    let arch = Arch::SM_90;
    let selector = Selector::new(arch, arch.limits(), builtin_catalog(arch).unwrap());
    let [aligned, misaligned] = [4096, 4095].map(|k| Problem::new(DType::Bf16, TN, [512, 8, k]));
    assert!(selector.select(&misaligned, 0).is_ok());
    selector.set_batch_invariant(true);
    assert!(selector.select(&aligned, 0).is_ok());
    assert_eq!(refused(selector.select(&misaligned, 0)), "workspace");

    let all = selector.candidates(aligned.family()).iter();
    all.filter(|it| !it.solution.is_edge_kernel()).for_each(|it| it.set_aside());
    assert!(matches!(selector.select(&aligned, u64::MAX), Err(Error::NoKernel(_))));
}

#[test]
fn host_matrices_are_not_cut_along_k() {
    let context = Arc::new(open());
    let ([m, n, k], mut random) = ([24, 40, 600], fastrand::Rng::with_seed(1));
    let [a, b] = [m, n].map(|side| Vec::from_iter((0..side * k).map(|_| random.f32() - 0.5)));
    let product = |tiling| {
        let mut d = vec![0.0; m * n];
        let a = View::host(&a[..], Shape::row_major(m, k)).unwrap();
        let b = View::host(&b[..], Shape::column_major(k, n)).unwrap();
        let out = View::host_mut(&mut d[..], Shape::column_major(m, n)).unwrap();
        HostGemm::new(context.clone(), tiling).unwrap().run(1.0, a, b, 0.0, out).unwrap();
        d
    };
    let whole = product(Tiling::default());
    assert_eq!(product(Tiling { tile: Some([16, 16, 64]), ..Tiling::default() }), whole);
    assert_eq!(product(Tiling { memory_limit: Some(100_000), ..Tiling::default() }), whole);
}
