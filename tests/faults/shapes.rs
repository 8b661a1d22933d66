//! Sizes at the edges of tiles and of launches.

use macrotile::{Batching, Context, Problem, builtin_catalog};
use macrotile_sweep::check::{Case, Data, Task, edge_tasks, solutions_of};

use crate::support::*;

#[test]
fn edge_tiles_write_all_of_d_and_nothing_else() {
    check_tasks(
        &CONTEXT,
        &around_tiles(&FAMILIES, |family, [m, n, _]| {
            let sizes = [1, m - 1, m + 1].map(|m| [1, n - 1, n + 1].map(|n| [m, n, 3]));
            sizes.into_iter().flatten().map(move |sizes| Case::tight(family, sizes).padded(1))
        }),
    );
}

/// The gaps after the columns hold NaN.
#[test]
fn data_past_k_never_reaches_a_sum() {
    check_tasks(
        &CONTEXT,
        &around_tiles(&FAMILIES, |family, [_, _, k]| {
            // No pipeline is deeper than 12 stages.
            let deepest = if is_emulated() { 3 } else { 12 };
            [1, k - 1, k + 1, k + 16, deepest * k + 1]
                .map(|k| Case::tight(family, [16, 16, k]).padded(16))
        }),
    );
}

/// On the emulator, and under compute-sanitizer, the byte after each operand is a fault.
#[test]
fn nothing_is_read_past_the_end() {
    check(FAMILIES.iter().flat_map(|&family| {
        [[3, 3, 3], [16, 16, 16]].map(|sizes| Case::tight(family, sizes).with_scalars(1.0, 1.0))
    }));
}

#[test]
fn k_of_zero_gives_beta_c_with_null_factors() {
    let betas = |family, sizes| {
        [0.0, 1.0, 2.0].map(|beta| Case::tight(family, sizes).with_scalars(1.0, beta))
    };
    check(FAMILIES.iter().flat_map(|&family| betas(family, [1, 1, 0])));
    check_tasks(
        &CONTEXT,
        &around_tiles(&[family("f16 NN")], |family, [m, n, _]| betas(family, [m, n, 0])),
    );
}

#[test]
fn an_empty_d_succeeds_with_null_matrices() {
    let sized = |sizes| Case::tight(family("f16 NN"), sizes);
    let cases =
        [sized([0, 1, 1]), sized([1, 0, 1]), sized([1, 1, 1]).with_batch(0, Batching::Strided)];
    for case in &cases {
        check_selected(&CONTEXT, case, 0).unwrap();
    }
    check(cases);
}

#[test]
fn too_few_tiles_plan_under_every_order_and_split() {
    let families = [family("f16 NN"), family("f32 NN"), family("i8 TN")];
    check(
        families
            .into_iter()
            .flat_map(|f| [[1, 1, 1], [8, 1, 4096]].map(|sizes| Case::tight(f, sizes))),
    );
}

/// Each solution gets its own tile's sizes. The emulator has no launch limit, so there this
/// checks the kernels' arithmetic alone, on the one that is cheapest to emulate.
#[test]
fn sizes_are_not_bounded_by_launch_limits() {
    let family = family("f16 NN");
    let mut all = solutions(family);
    let mut batches = vec![65535, 65536, 65537, (1 << 21) + 5];
    if is_emulated() {
        (all, batches) = (all.split_off(all.len() - 1), vec![65537]);
    }
    let task = |case, solutions: &[_]| Task::new(CONTEXT.selector(), case, solutions);
    let batch = |batch| Case::tight(family, [1, 1, 1]).with_batch(batch, Batching::Strided);
    let mut tasks: Vec<_> = batches.into_iter().map(|count| task(batch(count), &all)).collect();
    for axis in 0..2 {
        all.sort_by_key(|solution| tile_of(solution)[axis]);
        for alike in all.chunk_by(|x, y| tile_of(x)[axis] == tile_of(y)[axis]) {
            let mut sizes = [1; 3];
            sizes[axis] = 65536 * tile_of(&alike[0])[axis] + 1;
            tasks.push(task(Case::tight(family, sizes), alike));
        }
    }
    // Comparing so many columns is slow, so each task's solutions are spread over the cores.
    let spread = |long: &Task| -> Vec<_> {
        long.solutions.chunks(8).map(|some| task(long.case.clone(), some)).collect()
    };
    let tasks: Vec<_> = tasks.iter().flat_map(spread).collect();
    check_tasks(&CONTEXT, &tasks);
}

#[test]
fn the_edge_cases_of_verify_pass() {
    let all = solutions_of(CONTEXT.selector(), FAMILIES.iter().copied());
    check_tasks(&CONTEXT, &edge_tasks(&CONTEXT, &all));
}

#[test]
fn shipped_solutions_are_right_on_shapes_that_they_were_not_tuned_for() {
    let device = CONTEXT.device().clone();
    let catalog = builtin_catalog(device.info().target.arch).unwrap();
    let (context, family) = (Context::new(device, catalog, JIT.clone(), None), family("bf16 NN"));
    let mut tasks = edge_tasks(&context, &solutions_of(context.selector(), [family]));
    let odd =
        Case::new(Problem::new(family.input, family.trans, [131, 67, 259])).with_data(Data::Reals);
    tasks.push(Task::everywhere(context.selector(), odd));
    check_tasks(&context, &tasks);
}
