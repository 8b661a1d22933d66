//! `macrotile._native`. It trusts the addresses that it is given, so only the package calls it.

mod array;
mod device;
mod dlpack;
mod launches;
mod outcome;
mod product;
mod settings;
mod weights;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        device::{Device, Memory},
        dlpack::read_capsule,
        launches::Launches,
        outcome::LayoutError,
        product::result_of,
        settings::{is_batch_invariant, set_batch_invariant, use_bundle},
        weights::Lines,
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
