//! Macrotile generates GEMM kernels for AMD and NVIDIA GPUs, and picks one for each problem.
//!
//! With the `jit` feature, which is on by default, `open` gives a [`Context`] that compiles
//! kernels on first use. Without it, [`open_bundle`] runs kernels that `macrotile generate` made.
//!
//! ```no_run
//! use macrotile::{Gemm, Queue, Shape};
//!
//! let queue = Queue::open()?;
//! let a = queue.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! let mut d = queue.zeros::<f32>(4)?;
//! let shape = Shape::row_major(2, 3);
//! Gemm::new(a.view(shape)?, a.view(shape.transposed())?, d.view_mut(Shape::row_major(2, 2))?)
//!     .run(&queue)?;
//! assert_eq!(queue.download(&d)?, [14.0, 32.0, 32.0, 77.0]);
//! # Ok::<(), macrotile::Error>(())
//! ```
//!
//! [`Gemm`] and [`HostGemm`] are safe. A framework with its own pointers, stream and workspace
//! uses [`Context::plan`] and [`Plan::launch`], or [`RawGemm`] if it thinks in strides.

#![warn(clippy::disallowed_macros)]

#[cfg(feature = "jit")]
pub mod build;
#[cfg(feature = "jit")]
mod builtin;
mod call;
mod host;
mod typed;

use std::sync::Arc;

#[cfg(feature = "jit")]
pub use builtin::{
    builtin_catalog, builtin_solutions, logic_at, logic_files, open, user_logic, user_logic_files,
};
pub use call::{
    array::{RawArray, offsets},
    array_gemm::ArrayGemm,
    folded::Folded,
    gemm::RawGemm,
    launch::gemm_with_allocator,
    matrix::{Order, RawMatrix},
    operand::{Operand, PerOperand, Rejection},
    terms::{Bias, RawGate, RawGroups, Scale, Side},
};
pub use half::{bf16, f16};
pub use host::{
    arrays::HostArrays,
    gemm::{HostGemm, Residence, Unfinished},
    tiling::{Block, Tiling},
};
#[cfg(feature = "jit")]
pub use macrotile_formats as formats;
#[cfg(feature = "jit")]
pub use macrotile_generator as generator;
pub use macrotile_runtime::*;
pub use num_complex::Complex32;
pub use typed::*;

/// The bundle that the package's build script made with `macrotile::build`, as a `Result<Bundle>`.
/// Its code and tables become part of the executable.
#[macro_export]
macro_rules! include_bundle {
    () => {{
        static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/macrotile-bundle.rs"));
        $crate::Bundle::embedded(|name| FILES.iter().find(|file| file.0 == name).map(|file| file.1))
    }};
}

/// Opens a device with a bundle's kernels and tables: those of its own architecture, or else those
/// of its family's generic target.
///
/// Nothing is compiled, unless the bundle's code is for another release. Such code never runs: with
/// `jit` its kernels are compiled again on first use, and without, the error says how to migrate it.
pub fn open_bundle(id: DeviceId, bundle: Bundle) -> Result<Context> {
    let own = Device::open(id)?;
    let is_held = |device: &Device| bundle.part(device.info().target).is_ok();
    let device =
        own.as_generic().filter(|generic| !is_held(&own) && is_held(generic)).unwrap_or(own);
    let target = device.info().target;
    let catalog = bundle.catalog(target)?;
    #[cfg(feature = "jit")]
    let bundle = generator::RecompilingBundle::new(bundle, generator::Jit::new(Store::cache()));
    #[cfg(not(feature = "jit"))]
    if bundle.is_outdated(target) {
        return Err(bundle.outdated());
    }
    let context = Context::new(device, catalog, Arc::new(bundle), Store::cache());
    context.set_batch_invariant(environment::batch_invariant()?);
    Ok(context)
}
