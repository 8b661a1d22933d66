//! Views, batches and epilogues.

use macrotile::{Activation, Complex64, F8E4M3, Gemm, Queue, Result, Shape, View};

use crate::{Padded, context, integers, lazy, reference, refused};

#[test]
fn every_mix_of_orders_gives_the_product_with_its_epilogue() -> Result<()> {
    let queue = Queue::new(context())?;
    let bits = |bits: usize| [1, 2, 4].map(|bit| bits & bit != 0);
    for sizes in [[5, 3, 7], [1, 3, 7], [5, 1, 1], [5, 3, 0], [0, 3, 2]] {
        for layouts in (0..8).map(|orders| Padded::three(sizes, bits(orders))) {
            let values = [0, 1, 2].map(|which| integers::<f64>(layouts[which].elements(), which));
            let [shape_a, shape_b, shape_d] = layouts.map(Padded::shape);
            let (a, b, c) =
                (queue.upload(&values[0])?, queue.upload(&values[1])?, queue.upload(&values[2])?);
            for per_column in [false, true] {
                let shift = integers::<f64>(sizes[usize::from(per_column)], 3);
                let (bias, mut d) = (queue.upload(&shift)?, queue.upload(&values[2])?);
                let gemm = Gemm::new(a.view(shape_a)?, b.view(shape_b)?, d.view_mut(shape_d)?);
                let gemm = match per_column {
                    true => gemm.column_bias(&bias).beta(3.0),
                    false => gemm.row_bias(&bias).plus(3.0, c.view(shape_d)?),
                };
                gemm.alpha(2.0).activation(Activation::Relu).run(&queue)?;
                let expected =
                    reference(layouts, values.each_ref().map(Vec::as_slice), |i, j, sum, old| {
                        (2.0 * sum + 3.0 * old + shift[if per_column { j } else { i }]).max(0.0)
                    });
                assert_eq!(queue.download(&d)?, expected, "{layouts:?}");
            }
        }
    }
    Ok(())
}

#[test]
fn views_stay_within_their_buffers() -> Result<()> {
    let (values, shape) = ([0.0f32; 12], Shape::row_major(3, 4));
    View::host(&values, shape)?;
    View::host(&values, Shape::row_major(2, 2).ld(5).offset(5))?;
    View::host(&values, shape.batch(1000, 0))?;
    for shape in [
        shape.offset(1),
        shape.ld(5),
        shape.batch(2, 1),
        shape.ld(usize::MAX),
        shape.offset(usize::MAX),
    ] {
        assert_eq!(refused(View::host(&values, shape)), "view");
    }
    let vec = Queue::new(context())?.upload(&values)?;
    vec.view(Shape::row_major(2, 2))?.at_offsets(&[8, 0])?;
    assert_eq!(refused(vec.view(Shape::row_major(2, 2))?.at_offsets(&[0, 9])), "view");
    assert_eq!(refused(vec.view(Shape::row_major(2, 2))?.at_offsets(&[usize::MAX])), "view");
    Ok(())
}

#[test]
fn mistakes_are_refused_by_name_and_leave_d_alone() -> Result<()> {
    let queue = Queue::new(context())?;
    let (x, mut d) = (queue.upload(&[1.0f64; 16])?, queue.upload(&[7.0f64; 16])?);
    let square = Shape::row_major(2, 2);
    let mut run =
        |a, b, out| refused((|| Gemm::new(x.view(a)?, x.view(b)?, d.view_mut(out)?).run(&queue))());
    assert_eq!(run(square, Shape::row_major(3, 2), square), "b");
    assert_eq!(run(square, square, Shape::row_major(2, 3)), "d");
    assert_eq!(run(square.ld(1), square, square), "lda");
    assert_eq!(run(square, square, square.ld(1)), "ldc");
    assert_eq!(run(square.batch(3, 4), square, square.batch(2, 4)), "a");
    assert_eq!(run(square, square, square.batch(2, 3)), "stride_d");

    let elsewhere = Queue::new(lazy::context().0)?.upload(&[1.0f64; 4])?;
    assert_eq!(
        refused(
            Gemm::new(x.view(square)?, elsewhere.view(square)?, d.view_mut(square)?).run(&queue)
        ),
        "buffer"
    );
    assert_eq!(
        refused(
            Gemm::new(x.view(square)?, x.view(square)?, d.view_mut(square)?)
                .row_bias(&x)
                .run(&queue)
        ),
        "bias"
    );
    for offsets in [[0, 0, 8], [8, 0, 5]] {
        let entries = d.view_mut(square.ld(4))?.at_offsets(&offsets)?;
        assert_eq!(refused(Gemm::new(x.view(square)?, x.view(square)?, entries).run(&queue)), "d");
    }
    assert_eq!(queue.download(&d)?, [7.0; 16]);
    Ok(())
}

#[test]
fn a_batch_of_overlapping_windows_is_a_convolution() -> Result<()> {
    let queue = Queue::new(context())?;
    let (signals, taps) = (integers::<f64>(2 * 10, 1), [1.0, -2.0, 3.0]);
    let (a, b, mut d) = (queue.upload(&signals)?, queue.upload(&taps)?, queue.zeros::<f64>(2 * 8)?);
    let windows = a.view(Shape::column_major(8, 3).ld(1).batch(2, 10))?;
    let filter = b.view(Shape::column_major(3, 1).batch(2, 0))?;
    Gemm::new(windows, filter, d.view_mut(Shape::column_major(8, 1).batch(2, 8))?).run(&queue)?;
    let filtered = |window: &[f64]| window.iter().zip(taps).map(|(x, tap)| x * tap).sum::<f64>();
    let expected: Vec<_> =
        signals.chunks(10).flat_map(|signal| signal.windows(3).map(filtered)).collect();
    assert_eq!(queue.download(&d)?, expected);
    Ok(())
}

#[test]
fn entries_at_offsets_may_interleave_and_mix_with_strides() -> Result<()> {
    let queue = Queue::new(context())?;
    let (offsets_a, offsets_d) = ([5, 0, 6], [2, 9, 0]);
    let [left, right, old] = [10, 12, 16].map(|count| integers::<f64>(count, count));
    let (a, b, mut d) = (queue.upload(&left)?, queue.upload(&right)?, queue.upload(&old)?);
    let square = Shape::row_major(2, 2);
    let entries = d.view_mut(square.ld(4))?.at_offsets(&offsets_d)?;
    Gemm::new(a.view(square)?.at_offsets(&offsets_a)?, b.view(square.batch(3, 4))?, entries)
        .beta(2.0)
        .run(&queue)?;
    let mut expected = old;
    for (entry, i, j) in (0..12).map(|index| (index / 4, index / 2 % 2, index % 2)) {
        let sum: f64 =
            (0..2).map(|p| left[offsets_a[entry] + 2 * i + p] * right[4 * entry + 2 * p + j]).sum();
        let value = &mut expected[offsets_d[entry] + 4 * i + j];
        *value = sum + 2.0 * *value;
    }
    assert_eq!(queue.download(&d)?, expected);
    Ok(())
}

#[test]
fn the_adjoint_conjugates_in_both_orders() -> Result<()> {
    let queue = Queue::new(context())?;
    let values =
        [(1.0, 2.0), (3.0, -1.0), (0.0, 1.0), (2.0, 5.0)].map(|(re, im)| Complex64::new(re, im));
    let (a, mut d) = (queue.upload(&values)?, queue.zeros::<Complex64>(4)?);
    for (shape, [down, across]) in
        [(Shape::column_major(2, 2), [1, 2]), (Shape::row_major(2, 2), [2, 1])]
    {
        Gemm::new(a.view(shape.adjoint())?, a.view(shape)?, d.view_mut(shape)?)
            .alpha(Complex64::I)
            .run(&queue)?;
        let result = queue.download(&d)?;
        for (i, j) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let sum: Complex64 = (0..2)
                .map(|p| values[p * down + i * across].conj() * values[p * down + j * across])
                .sum();
            assert_eq!(result[i * down + j * across], Complex64::I * sum);
        }
    }
    Ok(())
}

#[test]
fn scales_follow_their_operands_into_a_row_major_result() -> Result<()> {
    let queue = Queue::new(context())?;
    let ones = queue.upload(&[F8E4M3::from_f32(1.0); 12])?;
    let (rows, whole) = (queue.upload(&[1.0f32, 2.0])?, queue.upload(&[0.25f32])?);
    let mut d = queue.zeros::<f32>(6)?;
    let (a, b) = (ones.view(Shape::row_major(2, 4))?, ones.view(Shape::column_major(4, 3))?);
    Gemm::new(a, b, d.view_mut(Shape::row_major(2, 3))?)
        .scale_a(&rows)
        .scale_b(&whole)
        .run(&queue)?;
    assert_eq!(queue.download(&d)?, [1.0, 1.0, 1.0, 2.0, 2.0, 2.0]);
    Ok(())
}

#[test]
fn a_vector_orders_its_uses_across_queues() -> Result<()> {
    let (context, _) = lazy::context();
    let (first, second) = (Queue::new(context.clone())?, Queue::new(context)?);
    let one = Shape::row_major(1, 1);
    let (two, mut x, mut y) =
        (first.upload(&[2.0f64])?, first.zeros::<f64>(1)?, second.zeros::<f64>(1)?);
    Gemm::new(two.view(one)?, two.view(one)?, x.view_mut(one)?).run(&first)?;
    Gemm::new(x.view(one)?, two.view(one)?, y.view_mut(one)?).run(&second)?;
    first.write(&mut x, 0, &[100.0])?;
    assert_eq!(first.download(&y)?, [8.0]);
    Ok(())
}

#[test]
fn a_product_that_wants_workspace_runs_without_it() -> Result<()> {
    let (context, controls) = lazy::context();
    let (queue, k) = (Queue::new(context.clone())?, 40_001);
    let problem =
        macrotile::Problem::new(macrotile::DType::F64, Default::default(), [1, 1, k as u64]);
    assert!(context.plan(&problem, u64::MAX)?.workspace_bytes() > 0);
    let (ones, mut d) = (queue.upload(&vec![1.0f64; k])?, queue.zeros::<f64>(1)?);
    context.plan(&problem, 0)?;
    for largest_allocation in [Some(0), None] {
        controls.lock().largest_allocation = largest_allocation;
        let (a, b) =
            (ones.view(Shape::column_major(1, k).ld(1))?, ones.view(Shape::column_major(k, 1))?);
        Gemm::new(a, b, d.view_mut(Shape::column_major(1, 1))?).beta(1.0).run(&queue)?;
    }
    assert_eq!(queue.download(&d)?, [2.0 * k as f64]);
    Ok(())
}
