//! The checker's own tests: each planted fault must be found. Broken kernels run on the emulator
//! only, since they could hang or fault a GPU.

use std::{mem, sync::Arc};

use macrotile::{
    Activation, Arch, Axis, Context, DType, Error, Gating, Kernel, Matrix, Operands, Parameters,
    Problem, Result, Stream, Workspace, backend::Command,
};
use macrotile_sweep::check::{
    Allocation, Case, Data, Fault, Rig, edge_tasks, run_suite, solutions_of,
};

use crate::support::*;

/// A guarded kernel of four waves. With 128 rows its loop is the interleaved one.
fn kernel(rows: u32, stages: u32) -> Parameters {
    let (waves, stages, guarded) = (Some([2, 2]), Some(stages), Some(true));
    Parameters { waves, stages, guarded, ..Parameters::tile([rows, 96, 32]) }
}

/// Finds each of `path` in turn in a kernel's source, replaces the last, and returns what
/// `verify`'s cases make of it.
fn faults_after(
    arch: Arch,
    parameters: Parameters,
    path: &[&'static str],
    replacement: &'static str,
) -> Vec<Fault> {
    faults_with_gate(Gating::None, arch, parameters, path, replacement)
}

fn faults_with_gate(
    gating: Gating,
    arch: Arch,
    parameters: Parameters,
    path: &[&'static str],
    replacement: &'static str,
) -> Vec<Fault> {
    let path = path.to_vec();
    let source = Edited(move |kernel: &Kernel, mut source: String| {
        matches!(kernel, Kernel::Gemm(_)).then(|| {
            let found = path.iter().fold(0..0, |last, text| {
                let at =
                    last.end + source[last.end..].find(text).expect("the edit no longer applies");
                at..at + text.len()
            });
            source.replace_range(found, replacement);
            source
        })
    });
    let family = family("f16 NT");
    let context =
        Context::new(emulator(arch), catalog_of(family, &[parameters]), Arc::new(source), None);
    let tasks =
        edge_tasks(&context, &solutions_of(context.selector(), [family.with_gating(gating)])[..1]);
    let summary = run_suite(&context, &tasks, Allocation::Exact, 1, &|_| {}).unwrap();
    assert!(summary.stopped.is_none() && summary.cases == tasks.len() as u64);
    summary.failures.into_iter().map(|failure| failure.fault).collect()
}

fn is_wrong_answer(fault: &Fault) -> bool {
    // On RDNA3, a race shows first as two halves of a wave that read different operands.
    matches!(fault, Fault::Wrong { .. } | Fault::Drift)
        || fault.to_string().contains("different WMMA operands")
}

/// RDNA3 has the loosest bounds, since its sums of small integers are inexact.
const ARCHES: [Arch; 2] = [Arch::GFX942, Arch::GFX1100];
const BLOCK: &str = "block_barrier();";
const WAVE: &str = "wave_barrier();";

#[test]
fn an_edit_that_changes_nothing_passes() {
    for parameters in [kernel(64, 2), kernel(128, 1)] {
        for arch in ARCHES {
            assert!(faults_after(arch, parameters, &[BLOCK], BLOCK).is_empty(), "{arch}");
        }
    }
}

#[test]
fn a_kernel_that_rounds_otherwise_than_its_family_is_found() {
    let source = Edited(|kernel: &Kernel, source: String| {
        let (narrow, wide) = ("multiply_add(weight, x, sum);", "T(f64(weight) * x + sum);");
        kernel.name().contains("_128x96x32_").then(|| source.replacen(narrow, wide, 1))
    });
    let family = family("f16 NT f32");
    let catalog = catalog_of(family, &[kernel(64, 2), kernel(128, 1)]);
    let context = Context::new(emulator(Arch::GFX942), catalog, Arc::new(source), None);
    let tasks = edge_tasks(&context, &solutions_of(context.selector(), [family])[..2]);
    let failures = run_suite(&context, &tasks, Allocation::Exact, 1, &|_| {}).unwrap().failures;
    assert!(!failures.is_empty());
    assert!(failures.iter().all(|it| matches!(it.fault, Fault::Disagrees(_))), "{failures:?}");
}

#[test]
fn a_dropped_barrier_is_found() {
    let (start, interleaved) = ("void multiply_segment(", "struct InterleavedIteration");
    let plain = "const Step now";
    let barriers: [(_, _, &[_]); 7] = [
        ("after the first tile", kernel(64, 2), &[start, BLOCK]),
        ("before a refill", kernel(64, 1), &[start, plain, BLOCK]),
        ("after a refill", kernel(64, 2), &[start, plain, BLOCK, BLOCK]),
        ("before an interleaved refill", kernel(128, 1), &[interleaved, BLOCK]),
        ("after an interleaved refill", kernel(128, 2), &[interleaved, BLOCK, BLOCK]),
        ("before sums are read back", kernel(64, 2), &[WAVE]),
        ("after sums are read back", kernel(64, 2), &[WAVE, WAVE]),
    ];
    for (place, parameters, path) in barriers {
        for arch in ARCHES {
            let faults = faults_after(arch, parameters, path, ";");
            assert!(faults.iter().any(is_wrong_answer), "{arch}: {place}");
        }
    }
}

#[test]
fn a_dropped_guard_is_found() {
    for guarded in ["const u32 clamped", "void fetch_tail(", "struct WavePiece"] {
        let faults =
            faults_after(Arch::GFX942, kernel(64, 2), &[guarded, "Config::guarded"], "false");
        let out_of_bounds = |fault: &Fault| fault.to_string().contains("out of bounds");
        assert!(faults.iter().any(out_of_bounds), "{guarded}: {faults:?}");
    }
}

#[test]
fn a_swapped_lane_map_is_found() {
    for other in ["lane_map = LaneMap::MfmaF64; //", "lane_map = LaneMap::MmaSync; //"] {
        for arch in ARCHES {
            let faults = faults_after(arch, kernel(64, 2), &["lane_map = LaneMap::"], other);
            assert!(faults.iter().any(is_wrong_answer), "{arch}: {other}");
        }
    }
}

#[test]
fn a_broken_epilogue_is_found() {
    let edits = [
        (Gating::None, "if (to.aux) store_product", "if (false) store_product", "aux"),
        (Gating::None, "return args.alpha_address &&", "return false &&", "d"),
        (Gating::None, "!equals(weights.beta, 0)", "!Config::gated", "d"),
        (Gating::Separate, "args.bias : args.gate_bias", "args.bias : args.bias", "d"),
        (Gating::Interleaved, "args.flags & GATE_FIRST", "false", "d"),
    ];
    for (gating, text, replacement, result) in edits {
        let faults = faults_with_gate(gating, Arch::GFX942, kernel(64, 2), &[text], replacement);
        let found = |fault: &Fault| matches!(fault, Fault::Wrong { name, .. } if *name == result);
        assert!(faults.iter().any(found), "{text}: {faults:?}");
    }
}

/// A call, as a fault may change it.
struct Call<'a> {
    problem: Problem,
    operands: Operands,
    workspace: Workspace,
    stream: &'a Stream,
    run: u32,
}

impl Call<'_> {
    fn gemm(&self) -> Result<()> {
        // SAFETY: the faults below keep within the trial's operands.
        unsafe { CONTEXT.gemm(&self.problem, &self.operands, Workspace::NONE, self.stream.raw()) }
    }

    /// Runs the GEMM and then spoils one byte.
    fn gemm_and_write(&self, address: u64) -> Result<()> {
        self.gemm()?;
        // SAFETY: the faults below name a byte of an operand or of its guard.
        unsafe { self.stream.enqueue(Command::Fill { address, bytes: 1, value: 0x11 }) }
    }
}

/// What the checker says of an f32 case that `call` runs.
fn verdict(
    case: impl Fn(Case) -> Case,
    call: impl Fn(&mut Call) -> Result<()>,
) -> Result<f64, Fault> {
    let case = case(Case::tight(family("f32 NN"), [9, 7, 20]).padded(4));
    let (mut rig, mut run) = (Rig::new(CONTEXT.device(), Allocation::Reused)?, 0);
    rig.load(&case)?.check(256, |&operands, workspace, stream| {
        run += 1;
        call(&mut Call { problem: case.problem, operands, workspace, stream, run })
    })
}

/// Requires a case to pass, and to have wrong values once its call is changed.
#[track_caller]
fn wrong(case: impl Fn(Case) -> Case, change: impl Fn(&mut Call)) {
    verdict(&case, |call| call.gemm()).unwrap();
    let outcome = verdict(&case, |call| {
        change(call);
        call.gemm()
    });
    assert!(matches!(outcome, Err(Fault::Wrong { .. })), "{outcome:?}");
}

#[test]
fn a_swapped_gate_is_found() {
    for gating in [Gating::Separate, Gating::Interleaved] {
        let gated = |case: Case| case.with_problem(|it| *it = it.with_gating(gating));
        let swap = |call: &mut Call| mem::swap(&mut call.operands.a, &mut call.operands.gate);
        wrong(|case| gated(case).with_activation(Activation::Silu), swap);
        // With no activation the two commute, and only `aux` tells them apart.
        wrong(|case| gated(case).with_aux(), swap);
        wrong(
            |case| gated(case).fused(Axis::Row, Activation::Silu),
            |call| call.operands.gate_scale = call.operands.scale_a,
        );
    }
}

/// The two forms of GELU differ by 0.0005 at most.
#[test]
fn any_other_activation_is_found() {
    for &asked in Activation::ALL {
        for &applied in Activation::ALL.iter().filter(|&&applied| applied != asked) {
            wrong(
                |case| case.with_data(Data::Reals).with_activation(asked),
                |call| call.problem.epilogue.activation = applied,
            );
        }
    }
}

#[test]
fn wrong_values_are_found() {
    wrong(Case::with_aux, |call| (call.problem.epilogue.aux, call.operands.aux) = (None, 0));
    wrong(|case| case, |call| call.problem.m -= 1);
    wrong(|case| case, |call| call.problem.k -= 1);
    // C is read although beta is 0, which gives NaN.
    wrong(|case| case, |call| call.operands.beta = 1e-30.into());
    wrong(|case| case.with_scalars(2.0, 3.0), |call| call.operands.beta = 1.0.into());
    wrong(|case| case.with_data(Data::Reals), |call| call.operands.alpha = 1.00001.into());
    // A NaN is hidden.
    wrong(
        |case| {
            case.with_data(Data::given(
                |matrix, _| if matrix == Matrix::A { f64::NAN } else { 0.0 },
            ))
        },
        |call| call.operands.alpha = 0.0.into(),
    );
}

#[test]
fn lost_precision_passes_on_integers_and_is_found_on_real_values() {
    // Where tf32 has no instruction of its own, it is f32.
    let context = context_on(emulator(Arch::GFX942));
    let as_tf32 = |data| {
        let case = Case::tight(family("f32 TN"), [9, 7, 20]).with_data(data);
        let mut problem = case.problem;
        (problem.a.dtype, problem.b.dtype) = (DType::Tf32, DType::Tf32);
        rig(context.device()).load(&case)?.check(0, |operands, workspace, stream| {
            // SAFETY: tf32 is stored as f32.
            unsafe { context.gemm(&problem, operands, workspace, stream.raw()) }
        })
    };
    assert!(matches!(
        [as_tf32(Data::Integers), as_tf32(Data::Reals)],
        [Ok(0.0), Err(Fault::Wrong { .. })]
    ));
}

#[test]
fn stray_writes_are_found() {
    let writing =
        |address: fn(&Call) -> u64| verdict(|case| case, |call| call.gemm_and_write(address(call)));
    assert!(matches!(
        writing(|call| call.operands.d - 1),
        Err(Fault::Stray { name: "d", offset: -1 })
    ));
    assert!(matches!(
        writing(|call| call.operands.d + 9 * 4),
        Err(Fault::Stray { name: "d", offset: 36 })
    ));
    assert!(matches!(
        writing(|call| call.operands.d + (6 * 12 + 9) * 4),
        Err(Fault::Stray { name: "d", offset: 324 })
    ));
    assert!(matches!(
        verdict(Case::with_aux, |call| call.gemm_and_write(call.operands.aux + 9 * 4)),
        Err(Fault::Stray { name: "aux", offset: 36 })
    ));
    assert!(matches!(
        writing(|call| call.operands.b + 5),
        Err(Fault::Changed { name: "b", offset: 5 })
    ));
    assert!(matches!(
        writing(|call| call.workspace.address + call.workspace.bytes),
        Err(Fault::Workspace)
    ));
}

#[test]
fn drift_and_errors_are_found() {
    let drifting = verdict(
        |case| case.with_data(Data::Reals),
        |call| {
            call.operands.alpha = (1.0 + f64::from(call.run - 1) * f64::from(f32::EPSILON)).into();
            call.gemm()
        },
    );
    assert!(matches!(drifting, Err(Fault::Drift)), "{drifting:?}");
    let failing = verdict(|case| case, |_| Err(Error::Device("lost".into())));
    assert!(matches!(failing, Err(Fault::Failed(Error::Device(_)))));
}
