//! A program that carries its kernels, and so needs no compiler where it runs. In this directory:
//!
//! ```sh
//! macrotile generate --arch gfx942 --type f32 --trans NN --out bundle
//! cargo run --example embedded
//! ```

use include_dir::{Dir, File, include_dir};
use macrotile::{Bundle, DeviceId, Gemm, Queue, Result, Shape};

static BUNDLE: Dir = include_dir!("$CARGO_MANIFEST_DIR/bundle");

fn main() -> Result<()> {
    let bundle = Bundle::embedded(|name| BUNDLE.get_file(name).map(File::contents))?;
    let device = DeviceId::from_env()?.unwrap_or_default();
    let queue = Queue::new(macrotile::open_bundle(device, bundle)?)?;

    let a = queue.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
    let mut d = queue.zeros::<f32>(4)?;
    let square = Shape::column_major(2, 2);
    Gemm::new(a.view(square)?, a.view(square)?, d.view_mut(square)?).run(&queue)?;

    println!("{:?}", queue.download(&d)?);
    Ok(())
}
