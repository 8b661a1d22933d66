//! Host matrices, cut into tiles.

use std::sync::Arc;

use macrotile::{
    Context, DType, Error, HostGemm, Operands, Problem, Queue, Residence, Result, Shape, Tiling,
    Trans, View,
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::{Padded, context, integers, lazy, reference, refused};

/// alpha A B + beta C, with C on the host or left on the device.
fn multiply(
    context: &Arc<Context>,
    host: &mut HostGemm,
    [alpha, beta]: [f64; 2],
    [(a, shape_a), (b, shape_b), (c, shape_c)]: [(&[f64], Shape); 3],
    on_device: bool,
) -> Result<Vec<f64>> {
    let (a, b, mut c) = (View::host(a, shape_a)?, View::host(b, shape_b)?, c.to_vec());
    if on_device {
        let queue = Queue::new(context.clone())?;
        let mut c = queue.upload(&c)?;
        host.run_to_device(alpha, a, b, beta, c.view_mut(shape_c)?)?;
        return queue.download(&c);
    }
    host.run(alpha, a, b, beta, View::host_mut(&mut c, shape_c)?).map(|()| c)
}

fn tiled(context: &Arc<Context>, tile: [usize; 3], streams: usize) -> HostGemm {
    HostGemm::new(context.clone(), Tiling { tile: Some(tile), streams, memory_limit: None })
        .unwrap()
}

#[test]
fn a_last_tile_of_one_row_is_right() {
    let operands = [
        (&[3.0, 7.0, 9.0, 1.0, 7.0][..], Shape::column_major(5, 1)),
        (&[7.0, 5.0], Shape::column_major(1, 2)),
        (&[f64::NAN; 10], Shape::column_major(5, 2)),
    ];
    for context in [context(), lazy::context().0] {
        for on_device in [false, true] {
            let c = multiply(
                &context,
                &mut tiled(&context, [4, 2, 1], 2),
                [1.0, 0.0],
                operands,
                on_device,
            );
            assert_eq!(c.unwrap(), [21.0, 49.0, 63.0, 7.0, 49.0, 15.0, 35.0, 45.0, 5.0, 35.0]);
        }
    }
}

fn tiles_of_5000(on_device: bool) {
    let (m, n, k) = (5427, 217, 2170);
    // Columns repeat every 11, which makes the reference cheap; no tile's side is a multiple of that.
    let (pattern, b) = (integers::<f64>(m * 11, 1), integers::<f64>(k * n, 2));
    let a = &pattern.repeat(k.div_ceil(11))[..m * k];
    let mut expected = vec![0.0; m * n];
    for (column, factors) in expected.chunks_mut(m).zip(b.chunks(k)) {
        for (phase, values) in pattern.chunks(m).enumerate() {
            let factor: f64 = factors.iter().skip(phase).step_by(11).sum();
            column.iter_mut().zip(values).for_each(|(sum, value)| *sum += value * factor);
        }
    }
    let c = vec![f64::NAN; m * n];
    let operands = [
        (a, Shape::column_major(m, k)),
        (&b, Shape::column_major(k, n)),
        (&c, Shape::column_major(m, n)),
    ];
    let c =
        multiply(&context(), &mut tiled(&context(), [5000; 3], 2), [1.0, 0.0], operands, on_device);
    assert!(c.unwrap() == expected);
}

#[test]
fn tiles_of_5000_leave_a_remainder_that_is_right_on_the_host() {
    tiles_of_5000(false);
}

#[test]
fn tiles_of_5000_leave_a_remainder_that_is_right_on_the_device() {
    tiles_of_5000(true);
}

#[test]
fn any_tiles_and_streams_give_the_product_in_any_order_of_execution() {
    let (lazy, controls) = lazy::context();
    let scalar = || prop::sample::select(&[0.0, 1.0, -2.0, 3.0]);
    let problem = ([0..24usize, 0..24, 0..24], any::<[bool; 3]>(), [scalar(), scalar()]);
    let settings =
        ([3..16usize, 3..16, 3..16], 1..5usize, any::<bool>(), prop_oneof![Just(0), any::<u64>()]);
    let config = Config {
        cases: 64,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&(problem, settings), |(problem, settings)| {
        let ((sizes, orders, [alpha, beta]), (tile, streams, on_device, seed)) =
            (problem, settings);
        let layouts = Padded::three(sizes, orders);
        let values = [0, 1, 2].map(|which| integers(layouts[which].elements(), which));
        let expected =
            reference(layouts, values.each_ref().map(Vec::as_slice), |_, _, sum, old| {
                alpha * sum + beta * old
            });
        let operands = [0, 1, 2].map(|which| (&*values[which], layouts[which].shape()));
        controls.lock().seed = seed;
        for context in [&lazy, &context()] {
            let c = multiply(
                context,
                &mut tiled(context, tile, streams),
                [alpha, beta],
                operands,
                on_device,
            );
            prop_assert_eq!(&c.unwrap(), &expected);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn tiles_shrink_to_the_limit_and_when_allocation_fails() {
    let layouts = Padded::three([150, 130, 90], [false; 3]);
    let values = [0, 1, 2].map(|which| integers(layouts[which].elements(), which));
    let expected =
        reference(layouts, values.each_ref().map(Vec::as_slice), |_, _, sum, old| sum + old);
    let operands = [0, 1, 2].map(|which| (&*values[which], layouts[which].shape()));
    let (context, controls) = lazy::context();
    let run = |memory_limit| {
        let mut host =
            HostGemm::new(context.clone(), Tiling { memory_limit, ..Tiling::default() })?;
        assert_eq!(multiply(&context, &mut host, [1.0; 2], operands, false)?, expected);
        Ok(host.device_bytes())
    };
    assert!(run(None).unwrap() > 300_000);
    assert!(run(Some(200_000)).unwrap() <= 200_000);
    assert!(matches!(run(Some(100)), Err(Error::OutOfMemory(_))));
    controls.lock().largest_allocation = Some(200_000);
    assert!(run(None).unwrap() <= 200_000);
}

#[test]
fn a_failure_says_exactly_which_blocks_are_untouched() {
    let (m, n, k) = (13, 11, 6);
    let [a, b, old] = [m * k, k * n, m * n].map(|count| integers::<f64>(count, count));
    let problem = Problem::new(DType::F64, Trans::default(), [m, n, k].map(|size| size as u64));
    let (context, controls) = lazy::context();
    let mut host = tiled(&context, [4, 4, 3], 2);
    let mut run = |launches_left| {
        let mut c = old.clone();
        let operands = Operands::new(a.as_ptr() as u64, b.as_ptr() as u64, c.as_mut_ptr() as u64);
        controls.lock().launches_left = launches_left;
        // SAFETY: the three vectors have the problem's sizes.
        let outcome = unsafe {
            host.run_raw(&problem, &Operands { beta: 0.5.into(), ..operands }, Residence::Host)
        };
        (c, outcome)
    };
    let (new, _) = run(None);
    let mut partial = 0;
    for launches in 0..24 {
        let (c, outcome) = run(Some(launches));
        let blocks = outcome.unwrap_err().blocks;
        for (index, value) in c.iter().enumerate() {
            let (i, j) = ((index % m) as u64, (index / m) as u64);
            let listed =
                blocks.iter().filter(|[rows, columns]| rows.contains(&i) && columns.contains(&j));
            assert_eq!(
                *value,
                [new[index], old[index]][listed.count()],
                "({i}, {j}) after {launches}"
            );
        }
        partial += usize::from(c != old);
    }
    assert!(partial > 8, "only {partial} failures came after some results");
    assert_eq!(run(None).0, new);
}

#[test]
fn bad_settings_and_batches_are_refused() {
    let new = |tiling| HostGemm::new(context(), tiling);
    assert_eq!(refused(new(Tiling { tile: Some([4, 0, 4]), ..Tiling::default() })), "tile");
    assert_eq!(refused(new(Tiling { streams: 0, ..Tiling::default() })), "streams");
    let (ones, shape) = (&[1.0; 8][..], Shape::row_major(2, 2));
    let operands = [(ones, shape.batch(2, 4)), (ones, shape), (ones, shape)];
    assert_eq!(
        refused(multiply(
            &context(),
            &mut new(Tiling::default()).unwrap(),
            [1.0; 2],
            operands,
            false
        )),
        "a"
    );
}
