//! Batch-invariant mode. The data is inexact, so another order of additions shows in the bits.

use std::{collections::HashSet, sync::Arc};

use macrotile::{
    Activation, Arch, Axis, BiasVector, Buffer, Complex64, Context, DType, Device, DeviceId, Error,
    Family, Gating, Grouping, HostGemm, Kernel, Matrix, Operands, Plan, Problem, Scaling, Selector,
    Shape, Store, Tiling, Trans, View, Workspace, builtin_catalog, generator::Jit, route,
};

use crate::refused;

const TN: Trans = Trans::LAYOUTS[2];

/// A context of its own, since the mode belongs to the context.
fn open(id: DeviceId) -> Context {
    let context = macrotile::open(id).unwrap();
    context.set_batch_invariant(true);
    context
}

fn gpu() -> Option<DeviceId> {
    DeviceId::from_env().unwrap().filter(|id| !matches!(id, DeviceId::Emulator(_)))
}

/// A longer list starts as a shorter one does.
fn noise(device: &Device, dtype: DType, count: u64, seed: u64) -> Buffer {
    let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
    bytes.resize(count as usize * dtype.bytes(), 0);
    for element in bytes.chunks_mut(dtype.bytes()) {
        let [re, im] = [(); 2].map(|()| (random.f64() - 0.5) * f64::from(1 << random.u8(..7)));
        dtype.encode(Complex64::new(re, im), element);
    }
    let mut buffer = device.alloc(bytes.len()).unwrap();
    device.stream().unwrap().write(&mut buffer, 0, &bytes).unwrap();
    buffer
}

/// The bytes of D.
fn run(device: &Device, plan: &Plan) -> Vec<u8> {
    let problem = plan.problem();
    let matrix = |matrix: Matrix| {
        let count = problem.layout(matrix).stride * problem.batch;
        noise(device, problem.dtype(matrix), count, matrix as u64)
    };
    let [a, b, c, d, gate] = [Matrix::A, Matrix::B, Matrix::C, Matrix::D, Matrix::Gate].map(matrix);
    let vector = |dtype| noise(device, dtype, problem.m.max(problem.n), 9);
    let (bias, scales) = (vector(problem.output), vector(DType::F32));
    let mut ends = device.alloc(4).unwrap();
    device.stream().unwrap().write(&mut ends, 0, &(problem.n as i32).to_ne_bytes()).unwrap();
    let only_if = |has: bool, buffer: &Buffer| if has { buffer.address() } else { 0 };
    let (has_bias, gated) = (problem.epilogue.bias.is_some(), problem.has(Matrix::Gate));
    let scaled = problem.a.scaling != Scaling::None;
    let operands = Operands {
        c: c.address(),
        gate: only_if(gated, &gate),
        alpha: Complex64::new(0.003, if problem.input().is_complex() { 0.7 } else { 0.0 }).into(),
        beta: Complex64::from(if problem.epilogue.reads_c { 0.3 } else { 0.0 }).into(),
        bias: only_if(has_bias, &bias),
        gate_bias: only_if(has_bias && gated, &bias),
        scale_a: only_if(scaled, &scales),
        scale_b: only_if(scaled, &scales),
        ends: only_if(problem.groups().is_some(), &ends),
        ..Operands::new(a.address(), b.address(), d.address())
    };
    let scratch = device.alloc(plan.workspace_bytes().max(1) as usize).unwrap();
    let workspace = Workspace { address: scratch.address(), bytes: plan.workspace_bytes() };
    let (stream, mut result) = (device.stream().unwrap(), vec![0; d.len()]);
    // SAFETY: each buffer has the size that the problem asks for, and outlives the read.
    unsafe { plan.launch(&operands, workspace, stream.raw()).unwrap() };
    stream.read(&d, 0, &mut result).unwrap();
    result
}

/// The results of every kernel that the mode may pick, with and without any fused epilogue.
fn results_of_all(context: &Context, problem: &Problem) -> Vec<(String, Vec<u8>)> {
    let (selector, device) = (context.selector(), context.device());
    let assess = |candidate| selector.assess_in_mode(candidate, problem, u64::MAX).ok();
    let choices = Vec::from_iter(selector.candidates(problem.family()).iter().filter_map(assess));
    let routes = choices.iter().flat_map(|it| route(&it.candidate.solution, problem, &it.fit));
    let mut kernels = Vec::from_iter(routes.flat_map(|it| [it.clone().unfused(), it]));
    kernels.sort_by_cached_key(Kernel::name);
    kernels.dedup_by_key(|kernel| kernel.name());
    Jit::new(Store::cache()).compile_all(&kernels, device.info().target, &|| ());

    let mut seen = HashSet::new();
    let solutions = choices.iter().map(|choice| &choice.candidate.solution);
    let plans = solutions
        .flat_map(|it| [context.plan_with(it, problem), context.plan_unfused(it, problem)]);
    let named = plans.map(Result::unwrap).map(|plan| {
        (String::from_iter(plan.steps().iter().map(|step| step.kernel().name() + " ")), plan)
    });
    let distinct = named.filter(|(name, _)| seen.insert(name.clone()));
    distinct.map(|(name, plan)| (name, run(device, &plan))).collect()
}

fn layer(family: Family, activation: Activation) -> Problem {
    let mut problem = Problem::of_family(family, [72, 24, 1000]);
    problem.epilogue.reads_c = family.gating.is_none();
    problem.epilogue.bias = Some(BiasVector { axis: Axis::Row, dtype: family.output });
    problem.epilogue.activation = activation;
    if family.input.bytes() == 1 {
        (problem.a.scaling, problem.b.scaling) = (Scaling::Vector, Scaling::Vector);
    }
    problem
}

fn assert_kernels_agree(context: &Context, problem: &Problem) {
    let results = results_of_all(context, problem);
    assert!(results.len() > 1, "{problem} has only one kernel");
    for (name, bytes) in &results {
        assert!(*bytes == results[0].1, "{problem}: {name}differs from {}", results[0].0);
    }
}

/// On any GPU that was named, and otherwise on some emulators.
fn assert_all_agree(on_gpu: &[Problem], on_emulators: &[(Arch, Problem)]) {
    match gpu().map(open) {
        Some(context) => on_gpu.iter().for_each(|problem| assert_kernels_agree(&context, problem)),
        None => on_emulators.iter().for_each(|(arch, problem)| {
            assert_kernels_agree(&open(DeviceId::Emulator(*arch)), problem);
        }),
    }
}

#[test]
fn every_kernel_that_the_mode_may_pick_gives_the_same_bits() {
    use DType::*;
    let plain = |input| layer(Family::new(input, TN), Activation::None);
    // MFMA, WMMA and FMA.
    let emulated = [(Arch::GFX942, F32), (Arch::GFX1100, F16), (Arch::Gfx(0x1030), Bf16)];
    let emulated = emulated.map(|(arch, input)| (arch, plain(input)));
    assert_all_agree(&[F16, F32, Tf32, F64, C64].map(plain), &emulated);
}

#[test]
fn so_does_every_store_path_of_a_costly_epilogue() {
    // An f32 result hides no difference by its rounding.
    let wide =
        layer(Family { output: DType::F32, ..Family::new(DType::Bf16, TN) }, Activation::Gelu);
    let fp8 = Family::new(DType::F8E4M3, TN);
    let gated = layer(fp8.with_gating(Gating::Separate), Activation::Silu);
    let grouped = layer(fp8.with_grouping(Grouping::N), Activation::None);
    assert_all_agree(
        &[layer(fp8, Activation::None), wide, gated, grouped],
        &[(Arch::GFX942, wide)],
    );
}

#[test]
fn a_column_keeps_its_bits_at_any_n_and_batch_and_only_in_the_mode() {
    let context = open(gpu().unwrap_or(DeviceId::Emulator(Arch::GFX942)));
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
    let context = Arc::new(open(gpu().unwrap_or(DeviceId::Emulator(Arch::GFX942))));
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
