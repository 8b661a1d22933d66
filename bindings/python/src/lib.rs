//! `macrotile._native`. It trusts the addresses that it is given, so only the package calls it.

mod array;
mod device;
mod dlpack;
mod launches;
mod product;

use macrotile::Error;
use pyo3::{
    create_exception,
    exceptions::{PyMemoryError, PyRuntimeError, PyValueError},
    prelude::*,
};

create_exception!(_native, LayoutError, PyValueError, "The named operand must be copied first.");

fn to_python(error: Error) -> PyErr {
    match error {
        Error::Argument { .. } => PyValueError::new_err(error.to_string()),
        Error::OutOfMemory(_) => PyMemoryError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        LayoutError,
        device::{Device, Memory},
        dlpack::read_capsule,
        launches::Launches,
        product::result_of,
    };

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
