//! Packed weights, block scales, mixed 8-bit floats and 8-bit float results.

use macrotile::{
    Cut, DType, F8E4M3, F8E5M2, Gemm, PackedLines, PackedWeights, Packing, Queue, Result, Shape,
    bf16,
};

use crate::{context, integers, refused};

const M: usize = 5;
const N: usize = 6;
const K: usize = 150;

fn int4() -> Packing {
    "int4_g32".parse().unwrap()
}

/// Packed lines of small integers times small powers of two, and their values.
fn weights(queue: &Queue, count: usize) -> Result<(PackedWeights<bf16>, Vec<f32>)> {
    let lines = PackedLines::new(int4(), DType::Bf16, K as u64)?;
    let codes = Vec::from_iter(integers::<i8>(count * K, 1).iter().map(|&x| (x + 8) as u8));
    let scales = Vec::from_iter((0..count * K.div_ceil(32)).map(|at| (1 << (at % 3)) as f32));
    let packed = lines.pack(&codes, &scales, &[])?;
    Ok((PackedWeights::upload(queue, int4(), K, &packed)?, lines.dequantize(&packed)?))
}

fn dot(x: &[f32], row: usize, w: &[f32], line: usize) -> f32 {
    (0..K).map(|p| x[row * K + p] * w[line * K + p]).sum()
}

#[test]
fn experts_and_their_gates_are_alternate_lines_of_one_packed_weight() -> Result<()> {
    let queue = Queue::new(context())?;
    let (x, (packed, w)) = (integers::<f32>(M * K, 2), weights(&queue, 4 * N)?);
    let on_x = queue.upload(&integers::<bf16>(M * K, 2))?;
    let mut y = queue.zeros::<f32>(M * N)?;
    let experts = Shape::column_major(K, N).ld(2 * K).batch(2, 2 * N * K);
    let d = y.view_mut(Shape::row_major(M, N))?;
    Gemm::new(on_x.view(Shape::row_major(M, K))?, packed.view(experts)?, d)
        .gate_b(packed.view(experts.offset(K))?)
        .groups(Cut::M, &[2, M as i32])
        .run(&queue)?;
    let element = |at: usize| {
        let (row, line) = (at / N, usize::from(at / N >= 2) * 2 * N + 2 * (at % N));
        dot(&x, row, &w, line) * dot(&x, row, &w, line + 1)
    };
    assert_eq!(queue.download(&y)?, Vec::from_iter((0..M * N).map(element)));
    Ok(())
}

#[test]
fn packed_weights_need_whole_lines_along_k_and_a_d_that_suits_their_side() -> Result<()> {
    let queue = Queue::new(context())?;
    let packed = PackedWeights::<bf16>::quantize(&queue, int4(), 32, &[1.0; 32 * 32])?;
    let (x, mut y) = (queue.zeros::<bf16>(32 * 32)?, queue.zeros::<bf16>(32 * 32)?);
    let [rows, columns] = [Shape::row_major(32, 32), Shape::column_major(32, 32)];
    let mut run = |weights, result| {
        Gemm::new(x.view(rows)?, packed.view(weights)?, y.view_mut(result)?).run(&queue)
    };
    run(columns, rows)?;
    assert_eq!([refused(run(columns, columns)), refused(run(rows, rows))], ["d", "b"]);
    for shape in [Shape::row_major(2, 16), Shape::row_major(2, 32).offset(8), rows.offset(32)] {
        assert_eq!(refused(packed.view(shape)), "view");
    }
    assert_eq!(refused(PackedWeights::<bf16>::upload(&queue, int4(), 32, &[0; 33])), "lines");
    assert_eq!(refused(PackedWeights::<f32>::upload(&queue, int4(), 32, &[])), "type");
    Ok(())
}

#[test]
fn mixed_block_scaled_factors_give_a_scaled_fp8_result_and_its_amax() -> Result<()> {
    let queue = Queue::new(context())?;
    let (x, w) = (integers::<f32>(M * K, 3), integers::<f32>(N * K, 4));
    let on_x = queue.upload(&Vec::from_iter(x.iter().map(|&x| F8E5M2::from_f32(x))))?;
    let on_w = queue.upload(&Vec::from_iter(w.iter().map(|&x| F8E4M3::from_f32(x))))?;
    let (of_x, of_w) = (Vec::from_iter((1..=2 * M).map(|it| it as f32)), [2.0, -0.5]);
    let [on_of_x, on_of_w, scale] =
        [&of_x[..], &of_w, &[0.0625]].map(|it| queue.upload(it).unwrap());
    let (mut y, mut amax) = (queue.zeros::<F8E4M3>(M * N)?, queue.upload(&[f32::MAX])?);
    let mut run = |scales_of_x| {
        let (a, b) = (on_x.view(Shape::row_major(M, K))?, on_w.view(Shape::column_major(K, N))?);
        Gemm::mixed(a, b, y.view_mut(Shape::row_major(M, N))?)
            .block_scales(on_of_x.view(scales_of_x)?, on_of_w.view(Shape::row_major(2, 1))?)
            .scale_d(&scale)
            .amax(&mut amax)
            .run(&queue)
    };
    assert_eq!(refused(run(Shape::column_major(M, 1))), "scale_a");
    run(Shape::column_major(M, 2))?;

    let term = |i: usize, j: usize, p: usize| {
        x[i * K + p] * w[j * K + p] * of_x[p / 128 * M + i] * of_w[p / 128]
    };
    let exact =
        Vec::from_iter((0..M * N).map(|at| (0..K).map(|p| term(at / N, at % N, p)).sum::<f32>()));
    assert_eq!(queue.download(&amax)?, [exact.iter().fold(0.0, |most, x| x.abs().max(most))]);
    for (found, exact) in queue.download(&y)?.into_iter().zip(exact) {
        assert_eq!(found.to_f32(), F8E4M3::from_f32(exact / 16.0).to_f32());
    }
    Ok(())
}
