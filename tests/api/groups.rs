//! Grouped products.

use macrotile::{Activation, Cut, Gemm, Indices, Queue, Result, Shape};

use crate::{context, integers, refused};

const GROUPS: usize = 3;
const M: usize = 9;
const N: usize = 3;
const K: usize = 7;
/// The second group is empty, and something lies past the last.
const ENDS: [i32; GROUPS] = [2, 2, 6];

fn group_of(place: usize) -> Option<usize> {
    ENDS.iter().position(|&end| place < end as usize)
}

fn experts() -> Shape {
    Shape::row_major(N, K).transposed().batch(GROUPS, N * K)
}

/// A row of `x` times a column of one of the [`experts`] in `w`.
fn dot(x: &[f32], w: &[f32], [row, group, column]: [usize; 3]) -> f32 {
    (0..K).map(|p| x[row * K + p] * w[(group * N + column) * K + p]).sum()
}

#[test]
fn each_group_of_rows_has_its_own_weight_bias_and_scale() -> Result<()> {
    let queue = Queue::new(context())?;
    let [x, w, bias] = [M * K, GROUPS * N * K, GROUPS * N].map(|it| integers::<f32>(it, it));
    let scales = vec![2.0, 3.0, -1.0];
    let [on_x, on_w, on_bias, on_scales] =
        [&x, &w, &bias, &scales].map(|it| queue.upload(it).unwrap());
    let element = |at: usize| {
        let (i, j) = (at / N, at % N);
        group_of(i)
            .map_or(0.0, |group| scales[group] * dot(&x, &w, [i, group, j]) + bias[group * N + j])
    };
    let on_ends = queue.upload(&ENDS)?;
    for ends in [Indices::Host(&ENDS), Indices::Device(&on_ends)] {
        let mut y = queue.upload(&[f32::NAN; M * N])?;
        let (a, d) = (on_x.view(Shape::row_major(M, K))?, y.view_mut(Shape::row_major(M, N))?);
        let gemm = Gemm::new(a, on_w.view(experts())?, d).groups(Cut::M, ends);
        gemm.column_bias(&on_bias).group_scale_b(&on_scales).run(&queue)?;
        assert_eq!(queue.download(&y)?, Vec::from_iter((0..M * N).map(element)));
    }
    Ok(())
}

#[test]
fn rows_are_gathered_gated_and_scattered() -> Result<()> {
    let queue = Queue::new(context())?;
    let (x, w, gate) =
        (integers::<f32>(4 * K, 1), integers(GROUPS * N * K, 2), integers(GROUPS * N * K, 3));
    let [on_x, on_w, on_gate] = [&x, &w, &gate].map(|it| queue.upload(it).unwrap());
    let (sources, places) = ([3, 0, 3, 1, 2, 0, 0, 1, 1], [8, 1, 0, 7, 2, 5, 3, 4, 6]);
    let mut y = queue.upload(&[f32::NAN; M * N])?;
    Gemm::new(
        on_x.view(Shape::row_major(4, K))?,
        on_w.view(experts())?,
        y.view_mut(Shape::row_major(M, N))?,
    )
    .groups(Cut::M, &ENDS)
    .gather(&queue.upload(&sources)?)
    .scatter(&places)
    .gate_b(on_gate.view(experts())?)
    .activation(Activation::Relu)
    .run(&queue)?;
    let y = queue.download(&y)?;
    for (i, j) in (0..M * N).map(|at| (at / N, at % N)) {
        let at = group_of(i).map(|group| [sources[i] as usize, group, j]);
        let expected = at.map_or(0.0, |at| dot(&x, &gate, at).max(0.0) * dot(&x, &w, at));
        assert_eq!(y[places[i] as usize * N + j], expected, "{i} {j}");
    }
    Ok(())
}

#[test]
fn each_group_of_k_has_its_own_result() -> Result<()> {
    let queue = Queue::new(context())?;
    let [a, b] = [M * K, K * N].map(|it| integers::<f32>(it, it));
    let (on_a, on_b) = (queue.upload(&a)?, queue.upload(&b)?);
    let mut d = queue.upload(&[f32::NAN; GROUPS * M * N])?;
    let results = d.view_mut(Shape::row_major(M, N).batch(GROUPS, M * N))?;
    Gemm::new(on_a.view(Shape::row_major(M, K))?, on_b.view(Shape::row_major(K, N))?, results)
        .groups(Cut::K, &ENDS)
        .run(&queue)?;
    let element = |at: usize| {
        let own = (0..K).filter(|&p| group_of(p) == Some(at / (M * N)));
        own.map(|p| a[at / N % M * K + p] * b[p * N + at % N]).sum::<f32>()
    };
    assert_eq!(queue.download(&d)?, Vec::from_iter((0..GROUPS * M * N).map(element)));
    Ok(())
}

#[test]
fn mistakes_are_refused_by_name() -> Result<()> {
    type Builder<'a> = Gemm<'a, f32, f32>;
    let queue = Queue::new(context())?;
    let values = |count| Box::leak(Box::new(queue.zeros::<f32>(count).unwrap()));
    let (x, w, two) = (&*values(M * K), &*values(GROUPS * N * K), &*values(2));
    let refusal = |change: &dyn for<'a> Fn(Builder<'a>) -> Builder<'a>| {
        let mut y = queue.zeros(M * N).unwrap();
        let (a, b) = (x.view(Shape::row_major(M, K)).unwrap(), w.view(experts()).unwrap());
        let gemm = Gemm::new(a, b, y.view_mut(Shape::row_major(M, N)).unwrap());
        refused(change(gemm.groups(Cut::M, &ENDS)).run(&queue))
    };
    assert_eq!(refusal(&|gemm| gemm.groups(Cut::M, &[3, 2, 6])), "ends");
    assert_eq!(refusal(&|gemm| gemm.groups(Cut::M, &[-1, 2, 6])), "ends");
    assert_eq!(refusal(&|gemm| gemm.groups(Cut::M, &[1, 2, 10])), "ends");
    assert_eq!(refusal(&|gemm| gemm.groups(Cut::M, &[1, 2, 3, 4])), "b");
    assert_eq!(refusal(&|gemm| gemm.groups(Cut::N, &[1, 2, 3])), "b");
    assert_eq!(refusal(&|gemm| gemm.gather(&[0; M - 1])), "gather");
    assert_eq!(refusal(&|gemm| gemm.gather(&[M as i32; M])), "gather");
    assert_eq!(refusal(&|gemm| gemm.scatter(&[0; M])), "scatter");
    assert_eq!(refusal(&|gemm| gemm.column_bias(two)), "bias");
    assert_eq!(refusal(&|gemm| gemm.group_scale_a(two)), "scale_a");
    Ok(())
}
