//! Seeded random tiles and problems. `MACROTILE_TEST_SEED` and `MACROTILE_TEST_TILES` widen the search.

use std::{env, sync::Arc};

use fastrand::Rng;
use macrotile::{
    Arch, Catalog, Context, Family, Instruction, InstructionChoice, MainLoop, Parameters, Solution,
};
use macrotile_sweep::check::{Task, quick_tasks, random_case, random_tasks, solutions_of};

use crate::support::*;

fn setting(variable: &str, default: u64) -> u64 {
    env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn random_problems_around_every_tile_boundary() {
    let all = solutions_of(CONTEXT.selector(), FAMILIES.iter().copied());
    let tasks = random_tasks(CONTEXT.selector(), &all, 1000, setting("MACROTILE_TEST_SEED", 1));
    check_tasks(&CONTEXT, &tasks);
}

/// Parameters that a user might write. Many make no kernel, and must be refused without a panic.
fn random_parameters(rng: &mut Rng, arch: Arch, family: Family, tma: bool) -> Parameters {
    let mut side = |most: u32| {
        let step = [1, 4, 8, 16, 16, 32][rng.usize(..6)];
        rng.u32(1..=most).next_multiple_of(step)
    };
    let mut given = Parameters::tile([side(144), side(144), side(64)]);
    given.tile_order = rng.choice([None, Some(1), Some(3), Some(-2)]).unwrap();
    (given.split_k, given.stream_k) =
        rng.choice([(None, None), (Some(2), None), (Some(5), None), (None, Some(true))]).unwrap();
    if tma {
        let (wide, tall) = (8 * rng.u32(1..=32), 64 * rng.u32(1..=4));
        let (swap, depth) = (rng.bool(), (64 << rng.u32(..3)) / family.input.bytes() as u32);
        let cluster = rng.choice([[1, 1], [1, 1], [2, 1], [1, 2], [2, 2]]);
        return Parameters {
            cluster_k: (cluster == Some([1, 1])).then(|| rng.u32(1..=3)),
            macro_tile: if swap { [tall, wide, depth] } else { [wide, tall, depth] },
            main_loop: Some(MainLoop::Tma),
            swap_operands: Some(swap),
            register_transpose: Some(family.input == macrotile::DType::Tf32 && rng.u8(..4) > 0),
            cluster,
            stages: rng.bool().then(|| rng.u32(2..=5)),
            ..given
        };
    }
    let shapes =
        Instruction::available(arch, family.input).map(|it| InstructionChoice::Matrix(it.shape));
    let instructions: Vec<_> = shapes.chain([InstructionChoice::Fma]).collect();
    Parameters {
        main_loop: Some(MainLoop::Staged),
        instruction: rng.choice(instructions).filter(|_| rng.u8(..4) > 0),
        waves: rng.bool().then(|| [rng.u32(1..=3), rng.u32(1..=3)]),
        vector_width: rng.bool().then(|| [1 << rng.u32(..4), 1 << rng.u32(..4)]),
        stages: rng.bool().then(|| rng.u32(1..=2)),
        swizzle: Some(rng.u8(..5) > 0),
        guarded: Some(rng.u8(..4) > 0),
        ..given
    }
}

#[test]
fn any_tile_that_is_accepted_computes_rightly() {
    let rng = &mut Rng::with_seed(setting("MACROTILE_TEST_SEED", 1));
    let devices = match is_emulated() {
        true => Arch::SHIPPED.map(emulator).to_vec(),
        false => vec![CONTEXT.device().clone()],
    };
    let count = setting("MACROTILE_TEST_TILES", if is_emulated() { 30 } else { 64 }) as usize;
    for device in &devices {
        let context = Context::new(device.clone(), Catalog::default(), JIT.clone(), None);
        let (arch, has_tma) = (device.info().target.arch, device.info().limits.tma);
        let families: Vec<_> = Family::all().collect();
        let draw = || {
            // Drawn by type first, because the types have different numbers of outputs.
            let input = rng.choice(macrotile::DType::INPUTS)?;
            let family = *rng.choice(
                families.iter().filter(|family| family.input == input).collect::<Vec<_>>(),
            )?;
            let tma = has_tma && rng.u8(..3) > 0;
            Solution::new(arch, family, &random_parameters(rng, arch, family, tma)).ok()
        };
        let accepted = std::iter::repeat_with(draw).flatten().map(Arc::new);
        let solutions: Vec<_> = accepted.take(count / devices.len()).collect();
        let mut tasks = quick_tasks(&context, &solutions);
        for solution in solutions.chunks(1) {
            let task =
                |_| Task::new(context.selector(), random_case(&solution[0], rng.u64(..)), solution);
            tasks.extend((0..20).map(task));
        }
        check_tasks(&context, &tasks);
    }
}
