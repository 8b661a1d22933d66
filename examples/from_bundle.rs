//! Multiplies with the kernels of a bundle, which needs neither `jit` nor a compiler:
//!
//! ```sh
//! macrotile generate examples/solutions.yaml --arch gfx942 --out bundle
//! cargo run --no-default-features --example from_bundle bundle
//! ```

use macrotile::{Bundle, DeviceId, Gemm, Queue, Result, Shape};

fn main() -> Result<()> {
    let bundle = Bundle::open(std::env::args_os().nth(1).unwrap_or("bundle".into()))?;
    let context = macrotile::open_bundle(DeviceId::from_env()?.unwrap_or_default(), bundle)?;
    let queue = Queue::new(context)?;
    for side in [64, 67] {
        let (shape, elements) = (Shape::column_major(side, side), side * side);
        let twos = queue.upload(&vec![2.0f32; elements])?;
        let mut d = queue.zeros::<f32>(elements)?;
        Gemm::new(twos.view(shape)?, twos.view(shape)?, d.view_mut(shape)?).run(&queue)?;
        assert_eq!(queue.download(&d)?, vec![4.0 * side as f32; elements]);
        println!("{side} x {side} x {side} is right");
    }
    Ok(())
}
