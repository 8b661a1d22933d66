//! Streams, threads and graphs.

use std::{
    sync::{Arc, Barrier, Mutex, mpsc},
    thread,
    time::Duration,
};

use macrotile::{Context, Kernel, Plan, Split};
use macrotile_sweep::check::{Allocation, Case, Data, Rig};

use crate::support::*;

/// Each check is two runs that must agree, and the suite's other threads are the other work.
#[test]
fn the_same_inputs_give_the_same_bits() {
    let (k, checks) = if is_emulated() { (4096, 2) } else { (65536, 50) };
    let case = Case::tight(family("f16 TN f32"), [16, 16, k]).with_data(Data::Reals);
    check(vec![case; checks]);
}

#[test]
fn two_streams_share_a_split_plan_and_nothing_else() {
    const CHECKS: usize = 500;
    let case = Case::tight(family("f16 TN"), [16, 8, if is_emulated() { 96 } else { 2048 }]);
    let split = accepting(&case).into_iter();
    let split = split.filter(|solution| solution.split != Split::None);
    let plans: Arc<[Plan]> =
        split.map(|solution| CONTEXT.plan_with(&solution, &case.problem).unwrap()).collect();
    assert!(plans.iter().any(|plan| plan.fit().schedule.shares > 1));
    let (finished, results) = mpsc::channel();
    for seed in 0..2 {
        let (case, plans, finished) =
            (Case { seed, ..case.clone() }, plans.clone(), finished.clone());
        thread::spawn(move || {
            let mut rig = Rig::new(CONTEXT.device(), Allocation::Reused).unwrap();
            let mut trial = rig.load(&case).unwrap();
            let outcome = plans.iter().cycle().take(CHECKS).try_for_each(|plan| {
                let checked = trial.check(plan.workspace_bytes(), |operands, workspace, stream| {
                    // SAFETY: the trial holds this problem's operands, and this stream's workspace.
                    unsafe { plan.launch(operands, workspace, stream.raw()) }
                });
                checked.map(drop)
            });
            finished.send(outcome)
        });
    }
    drop(finished);
    for _ in 0..2 {
        results.recv_timeout(Duration::from_secs(600)).expect("a stream hangs").unwrap();
    }
}

#[test]
fn eight_threads_make_the_first_call_together() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    let source = Edited(move |kernel: &Kernel, _| {
        log.lock().unwrap().push(kernel.name());
        None
    });
    let device = open_device();
    let context = Context::new(device.clone(), catalog_for(&device), Arc::new(source), None);
    let start = Barrier::new(8);
    thread::scope(|scope| {
        for seed in 0..8 {
            let (context, start) = (&context, &start);
            scope.spawn(move || {
                let case = Case { seed, ..Case::tight(family("f16 NN"), [65 + seed % 2, 33, 700]) };
                start.wait();
                check_selected(context, &case, 1 << 20).unwrap();
            });
        }
    });
    let mut asked = asked.lock().unwrap().clone();
    asked.sort();
    assert!(!asked.is_empty() && asked.windows(2).all(|pair| pair[0] != pair[1]), "{asked:?}");
}

/// The first capture is the process's first call; then each kernel is loaded during a capture.
#[test]
fn a_first_call_can_be_captured_and_replayed_on_new_data() {
    const WORKSPACE_BYTES: u64 = 64 << 20;
    in_fresh_process(|| {
        let context = context_on(open_device());
        let case = Case::tight(family("f16 NN"), [65, 33, 700]).with_scalars(2.0, 3.0);
        let mut rig = Rig::new(context.device(), Allocation::Reused).unwrap();
        let solutions = accepting(&case);
        for solution in [None].into_iter().chain(solutions.iter().map(Some)) {
            // A graph does not keep its kernels loaded; the context does.
            let mut captured = None;
            for round in 0..2 {
                let data = Data::given(move |_, [i, j]| ((i * 7 + j * j + round) % 5) as f64 - 2.0);
                let case = case.clone().with_data(data);
                let checked = rig.load(&case).unwrap().check(
                    WORKSPACE_BYTES,
                    |operands, workspace, stream| {
                        // SAFETY: the rig keeps its buffers, and so these addresses, for both rounds.
                        let call = || unsafe {
                            let Some(solution) = solution else {
                                return context.gemm(
                                    &case.problem,
                                    operands,
                                    workspace,
                                    stream.raw(),
                                );
                            };
                            context.plan_with(solution, &case.problem)?.launch(
                                operands,
                                workspace,
                                stream.raw(),
                            )
                        };
                        if captured.is_none() {
                            captured = Some((stream.capture(call)?, *operands, workspace));
                        }
                        let (graph, first_operands, first_workspace) = captured.as_ref().unwrap();
                        assert_eq!((operands, &workspace), (first_operands, first_workspace));
                        // SAFETY: as above.
                        unsafe { graph.replay(stream.raw()) }
                    },
                );
                checked.unwrap();
            }
        }
    });
}
