//! Macrotile generates GEMM kernels for AMD and NVIDIA GPUs, and picks one for each problem.
//!
//! With the `jit` feature, which is on by default, `open` gives a [`Context`] that compiles
//! kernels on first use. Without it, [`open_bundle`] runs kernels that `macrotile generate` made.

#[cfg(feature = "jit")]
mod builtin;

use std::sync::Arc;

#[cfg(feature = "jit")]
pub use builtin::{builtin_catalog, logic_at, open, user_logic};
#[cfg(feature = "jit")]
pub use macrotile_formats as formats;
#[cfg(feature = "jit")]
pub use macrotile_generator as generator;
pub use macrotile_runtime::*;

/// Opens a device with a bundle's kernels and tables. Nothing is compiled.
pub fn open_bundle(id: DeviceId, bundle: Bundle) -> Result<Context> {
    let device = Device::open(id)?;
    let catalog = bundle.catalog(device.info().target)?;
    Ok(Context::new(device, catalog, Arc::new(bundle), Store::cache()))
}
