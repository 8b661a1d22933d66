//! A linear layer with its bias and ReLU, in one kernel.

use macrotile::{Activation, Gemm, Queue, Result, Shape};

fn main() -> Result<()> {
    let queue = Queue::open()?;
    let x = queue.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
    let weights = queue.upload(&[1.0f32, 0.0, -1.0, 2.0, 1.0, 0.0])?;
    let bias = queue.upload(&[0.5f32, 0.5])?;
    let mut y = queue.zeros::<f32>(4)?;

    let shape = Shape::row_major(2, 3);
    Gemm::new(
        x.view(shape)?,
        weights.view(shape.transposed())?,
        y.view_mut(Shape::row_major(2, 2))?,
    )
    .column_bias(&bias)
    .activation(Activation::Relu)
    .run(&queue)?;

    println!("{:?}", queue.download(&y)?);
    Ok(())
}
